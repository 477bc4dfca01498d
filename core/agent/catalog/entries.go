// Package catalog shows the running services in Consul's catalog, and so in its UI and DNS.
//
// Each member has a catalog node of its own beside its Consul agent's. No Consul
// agent minds that node, so its checks need no refreshing, and a survivor can
// remove it without the Consul agent there putting it back.
package catalog

import (
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// entry is one address of a service on this node. Without an address it has the node's.
type entry struct {
	path           spec.Path
	address        string
	health, output string
}

var notInLabel = lazyregexp.New(`[^a-z0-9-]+`)

func dnsLabel(name string) string {
	return strings.Trim(notInLabel.ReplaceAllString(strings.ToLower(name), "-"), "-")
}

// ServiceName is what the catalog and DNS call a service.
func ServiceName(path spec.Path) string {
	name := dnsLabel(path.Flat())
	if name == "consul" { // Consul's servers have that name
		return "holdfast-consul"
	}
	return name
}

// entriesOf lists, by service id, what a member runs.
func entriesOf(input *placement.Input, member *cluster.Member) map[string]entry {
	entries := map[string]entry{}
	for _, service := range input.Services {
		report := service.Instances[member.Node]
		held := slices.IndexFunc(service.Slots, func(slot *cluster.Slot) bool {
			return slot.Held() && slot.Owner == member.Node && slot.Epoch == member.Epoch
		})
		if held < 0 || report == nil || report.Epoch != member.Epoch || report.Phase == cluster.Idle || report.Phase == cluster.Starting {
			continue
		}
		e := entry{path: service.Path}
		e.health, e.output = healthOf(report)
		for _, claim := range report.Claims {
			if address, found := strings.CutPrefix(string(claim.OnAllLinks()), "address:"); found {
				e.address = address
				entries[service.Path.Flat()+"@"+address] = e
			}
		}
		if e.address == "" {
			entries[service.Path.Flat()] = e
		}
	}
	return entries
}

// healthOf is critical once a required resource is down, since DNS still answers for a warning.
func healthOf(report *cluster.Instance) (health, output string) {
	health = api.HealthPassing
	lines := []string{string(report.Phase)}
	for _, r := range report.Resources {
		lines = append(lines, r.ID+": "+string(r.Status))
		down := r.Status == spec.Down || r.Status == spec.StandbyDown
		switch {
		case down && !r.Optional:
			health = api.HealthCritical
		case (down || r.Status == spec.Warn) && health == api.HealthPassing:
			health = api.HealthWarning
		}
	}
	if report.Phase != cluster.Running {
		health = api.HealthCritical
	}
	return health, cluster.Shorten(strings.Join(lines, "\n"))
}

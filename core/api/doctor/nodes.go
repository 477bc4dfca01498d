package doctor

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/api/report"
)

func (e *examination) members() {
	for _, node := range e.Nodes {
		name := node.Name
		if node.State == report.NodeUp || node.State == report.NodeLeaving {
			e.live = append(e.live, node)
		} else {
			e.add(Finding{Warning, CheckMembers, name, "", fmt.Sprintf("%s is not in the cluster (%s)", name, node.State),
				"start its agent or, if that runs, see `holdfast status` there"})
		}
		for _, check := range node.FailingFenceChecks {
			e.add(Finding{
				Problem, CheckFenceDevice, name, "", fmt.Sprintf("%s could not fence %s from %s: %s", check.Device, name, check.From, check.Error),
				"repair the device or its section of cluster.conf, and try it with `holdfast node fence --test " + name + "`",
			})
		}
	}
}

func (e *examination) levels() {
	for _, node := range e.Nodes {
		if !node.Outdated {
			continue
		}
		fix := "upgrade holdfast on " + node.Name
		if !slices.ContainsFunc(e.live, func(live report.Node) bool { return live.Name == node.Name }) {
			fix += " and start its agent, or run `holdfast node remove " + node.Name + "`"
		}
		message := fmt.Sprintf("%s keeps the cluster at feature level %d, so newer features are refused", node.Name, node.FeatureLevel)
		e.add(Finding{Warning, CheckVersions, node.Name, "", message, fix})
	}
}

func (e *examination) versions() {
	nodesBy := map[string]map[string][]string{}
	note := func(program, version, node string) {
		if nodesBy[program] == nil {
			nodesBy[program] = map[string][]string{}
		}
		nodesBy[program][version] = append(nodesBy[program][version], node)
	}
	for _, node := range e.live {
		if node.Version != "" {
			note("holdfast", node.Version, node.Name)
		}
		for _, driver := range e.Drivers[node.Name] {
			if driver.Error == "" {
				note("the driver "+driver.Name, driver.Version, node.Name)
			} else {
				e.add(Finding{
					Warning, CheckVersions, node.Name, "",
					fmt.Sprintf("the driver %s cannot be used on %s: %s", driver.Name, node.Name, driver.Error), "install it again",
				})
			}
		}
	}
	for _, program := range slices.Sorted(maps.Keys(nodesBy)) {
		var parts []string
		for _, version := range slices.Sorted(maps.Keys(nodesBy[program])) {
			parts = append(parts, version+" on "+strings.Join(nodesBy[program][version], ", "))
		}
		if len(parts) > 1 {
			e.add(Finding{
				Warning, CheckVersions, "", "", program + " differs: " + strings.Join(parts, "; "),
				"finish the upgrade, with `holdfast node restart-agent` on each node",
			})
		}
	}
}

func (e *examination) machine(node report.Node, c Checkup) {
	found := func(severity Severity, check Check, fix, format string, args ...any) {
		e.add(Finding{severity, check, node.Name, "", node.Name + ": " + fmt.Sprintf(format, args...), fix})
	}
	if c.Error != "" {
		found(Warning, CheckAgent, "check that it is on and can be reached, and run `holdfast doctor` there",
			"it could not be examined: %s", c.Error)
		return
	}
	if c.ConsulError != "" {
		if !e.causeTold(c.ConsulError) {
			found(Problem, CheckConsul, "see Consul's log there", "Consul takes no writes: %s", c.ConsulError)
		}
	} else if c.ConsulWrite > time.Duration(node.Lease)/slowShare {
		found(Warning, CheckConsul, "give Consul's servers faster disks, or raise --lease",
			"a write to Consul takes %s, of a lease of %s", c.ConsulWrite.Round(time.Millisecond), node.Lease)
	}
	if c.ElectionTimeout > fastElection {
		found(Warning, CheckConsul, "set performance.raft_multiplier = 1 on every Consul server",
			"Consul's election timeout is %s, which makes a failover that much slower when its leader is lost too", c.ElectionTimeout)
	}
	if explained := e.space(node.Name, c.Spaces, c.DiskError != ""); c.DiskError != "" && !explained {
		found(Warning, CheckDisk, "make room there, or repair the disk", "the state directory takes no writes: %s", c.DiskError)
	} else if c.DiskSync > slowDisk {
		found(Warning, CheckDisk, "move it, and Consul's data, to a faster or quieter disk",
			"a synced write to the state directory takes %s", c.DiskSync.Round(time.Millisecond))
	}
	if c.OpenConsul != "" {
		found(Problem, CheckConsul, "turn Consul's ACLs on and give holdfast a token, or give --allow-open-consul",
			"once stopped, its agent will not start again: %s", c.OpenConsul)
	}
	e.Findings = append(e.Findings, c.Values...)
	if c.CatalogError != "" {
		found(Warning, CheckCatalog, "let its Consul token write the catalog, or set --catalog=false",
			"its services are not in Consul's catalog: %s", c.CatalogError)
	}
	for _, path := range slices.Sorted(maps.Keys(c.Flaws)) {
		finding := Finding{Problem, CheckFile, "", path, c.Flaws[path], "run `holdfast config edit " + string(path) + "`"}
		if !slices.Contains(e.Findings, finding) {
			e.add(finding)
		}
	}
	for _, path := range slices.Sorted(maps.Keys(c.Lacks)) {
		e.add(Finding{
			Problem, CheckStandby, node.Name, path, fmt.Sprintf("%s could not start on %s: %s", path, node.Name, c.Lacks[path]),
			"install what is missing there, or take the node out of the service's `nodes`",
		})
	}
}

package command

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

// provision has the leader provision as it starts the service, and then the other nodes.
func (a Action) provision(v *view.View, service *view.Service, intent *cluster.Intent) error {
	if pending := intent.Provisioning; pending != nil && pending.Kind == cluster.Provision {
		return nil
	}
	nodes, err := provisioningNodes(v, service, cluster.Provision)
	if err != nil {
		return err
	}
	// Its starts may well have failed, for want of what is now to be made.
	intent.Cleared, intent.Probe, intent.Failed, intent.AssumeStopped = fresh(v), fresh(v), "", false
	intent.Stopped, intent.StandbyStopped, intent.StoppedResources = false, false, nil
	if intent.Request != nil {
		return underWay(string(intent.Request.Kind))
	}
	if err := a.request(v, intent, cluster.RequestStart, nil); err != nil {
		return err
	}
	intent.Request.Provision = true
	if from, _ := service.File.Get("restore_from"); from != "" && !RestoreIsOwed(service) {
		intent.Restoring = intent.Request.Before
	}
	intent.Provisioning = &cluster.Provisioning{ID: intent.Request.ID + 1, Kind: cluster.Provision, Nodes: nodes}
	return nil
}

// unprovision stops the service everywhere. Its nodes then destroy what was made, the leaders last.
func (a Action) unprovision(v *view.View, service *view.Service, intent *cluster.Intent) error {
	purge := a.Verb == Purge
	if pending := intent.Provisioning; pending != nil && pending.Kind == cluster.Unprovision && pending.Purge == purge {
		return nil
	}
	nodes, err := provisioningNodes(v, service, cluster.Unprovision)
	head, led := v.Plan().LeaderOf(service.Path)
	switch {
	case err != nil:
		return err
	case led:
		return fmt.Errorf("it is a subgroup of %s, and stops only with that; take it out of its subgroups first", head)
	case !a.Confirmed:
		return errors.New("this destroys its data; give --yes to confirm")
	case intent.Provisioning != nil:
		return underWay(string(intent.Provisioning.Kind))
	}
	if node := absentCopy(v, service, nodes); node != "" && purge {
		return fmt.Errorf("%s is down, and would keep its copy of the data; bring it back, or use `unprovision` and then `delete`", node)
	}
	leaders := unprovisionLeaders(service, nodes)
	nodes = append(slices.DeleteFunc(nodes, func(name string) bool { return slices.Contains(leaders, name) }), leaders...)
	cancel(intent, "an unprovision took its place")
	intent.Stopped, intent.StandbyStopped, intent.StoppedResources, intent.Probe = true, true, nil, fresh(v)
	intent.Provisioning = &cluster.Provisioning{ID: fresh(v), Kind: cluster.Unprovision, Nodes: nodes, Leaders: leaders, Purge: purge}
	return nil
}

// absentCopy names a node of the service that is not among the live ones, and has a copy that is to be destroyed.
func absentCopy(v *view.View, service *view.Service, live []string) string {
	for _, name := range slices.Concat(service.Policy.Nodes, service.Policy.DRPNodes) {
		report := service.Instances[name]
		if report == nil || slices.Contains(live, name) {
			continue
		}
		destroys := func(resource string) bool {
			written, _ := service.File.Eval(v.Facts(), name, resource+".unprovision")
			destroyed, err := keyword.ParseBool(written)
			return destroyed || err != nil
		}
		if slices.ContainsFunc(report.Copies, func(c cluster.Copy) bool {
			return c.Mirror && !c.Shared && c.State != sdk.CopyBlank && destroys(c.Resource)
		}) || slices.ContainsFunc(report.Replicas, func(c cluster.Replica) bool {
			return c.Replication != sdk.Scored && !c.Foreign && c.State != sdk.CopyBlank && destroys(c.Resource)
		}) {
			return name
		}
	}
	return ""
}

// unprovisionLeaders are the nodes that made what is shared, and so know it for
// their own, or else the last owner.
func unprovisionLeaders(service *view.Service, nodes []string) []string {
	leaders := slices.DeleteFunc(slices.Clone(nodes), func(name string) bool {
		return service.Instances[name] == nil || !service.Instances[name].Provisioned
	})
	if len(leaders) > 0 {
		return leaders
	}
	owner, latest := nodes[0], cluster.Token(0)
	for _, slot := range service.Slots {
		if slot.Token > latest && slices.Contains(nodes, slot.Owner) {
			owner, latest = slot.Owner, slot.Token
		}
	}
	return []string{owner}
}

// provisioningNodes are the service's live nodes, if its file allows the provisioning on each.
func provisioningNodes(v *view.View, service *view.Service, kind cluster.ProvisioningKind) ([]string, error) {
	if service.Policy == nil {
		return nil, fmt.Errorf("its file cannot be read: %s", service.Unreadable)
	}
	var nodes []string
	for _, name := range slices.Concat(service.Policy.Nodes, service.Policy.DRPNodes) {
		if member, joined := v.Live.Member(name); !joined || !member.Live() || slices.Contains(nodes, name) {
			continue
		}
		written, err := service.File.Eval(v.Facts(), name, string(kind))
		if allowed, _ := keyword.ParseBool(written); err != nil || !allowed {
			return nil, errors.Join(err, fmt.Errorf("its file says %s = false; change that first", kind))
		}
		nodes = append(nodes, name)
	}
	if len(nodes) == 0 {
		return nil, errors.New("none of its nodes is up")
	}
	return nodes, nil
}

// run asks the owners to run the service's tasks or syncs, or those that are named.
func (a Action) run(v *view.View, service *view.Service, intent *cluster.Intent) error {
	kind := map[Verb]string{Run: "task", Sync: "sync"}[a.Verb]
	jobs := map[string]bool{}
	for _, report := range service.Instances {
		for _, resource := range report.Resources {
			if resource.Job && spec.IsSync(resource.ID) == (a.Verb == Sync) {
				jobs[resource.ID] = true
			}
		}
	}
	ids := slices.Sorted(maps.Keys(jobs))
	if !a.Parts.whole() {
		var err error
		if ids, err = a.Parts.resolve(service); err != nil {
			return err
		}
		if i := slices.IndexFunc(ids, func(id string) bool { return !jobs[id] }); i >= 0 {
			return fmt.Errorf("%s is not a %s, or is disabled", ids[i], kind)
		}
	}
	switch {
	case len(ids) == 0:
		return fmt.Errorf("it has no %s", kind)
	case !held(service) || intent.Stopped:
		return fmt.Errorf("it is not running, and a %s runs only where its service does", kind)
	}
	return a.request(v, intent, cluster.RequestRun, ids)
}

func underWay(what string) error {
	return fmt.Errorf("its %s is under way; wait for it, or run `holdfast abort`", what)
}

package command

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// The rule that this file keeps: an agent below level 2 does not start a service whose data has moved on
// without it. Such an agent gets no sync from a newer one and cannot tell that its copy is old, so the
// service is kept from it: see [cluster.Intent.KeptFrom].

// maxUpgradeChanges leaves room in a transaction for other changes.
const maxUpgradeChanges = 16

// Upgrade is what any member does for a rolling upgrade. It raises the cluster's feature
// level when it can, and until then keeps services with copies from the old agents.
func Upgrade(v *view.View) (change Change) {
	if change.Ops = v.RaiseLevel(); change.Ops != nil {
		raised := change.Ops[0].Record.(*cluster.Identity).Format
		message := fmt.Sprintf("the cluster is at feature level %d, and older builds can no longer join", raised)
		change.Events = []cluster.Event{{Kind: cluster.EventMember, Message: message}}
		return change
	}
	entry, before := v.Entry(kv.UpgradeKey), map[spec.Path]bool{}
	if record, ok := entry.Record.(*cluster.Upgrade); ok {
		before = record.Kept
	} else if v.Level() >= spec.Level2 {
		return change
	}
	old, kept := v.Levels().Below(spec.Level2), map[spec.Path]bool{}
	for _, path := range v.Paths() {
		service := v.Service(path)
		intent := service.Intent
		frozen, listed := before[path]
		if len(change.Ops) >= maxUpgradeChanges {
			if listed {
				kept[path] = frozen
			}
			continue
		}
		if listed && len(intent.KeptFrom) == 0 { // an old agent has rewritten the intent, with the freeze that it saw
			intent.Frozen = intent.Frozen && frozen
		}
		nodes := nodesAmong(service, old)
		if intent.KeptFrom = nil; len(nodes) > 0 && (ownerKeepsCopies(v, service) || listed && !heldAmong(service, old)) {
			intent.KeptFrom, kept[path] = nodes, intent.Frozen
		}
		switch {
		case intent.Frozen == service.Intent.Frozen && slices.Equal(intent.KeptFrom, service.Intent.KeptFrom):
		case intent.KeptFrom == nil:
			change.writeIntent(v, path, &intent, "", "no longer kept from any node for the upgrade")
		default:
			change.writeIntent(v, path, &intent, "",
				"kept from "+strings.Join(nodes, ", ")+" until holdfast is upgraded there, as it would start on old data")
		}
	}
	switch {
	case maps.Equal(kept, before):
	case len(kept) == 0:
		change.Ops = append(change.Ops, entry.Remove()...)
	default:
		change.Ops = append(change.Ops, entry.Replace(&cluster.Upgrade{Kept: kept}))
	}
	return change
}

func heldAmong(service *view.Service, names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return service.HeldBy(name) != nil })
}

// nodesAmong returns those of the names that may run the service.
func nodesAmong(service *view.Service, names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		p := service.Policy
		return p != nil && !slices.Contains(p.Nodes, name) && !slices.Contains(p.DRPNodes, name)
	})
}

// withSubgroups returns a service and those that move with it.
func withSubgroups(v *view.View, service *view.Service) []*view.Service {
	group := []*view.Service{service}
	if service.Policy != nil {
		for _, path := range service.Policy.Subgroups {
			if sub := v.Service(path); sub != nil {
				group = append(group, sub)
			}
		}
	}
	return group
}

func isMirror(c cluster.Copy) bool { return c.Mirror && !c.Shared }

// ownerKeepsCopies reports whether the service's last owner is an upgraded node, and has data that others get only by a sync.
func ownerKeepsCopies(v *view.View, service *view.Service) bool {
	return slices.ContainsFunc(withSubgroups(v, service), func(member *view.Service) bool {
		return slices.ContainsFunc(member.Slots, func(slot *cluster.Slot) bool { return slices.ContainsFunc(slot.Copies, isMirror) })
	})
}

// reportsCopies reports whether an upgraded node has a copy of the service's data.
func reportsCopies(v *view.View, service *view.Service) bool {
	return slices.ContainsFunc(withSubgroups(v, service), func(member *view.Service) bool {
		for _, report := range member.Instances {
			if slices.ContainsFunc(report.Copies, isMirror) {
				return true
			}
		}
		return false
	})
}

// atLevel refuses an action that an old member would not carry out, or adapts it.
func (a Action) atLevel(v *view.View, service *view.Service) (Action, error) {
	if v.Level() >= spec.Level2 {
		return a, nil
	}
	switch _, led := v.Plan().LeaderOf(service.Path); {
	case a.Verb == Purge || a.Verb == Unprovision: // every node has to consent
		return a, v.Require(spec.Level2, string(a.Verb))
	case a.Verb == Reload || a.Node != "" || a.Force:
		return a, v.Require(spec.Level2, a.String())
	case led && (a.Verb == Run || a.Verb == Sync):
		return a, v.Require(spec.Level2, string(a.Verb)+" of a subgroup")
	case a.AcceptDataLoss || !a.Parts.whole():
		// An old agent may drop the flag, which only makes the start fail. It is the way out if an old owner is lost.
		return a, nil
	}
	old, kept := nodesAmong(service, v.Levels().Below(spec.Level2)), len(service.Intent.KeptFrom) > 0
	moves := a.Verb == Switch || a.Verb == Giveback
	switch {
	case len(old) == 0 || len(service.Slots) == 0 || !reportsCopies(v, service):
	case moves && (!kept || heldAmong(service, old) || slices.Contains(old, a.To)):
		return a, v.Require(spec.Level2, "a move with a last sync to or from an outdated node")
	case kept && a.Verb == Provision:
		return a, v.Require(spec.Level2, "provision of a service with a sync")
	case a.Verb != Start || service.Policy == nil || service.Policy.Topology == spec.Flex:
	case a.To == "" && !kept:
		a.To = service.Slots[0].Owner
	case a.To != service.Slots[0].Owner && slices.Contains(old, a.To):
		return a, v.Require(spec.Level2, "a start on "+a.To+", whose copy of the data may be old,")
	}
	return a, nil
}

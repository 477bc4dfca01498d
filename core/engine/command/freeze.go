package command

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// FreezeCluster freezes every node, those that join later too.
func FreezeCluster(by string) Command {
	return func(v *view.View) (Change, error) {
		if err := v.Require(spec.Level2, "cluster freeze"); err != nil {
			return Change{}, err
		}
		outcome := done("frozen; nothing is started, moved or recovered until `holdfast cluster thaw`")
		operation := cluster.Operation{Verb: string(Freeze), Command: "cluster freeze", By: by, Progress: outcome}
		entry := v.Entry(kv.FreezeKey)
		change := changeCluster(entry, entry.Record == nil, []kv.Op{entry.Replace(&cluster.Freeze{By: by})}, operation)
		change.begin(v, cluster.Subject{Cluster: true}, operation, func(cluster.Operation) bool { return true })
		return change, nil
	}
}

// ThawCluster undoes [FreezeCluster], and no freeze of a node or a service.
func ThawCluster(by string) Command {
	return func(v *view.View) (Change, error) {
		operation := cluster.Operation{Verb: string(Thaw), Command: "cluster thaw", By: by, Goal: &cluster.Goal{}, Progress: waiting("")}
		entry := v.Entry(kv.FreezeKey)
		change := changeCluster(entry, entry.Record != nil, entry.Remove(), operation)
		change.begin(v, cluster.Subject{Cluster: true}, operation, func(cluster.Operation) bool { return false })
		return change, nil
	}
}

func changeCluster(entry kv.Entry, needed bool, ops []kv.Op, operation cluster.Operation) Change {
	if !needed {
		return Change{Ops: []kv.Op{entry.Unchanged()}} // it may look so only because the view lags
	}
	return Change{Ops: ops, Events: []cluster.Event{{Kind: cluster.EventCommand, Message: operation.Command, By: operation.By}}}
}

// refrozen is the outcome of a thaw that a node has refused for a service.
func refrozen(service *placement.Service, who string) cluster.Progress {
	refusal := service.Intent.Refrozen
	return failed(who+" stays frozen, as on "+refusal.Node+" "+refusal.Reason+", and thaw it again",
		"holdfast thaw "+string(service.Path))
}

// thawNodes judges the thaw of one node or, without a name, of the cluster. It is over once their services have been checked.
func (j judge) thawNodes(name string, id uint64) cluster.Progress {
	var checking, refused []spec.Path
	var frozen []string
	var first *placement.Service
	for _, node := range j.Nodes {
		switch {
		case name != "" && node.Name != name:
			continue
		case node.FrozenWithCluster && name != "":
			return done("thawed, but the whole cluster is frozen until `holdfast cluster thaw`")
		case node.Frozen:
			frozen = append(frozen, node.Name)
			continue
		}
		for _, service := range j.Services {
			switch intent, report := &service.Intent, service.CurrentReport(node); {
			case intent.Frozen && intent.Refrozen.Node == node.Name && uint64(intent.Refrozen.At) > id:
				if refused = append(refused, service.Path); first == nil {
					first = service
				}
			case !intent.Frozen && report != nil && report.Unattended:
				checking = append(checking, service.Path)
			}
		}
	}
	slices.Sort(checking)
	switch {
	case len(checking) > 0:
		return waiting("checking " + named(slices.Compact(checking)))
	case len(refused) > 1:
		return refrozen(first, "thawed, but for "+named(refused)+": "+string(first.Path))
	case len(refused) > 0:
		return refrozen(first, "thawed, but "+string(first.Path))
	case len(frozen) > 0:
		return done("thawed, but `holdfast node thaw` is still needed for " + strings.Join(frozen, ", "))
	}
	return done("thawed")
}

// thaw is over once the service's live nodes have adopted what was restarted by hand, and have checked it again.
func (j judge) thaw(service *placement.Service, operation cluster.Operation) cluster.Progress {
	switch intent := &service.Intent; {
	case intent.Frozen && uint64(intent.Refrozen.At) > operation.ID:
		return refrozen(service, "it")
	case intent.Frozen:
		return takenBack
	}
	progress := j.probe(service, Thaw, operation.Goal)
	for _, node := range j.Nodes {
		report := service.CurrentReport(node)
		switch {
		case progress.State != cluster.Done || report == nil:
		case node.FrozenWithCluster:
			progress.Message = "thawed, but the whole cluster is frozen until `holdfast cluster thaw`"
		case node.Frozen && service.HeldBy(node.Name) != nil:
			progress.Message = "thawed, but " + node.Name + " is frozen until `holdfast node thaw " + node.Name + "`"
		case report.Unattended && !node.Frozen:
			return waiting("being checked on " + node.Name)
		}
	}
	return progress
}

package node

import (
	"errors"
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Testimony is what a node knows that a recovery needs. Any goroutine may read it.
type Testimony struct {
	node string
	view *view.View
	// own is nil between epochs, unless it has to say that a boot has ended the last.
	own    *cluster.Member
	phases map[spec.Path]cluster.Phase
}

// LastView is for a node that has found Consul wiped or restored.
func (n *Node) LastView() (*Testimony, error) {
	switch {
	case !n.follower.InSafeMode() && n.follower.LastError() != nil:
		return nil, errors.New("this node does not reach Consul; put that right first, or it would be evicted after a recovery")
	case !n.follower.InSafeMode():
		return nil, errors.New("this node has not found Consul wiped or restored, so there is nothing to recover")
	case n.View().Live.Identity == nil || n.View().Index() == 0:
		return nil, errors.New("this node has no copy of the cluster's records; run this on another")
	}
	config, own := n.loop.Config, n.Condition().Member
	if last, known := n.View().Live.Member(config.Name); known && last.Live() && last.Machine == config.Machine && last.Boot != config.Boot {
		ended := *last.Member
		own, ended.State = &ended, cluster.Evicted
	}
	phases := n.services.Phases()
	for service := range n.View().Services {
		// An agent that was restarted into safe mode has instances only of what its guard knew to be running.
		if _, known := phases[service.Path]; !known && service.Instances[config.Name] != nil {
			phases[service.Path] = cluster.Idle
		}
	}
	return &Testimony{node: config.Name, view: n.View().Freeze(), own: own, phases: phases}, nil
}

// Entries are the node's last view, with its own record and phases as they were when it testified.
func (t *Testimony) Entries() []kv.Entry {
	// Its last reports may be out of date, or lost.
	var reports []kv.Entry
	replaced := map[kv.Key]bool{}
	for _, path := range slices.Sorted(maps.Keys(t.phases)) {
		entry, report := t.view.Entry(kv.InstanceKey(path, t.node)), cluster.Instance{}
		if published, ok := entry.Record.(*cluster.Instance); ok {
			report = *published
		}
		report.Phase = t.phases[path]
		entry.Index, entry.Record = max(entry.Index, 1), &report
		reports, replaced[entry.Key] = append(reports, entry), true
	}
	entries := slices.DeleteFunc(t.view.Entries(), func(entry kv.Entry) bool { return replaced[entry.Key] })
	for i := range entries {
		if t.own != nil && entries[i].Key == kv.MemberKey(t.node) {
			entries[i].Record = t.own
		}
	}
	return append(entries, reports...)
}

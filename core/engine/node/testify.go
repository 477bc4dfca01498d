package node

import (
	"errors"
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

// Testify gives the node's last view for a recovery, with its own record and phases as they are now.
func (n *Node) Testify() ([]kv.Entry, error) {
	switch {
	case !n.follower.Halted() && n.follower.LastError() != nil:
		return nil, errors.New("this node does not reach Consul; put that right first, or it would be evicted after a recovery")
	case !n.follower.Halted():
		return nil, errors.New("this node has not found Consul wiped or restored, so there is nothing to recover")
	case n.View().Live.Identity == nil || n.View().Index() == 0:
		return nil, errors.New("this node has no copy of the cluster's records; run this on another")
	}
	entries := n.View().Entries()
	if own := n.Condition().Member; own != nil {
		for i := range entries {
			if entries[i].Key == kv.MemberKey(own.Node) {
				entries[i].Record = own
			}
		}
	}
	// Its last reports may be out of date, or lost.
	phases := n.services.Phases()
	for _, path := range slices.Sorted(maps.Keys(phases)) {
		entry, report := n.View().Entry(kv.InstanceKey(path, n.loop.Config.Name)), cluster.Instance{}
		if published, ok := entry.Record.(*cluster.Instance); ok {
			report = *published
		}
		report.Phase = phases[path]
		entry.Index, entry.Record = max(entry.Index, 1), &report
		entries = append(slices.DeleteFunc(entries, func(other kv.Entry) bool { return other.Key == entry.Key }), entry)
	}
	return entries, nil
}

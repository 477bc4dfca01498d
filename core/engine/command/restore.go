package command

import (
	"reflect"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

// RestoreNode brings back a node's entry and what was asked of it. A node that the
// cluster knows keeps its key or its revocation, and one that it has removed stays out.
// No freeze or drain is lifted, as somebody may be at work on that node.
func RestoreNode(saved cluster.Allowed, intent cluster.NodeIntent, by string) Command {
	return func(v *view.View) (Change, error) {
		var change Change
		if entry := v.Entry(kv.AllowedKey(saved.Node)); entry.Record == nil {
			if _, removed := v.Live.Member(saved.Node); removed {
				return change, nil
			}
			saved.Order = 1
			for _, other := range v.Allowed() {
				if other.Key == saved.Key {
					saved.Key = "" // the machine has another name now
				}
				saved.Order = max(saved.Order, other.Order+1)
			}
			change.Ops = append(change.Ops, entry.Replace(&saved))
		}
		present, next := v.NodeIntent(saved.Node), intent
		next.Frozen, next.Drained = next.Frozen || present.Frozen, next.Drained || present.Drained
		if !reflect.DeepEqual(next, present) {
			change.Ops = append(change.Ops, v.Entry(kv.NodeIntentKey(saved.Node)).Replace(&next))
		}
		if len(change.Ops) > 0 {
			change.Events = nodeEvent(by, "restored the node %s", saved.Node)
		}
		return change, nil
	}
}

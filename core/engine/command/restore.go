package command

import (
	"reflect"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

// RestoreNode brings back a node's entry and what was asked of it. A node that the
// cluster knows keeps its key or its revocation, and one that it has removed stays out.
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
		if !reflect.DeepEqual(intent, v.NodeIntent(saved.Node)) {
			change.Ops = append(change.Ops, v.Entry(kv.NodeIntentKey(saved.Node)).Replace(&intent))
		}
		if len(change.Ops) > 0 {
			change.Events = nodeEvent(by, "restored the node %s", saved.Node)
		}
		return change, nil
	}
}

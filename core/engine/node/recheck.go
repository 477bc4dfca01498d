package node

import (
	"maps"
	"slices"
)

// Recheck has every resource checked now, at which drivers write lost records anew.
func (n *Node) Recheck() {
	n.handle(func() {
		for _, path := range slices.Sorted(maps.Keys(n.services.instances)) {
			in := n.services.instances[path]
			in.runner.Hasten()
			in.touch()
		}
	})
}

package spec

import (
	"slices"

	"github.com/holdfast-ha/holdfast/sdk"
)

// HasTriggers reports whether commands surround any of the resource's actions. What they
// mount, raise or start is unknown to the guard, which therefore cannot cut it.
func (r Resource) HasTriggers() bool {
	return slices.ContainsFunc(Actions, func(action Action) bool { return r.Hooks[action].HasTriggers() })
}

// HasTriggers reports whether any command comes before or after the action.
func (h Hooks) HasTriggers() bool { return len(slices.Concat(h.triggers()...)) > 0 }

func (h Hooks) triggers() [][]string { return [][]string{h.BlockingPre, h.Pre, h.BlockingPost, h.Post} }

// Surrounds reports whether there are triggers both before and after the action.
func (h Hooks) Surrounds() bool {
	return len(h.BlockingPre)+len(h.Pre) > 0 && len(h.BlockingPost)+len(h.Post) > 0
}

// OutlivesCut reports whether something of the resource can do harm from a node whose lease has ended.
func (r Resource) OutlivesCut() bool { return !r.Disabled && !r.Standby && !r.Contained && !r.Reserves }

// OutlivesFabric is OutlivesCut for a node that has lost its storage too.
func (r Resource) OutlivesFabric() bool {
	return r.OutlivesCut() && (r.HasTriggers() || r.Stage != sdk.StageDisk && r.Stage != sdk.StageFS)
}

package cluster

import (
	"slices"

	"github.com/holdfast-ha/holdfast/sdk"
)

// Copy is a node's copy of one resource's data.
type Copy struct {
	Resource string `json:"resource"`
	sdk.Copy
}

// Copies are in start order.
type Copies []Copy

// Of returns a resource's copy, or nil.
func (c Copies) Of(resource string) *Copy {
	if i := slices.IndexFunc(c, func(one Copy) bool { return one.Resource == resource }); i >= 0 {
		return &c[i]
	}
	return nil
}

// Brief leaves out the text that only people read.
func (c Copies) Brief() Copies {
	brief := slices.Clone(c)
	for i := range brief {
		brief[i].Detail, brief[i].SetAside = "", nil
	}
	return brief
}

// RecordedBy reports whether a slot's list is of the same resources, whatever their state, and knows
// which are mirrors. It does not if it was written before they had been read, as after an upgrade.
func (c Copies) RecordedBy(slot Copies) bool {
	return slices.EqualFunc(c, slot, func(a, b Copy) bool { return a.Resource == b.Resource && (b.Mirror || !a.Mirror) })
}

package report

import (
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// Probe is how one probe stands on a node.
type Probe struct {
	Name  string             `json:"name"`
	State cluster.ProbeState `json:"state"`
	// Reason is why it fails.
	Reason string `json:"reason,omitempty"`
}

func probeOf(p placement.Probe) Probe { return Probe{Name: p.Name, State: p.State, Reason: p.Reason} }

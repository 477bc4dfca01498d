package cluster

// ProbeState is how a probe stands on a node.
type ProbeState string

// The states of a probe.
const (
	// ProbePending probes have no result yet in the node's epoch.
	ProbePending ProbeState = "pending"
	ProbePassing ProbeState = "passing"
	ProbeFailing ProbeState = "failing"
)

// ProbeResult is what a node says of one probe. Package probing explains how nodes compare theirs.
type ProbeResult struct {
	Name  string     `json:"name"`
	Epoch Epoch      `json:"epoch"`
	State ProbeState `json:"state"`
	// Reason is why it fails.
	Reason string `json:"reason,omitempty"`
	// HoldDown is how long a probe that flaps has to pass before that counts.
	HoldDown Duration `json:"hold_down,omitzero"`

	// Failure numbers the node's failures of this probe.
	Failure uint64 `json:"failure,omitempty"`
	// PassedAfter has, for each node that fails the probe, the Failure after which it has passed here.
	PassedAfter map[string]uint64 `json:"passed_after,omitempty"`
	// FailedAfter lists, sorted, the nodes whose PassedAfter has this Failure, and after which it has failed here again.
	FailedAfter []string `json:"failed_after,omitempty"`
}

// Why says why the probe counts as failing.
func (r ProbeResult) Why() string {
	if r.HoldDown == 0 {
		return r.Reason
	}
	return r.Reason + "; it flaps, so it has to pass for " + r.HoldDown.String()
}

// Probe returns the zero value for one that the node has not reported.
func (r NodeReport) Probe(name string) ProbeResult {
	for _, result := range r.Probes {
		if result.Name == name {
			return result
		}
	}
	return ProbeResult{}
}

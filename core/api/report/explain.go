package report

import (
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Explanation is what `explain` prints.
type Explanation struct {
	Summary
	// Found is false if there is no such service. Only Path and Why are then set.
	Found bool `json:"found"`
	// Why is one sentence on the service's present state.
	Why string `json:"why"`
	// Leader is set for a subgroup, whose nodes are those of its leader.
	Leader spec.Path `json:"leader,omitempty"`
	// Nodes are the ranked nodes, best first, and then those that are ruled out.
	Nodes    []Verdict `json:"nodes"`
	Decision Decision  `json:"decision"`
	Agent    Agent     `json:"agent"`
	Actions  []Action  `json:"actions,omitempty"`
}

// Verdict is how one node stands for one service.
type Verdict struct {
	Node string `json:"node"`
	// Rank counts from 1. It is 0 for a node that is ruled out.
	Rank   int            `json:"rank"`
	Rule   placement.Rule `json:"rule,omitempty"`
	Reason string         `json:"reason"`
	Remedy string         `json:"remedy,omitempty"`
	Holds  bool           `json:"holds,omitempty"`
}

// Decision is what should happen next to one service. [placement.Decision] explains the fields.
type Decision struct {
	Service  spec.Path  `json:"service,omitempty"`
	Starts   []Start    `json:"starts,omitempty"`
	Stops    []Stop     `json:"stops,omitempty"`
	Hold     bool       `json:"hold,omitempty"`
	Lost     []int      `json:"lost,omitempty"`
	Unproved []Unproved `json:"unproved,omitempty"`
	Finish   *Finish    `json:"finish,omitempty"`
	Fail     string     `json:"fail,omitempty"`
	Remove   bool       `json:"remove,omitempty"`
	Wait     *Wait      `json:"wait,omitempty"`
}

// Start gives a slot to a node.
type Start struct {
	Slot   int    `json:"slot"`
	Node   string `json:"node,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// Stop takes a slot from its owner.
type Stop struct {
	Slot   int                  `json:"slot"`
	Node   string               `json:"node,omitempty"`
	Cause  cluster.ReleaseCause `json:"cause,omitempty"`
	Reason string               `json:"reason,omitempty"`
}

// Unproved is an ended epoch and the proof that one of its slots needs.
type Unproved struct {
	Node  string        `json:"node,omitempty"`
	Epoch cluster.Epoch `json:"epoch,omitempty"`
	Need  spec.Proof    `json:"need,omitempty"`
}

// Finish ends the command under way.
type Finish struct {
	Request uint64 `json:"request"`
	Error   string `json:"error,omitempty"`
}

// NewExplanation is placement's reasons as an agent gives them.
func NewExplanation(e placement.Explanation, agent Agent) Explanation {
	return Explanation{
		Summary: summaryOf(e.Summary), Found: e.Found, Why: e.Why, Leader: e.Leader, Agent: agent,
		Nodes: each(e.Nodes, func(v placement.Verdict) Verdict { return Verdict(v) }), Decision: decisionOf(e.Decision),
	}
}

func decisionOf(d placement.Decision) Decision {
	decision := Decision{
		Service: d.Service, Hold: d.Hold, Lost: d.Lost, Fail: d.Fail, Remove: d.Remove, Wait: (*Wait)(d.Wait),
		Starts:   each(d.Starts, func(s placement.Start) Start { return Start{Slot: s.Slot, Node: s.Node, Reason: s.Reason} }),
		Stops:    each(d.Stops, func(s placement.Stop) Stop { return Stop{Slot: s.Slot, Node: s.Node, Cause: s.Cause, Reason: s.Reason} }),
		Unproved: each(d.Unproved, func(u placement.Unproved) Unproved { return Unproved(u) }),
	}
	if d.Finish != nil {
		decision.Finish = &Finish{Request: d.Finish.Request, Error: d.Finish.Error}
	}
	return decision
}

package report

import (
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Simulation is what `simulate` prints. With invalid files it has no forecast.
type Simulation struct {
	Validation
	*Forecast
}

// Forecast is what would follow from a change if every action succeeded.
type Forecast struct {
	// Steps are in order. Those of one round happen side by side.
	Steps []Step  `json:"steps"`
	Unmet []Unmet `json:"unmet"`
	// Refusals are the commands that would fail.
	Refusals []Refusal `json:"refusals,omitempty"`
	// Services is the state at the end.
	Services []Summary `json:"services"`
	// Notes are what the forecast has had to assume or leave out.
	Notes []string `json:"notes,omitempty"`
}

// Step is one thing that happens. A proof concerns a node, and no one service.
type Step struct {
	Round   int                `json:"round"`
	Kind    placement.StepKind `json:"kind"`
	Service spec.Path          `json:"service,omitempty"`
	Node    string             `json:"node"`
	Reason  string             `json:"reason"`
}

// Unmet is a service that does not end up as it was or should be.
type Unmet struct {
	Service spec.Path `json:"service"`
	// Down is set if it runs nowhere.
	Down   bool   `json:"down"`
	Reason string `json:"reason"`
	Remedy string `json:"remedy,omitempty"`
}

// Refusal is why a command on a service would fail.
type Refusal struct {
	Service spec.Path `json:"service"`
	Reason  string    `json:"reason"`
}

// NewForecast is placement's forecast as a document.
func NewForecast(f placement.Forecast) *Forecast {
	return &Forecast{
		Steps:    each(f.Steps, func(s placement.Step) Step { return Step(s) }),
		Unmet:    each(f.Unmet, func(u placement.Unmet) Unmet { return Unmet(u) }),
		Refusals: each(f.Refusals, func(r placement.Refusal) Refusal { return Refusal(r) }),
		Services: each(f.Services, summaryOf), Notes: f.Notes,
	}
}

package fake

import (
	"context"
	"net/netip"
	"time"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

// Host has one kind of resource, an ip with an addr, and fence devices.
type Host struct {
	// Running holds the services whose resource is up.
	Running   map[string]bool
	FailStops bool
	// Note is what each check says, and Given what the last start was told.
	Note, Given string
	// StaleData is the condition of each start for which no loss of data is accepted.
	StaleData error
	// FenceError is what a fence device answers, and CheckError what its test does.
	FenceError, CheckError error
	// Fenced lists the targets of all attempts.
	Fenced []string
	// ProbeError is the outcome of each run of a probe, and ProbeRuns counts those.
	ProbeError error
	ProbeRuns  int

	machine *Machine
}

type drivers struct{}

func (drivers) Manifests() []sdk.Manifest {
	return []sdk.Manifest{{Description: sdk.Description{Name: "fake", Types: []sdk.Type{{
		Group: "ip", Name: "fake", Default: true, Stage: sdk.StageAddress, Keywords: []keyword.Keyword{{Name: "addr", Kind: keyword.String}},
	}}}}}
}

func (drivers) Validate(_ context.Context, _ string, r sdk.Resource, _ bool) (sdk.Validation, error) {
	addr, err := netip.ParseAddr(r.String("addr"))
	return sdk.Validation{Claims: []sdk.Claim{sdk.AddressClaim(addr)}, Cuts: []sdk.Cut{{ProcessGroup: r.Service}}, Contained: true}, err
}

// Evaluate implements [port.Host].
func (h *Host) Evaluate(file *config.File, facts config.Facts, done func(*spec.Instance, error)) {
	instance, problems := file.Instance(context.Background(), facts, h.machine.Config.Name, drivers{}, true)
	h.machine.deliver(func() { done(instance, problems.Err()) })
}

// Call implements [port.Host].
func (h *Host) Call(service spec.Path, _ *spec.Instance, call port.Call, done func(port.Result)) func() {
	result := port.Result{Status: sdk.Status{State: sdk.Down, Note: h.Note}}
	switch {
	case call.Kind == port.CallWatch, call.Kind == port.CallInfo:
		result.Err = sdk.ErrUnsupported
	case call.Kind == port.CallStart && h.StaleData != nil && !call.Grant.AcceptDataLoss:
		result.Err = sdk.Condition(h.StaleData)
	case call.Kind == port.CallStart:
		h.Running[string(service)], h.Given = true, call.Grant.Note
	case call.Kind == port.CallStop && h.FailStops:
		result.Err = ErrUnreachable
	case call.Kind == port.CallStop:
		delete(h.Running, string(service))
	}
	if h.Running[string(service)] {
		result.Status.State = sdk.Up
	}
	h.machine.deliver(func() { done(result) })
	return func() {}
}

// Forget implements [port.Host].
func (*Host) Forget(spec.Path) {}

// UntilNext implements [port.Host].
func (*Host) UntilNext(spec.Path, string) (time.Duration, bool) { return time.Minute, true }

// NextRun implements [port.Host].
func (*Host) NextRun(spec.Path, string, time.Time) port.Due { return port.Due{} }

// Load implements [port.Host].
func (*Host) Load() cluster.Load { return cluster.Load{} }

// Probe implements [port.Host].
func (h *Host) Probe(_ spec.Probe, done func(error)) func() {
	err := h.ProbeError
	h.ProbeRuns++
	h.machine.deliver(func() { done(err) })
	return func() {}
}

// Fence implements [port.Host]. It switches nothing off: the test does that, or leaves it.
func (h *Host) Fence(target string, levels [][]spec.FenceDevice, done func(string, error)) {
	h.Fenced = append(h.Fenced, target)
	h.machine.deliver(func() { done(spec.LevelName(levels[0]), h.FenceError) })
}

// CheckFence implements [port.Host].
func (h *Host) CheckFence(_ string, _ spec.FenceDevice, done func(error)) {
	h.machine.deliver(func() { done(h.CheckError) })
}

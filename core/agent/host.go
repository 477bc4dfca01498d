package agent

import (
	"context"
	"errors"
	"hash/fnv"
	"time"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/host/compliance"
	"github.com/holdfast-ha/holdfast/core/host/fence"
	"github.com/holdfast-ha/holdfast/core/host/machine"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/schedule"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
)

const (
	evaluateTimeout = time.Minute
	// Evaluations and checks of many services at once must not starve the lease.
	parallelEvaluations = 4
	parallelChecks      = 32
	// A note on a reset is worth this long a wait for a disk that may be the trouble.
	noteTimeout = 2 * time.Second
)

type hostPort struct {
	*Agent
	evaluations, checks chan struct{}
	schedules           map[string]schedule.Schedule
}

func newHostPort(a *Agent) *hostPort {
	return &hostPort{
		Agent: a, schedules: map[string]schedule.Schedule{},
		evaluations: make(chan struct{}, parallelEvaluations), checks: make(chan struct{}, parallelChecks),
	}
}

// takeTurn waits for a place, and gives it up after a moment even if the work hangs.
func takeTurn(places chan struct{}) (release func()) {
	places <- struct{}{}
	timer := time.AfterFunc(time.Second, func() { <-places })
	return func() {
		if timer.Stop() {
			<-places
		}
	}
}

func (p *hostPort) Evaluate(file *config.File, facts config.Facts, done func(*spec.Instance, error)) {
	go func() {
		defer takeTurn(p.evaluations)()
		ctx, cancel := context.WithTimeout(p.ctx, evaluateTimeout)
		defer cancel()
		p.values.Sync()
		instance, problems := file.Instance(ctx, facts, p.config.Node, p.drivers, true)
		if !problems.Failed() {
			p.caps.Update(file.Path(), instance)
		}
		p.loop.post(func() { done(instance, problems.Err()) })
	}()
}

func (p *hostPort) Call(service spec.Path, instance *spec.Instance, call port.Call, done func(port.Result)) func() {
	ctx, cancel := context.WithCancel(p.ctx)
	deliver := func(result port.Result) { p.loop.post(func() { done(result) }) }
	go func() {
		defer cancel()
		leave, err := p.drivers.Admit(ctx, service, call.Kind)
		if err != nil {
			deliver(port.Result{Err: err})
			return
		}
		defer leave()
		p.values.Sync()
		switch call.Kind {
		case port.CallReset:
			deliver(port.Result{Err: p.reset(service, call)})
			return
		case port.CallRun:
			deliver(p.runJob(ctx, service, instance, call))
			return
		case port.CallSnapshot:
			deliver(port.Result{Err: p.snapshot(ctx, service, instance, call.Snapshot)})
			return
		case port.CallAudit:
			programs := p.drivers.ServiceErrands(service, p.config.Node, compliance.Name)
			deliver(port.Result{Modules: compliance.Run(ctx, programs, instance.Compliance, call.Fix, call.Active)})
			return
		case port.CallStatus:
			defer takeTurn(p.checks)()
		}
		deliver(p.drivers.Do(ctx, instance, call, func() { deliver(port.Result{Ongoing: true}) }))
	}()
	return cancel
}

// reset returns only if the machine could not be reset.
func (p *hostPort) reset(service spec.Path, call port.Call) error {
	note := port.Reset{Reason: "monitor_action " + string(call.Reset) + " of " + string(service) + ": " + call.Reason}
	if !call.Blameless {
		note.Service, note.Resource = service, call.Resource.ID
	}
	noted := make(chan error, 1)
	go func() { noted <- machine.NoteReset(p.config.StateDir, note) }()
	select {
	case <-noted:
	case <-time.After(noteTimeout):
	}
	reset := machine.Reboot
	if call.Reset == spec.MonitorCrash {
		reset = machine.Crash
	}
	return errors.Join(reset(), machine.WithdrawReset(p.config.StateDir))
}

func (p *hostPort) Forget(service spec.Path) {
	if err := errors.Join(p.drivers.Forget(service), p.caps.Forget(service)); err != nil {
		p.log.Warn("cannot remove what was kept for a service", "service", service, "error", err)
	}
}

func (p *hostPort) UntilNext(service spec.Path, text string) (time.Duration, bool) {
	now := time.Now()
	due := p.NextRun(service, text, now)
	return max(due.At.Sub(now), time.Second), !due.At.IsZero()
}

func (p *hostPort) NextRun(service spec.Path, text string, last time.Time) port.Due {
	parsed, known := p.schedules[text]
	if !known {
		parsed, _ = schedule.Parse(text) // the file has been checked
		p.schedules[text] = parsed
	}
	seed := fnv.New64a()
	_, _ = seed.Write([]byte(service))
	var due port.Due
	due.At, _ = parsed.Next(last, time.Now(), seed.Sum64())
	_, due.Plain = parsed.Interval()
	return due
}

func (*hostPort) Load() cluster.Load { return machine.Load() }

func (p *hostPort) Fence(target string, levels [][]spec.FenceDevice, done func(string, error)) {
	go func() {
		located := make([][]spec.FenceDevice, len(levels))
		for i, level := range levels {
			for _, device := range level {
				located[i] = append(located[i], p.locateSecrets(device))
			}
		}
		how, err := fence.Operator{Log: p.log}.Fence(p.ctx, target, located)
		p.loop.post(func() { done(how, err) })
	}()
}

func (p *hostPort) CheckFence(target string, device spec.FenceDevice, done func(error)) {
	go func() {
		power, err := fence.Operator{Log: p.log}.Check(p.ctx, target, p.locateSecrets(device))
		if power == cluster.PowerOff {
			err = port.ErrTargetOff
		}
		p.loop.post(func() { done(err) })
	}()
}

// noteDrivers tells the node which drivers there are.
func (a *Agent) noteDrivers() {
	a.scanning.Lock()
	defer a.scanning.Unlock()
	versions := a.drivers.Versions()
	a.loop.post(func() { a.node.SetDrivers(versions) })
}

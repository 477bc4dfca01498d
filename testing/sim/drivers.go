package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

var errDriver = errors.New("the driver failed")

// drivers describes the simulated driver. An ip and an app can be cut; a disk cannot.
type drivers struct{}

var manifests = func() []sdk.Manifest {
	manifest := sdk.Manifest{Description: sdk.Description{Name: "sim"}}
	for group, stage := range map[string]sdk.Stage{
		"ip": sdk.StageAddress, "disk": sdk.StageDisk, "db": sdk.StageContainer, "app": sdk.StageApp, "sync": sdk.StageJob,
	} {
		manifest.Types = append(manifest.Types, sdk.Type{
			Group: group, Name: "sim", Default: true, Stage: stage, Copies: group == "sync",
			Keywords: []keyword.Keyword{{Name: "name", Kind: keyword.String}, {Name: "schedule", Kind: keyword.String}},
		})
		if t := &manifest.Types[len(manifest.Types)-1]; group == "disk" {
			t.Keywords = append(t.Keywords, keyword.Keyword{Name: spec.ReserveKeyword, Kind: keyword.Bool, Live: true})
		}
	}
	return []sdk.Manifest{manifest}
}()

func (drivers) Manifests() []sdk.Manifest { return manifests }

func (drivers) Validate(_ context.Context, _ string, r sdk.Resource, _ bool) (sdk.Validation, error) {
	var verdict sdk.Validation
	switch r.Group() {
	case "ip":
		verdict.Claims = []sdk.Claim{sdk.AddressClaim(addressOf(r.String("name")))}
	case "db":
		verdict.Replication = sdk.Replication(r.String("name"))
	case "disk":
		verdict.Claims, verdict.Reserves = []sdk.Claim{diskName(r)}, r.Bool(spec.ReserveKeyword)
	}
	if r.Group() != "disk" {
		verdict.Cuts, verdict.Contained = []sdk.Cut{{ProcessGroup: r.Service + "/" + r.ID + "/" + r.String("name")}}, true
	}
	return verdict, nil
}

// resource is something that runs on a machine.
type resource struct {
	service spec.Path
	spec    *spec.Resource
	// watcher is told once when it ends.
	watcher func()
	// reserved is set for a disk that was reserved before it was used, or since.
	reserved bool
}

func (r *resource) changed() {
	if r.watcher != nil {
		r.watcher()
	}
}

func (m *machine) find(service spec.Path, wanted *spec.Resource) int {
	return slices.IndexFunc(m.running, func(r *resource) bool {
		return r.service == service && r.spec.Key() == wanted.Key() && r.spec.String("name") == wanted.String("name")
	})
}

// driverCall is a start or a stop under way.
type driverCall struct {
	over bool
	// killed is what becomes of it if the drivers are.
	killed func()
}

func (m *machine) killDrivers() {
	calls := m.calls
	m.calls = nil
	for _, call := range calls {
		if !call.over {
			call.over = true
			call.killed()
		}
	}
}

type hostPort struct{ *agent }

func (p hostPort) Evaluate(file *config.File, facts config.Facts, done func(*spec.Instance, error)) {
	instance := p.world.evaluated[file.Source()]
	if instance == nil {
		var problems config.Problems
		if instance, problems = file.Instance(context.Background(), facts, p.name, drivers{}, true); problems.Err() != nil {
			p.world.fail(SoundRun, "a simulated file is faulty: %v", problems.Err())
		}
		p.world.evaluated[file.Source()] = instance
	}
	p.soon(func() { done(instance, nil) })
}

func (p hostPort) Call(service spec.Path, _ *spec.Instance, call port.Call, done func(port.Result)) func() {
	if result, answered := lookAtDisks(call); answered {
		p.soon(func() { done(result) })
		return func() {}
	}
	switch call.Kind {
	case port.CallWatch:
		return p.watch(service, call, done)
	case port.CallWatchReplica:
		return p.watchReplica(service, done)
	case port.CallRun:
		return p.sync(service, call, done)
	case port.CallAwaitMounts: // no program mounts anything here
		return func() {}
	case port.CallAdopt, port.CallKill: // nothing is started by hand here, and the stop that follows a kill ends the resource
		p.soon(func() { done(port.Result{}) })
		return func() {}
	case port.CallInfo:
		p.soon(func() { done(port.Result{Err: sdk.ErrUnsupported}) })
		return func() {}
	case port.CallReset:
		p.later(time.Millisecond, func() {
			if p.resetNote = (&port.Reset{Reason: call.Reason}); !call.Blameless {
				p.resetNote.Service, p.resetNote.Resource = service, call.Resource.ID
			}
			p.reboot("monitor_action")
		})
		return func() {}
	}
	return p.act(service, call, done)
}

func (p hostPort) watch(service spec.Path, call port.Call, done func(port.Result)) func() {
	notify := func() { p.soon(func() { done(port.Result{Ongoing: true}) }) }
	if i := p.find(service, call.Resource); i >= 0 {
		p.running[i].watcher = notify
	}
	notify()
	return func() { p.soon(func() { done(port.Result{Err: context.Canceled}) }) }
}

// act makes a call that may be slow, fail with or without effect, or hang.
func (p hostPort) act(service spec.Path, call port.Call, done func(port.Result)) func() {
	w := p.world
	pending := &driverCall{}
	finish := func(result port.Result) {
		pending.over = true
		p.soon(func() { done(result) })
	}
	// The host repeats a call whose driver has ended.
	var cancelRepeat func()
	cancelled := false
	pending.killed = func() {
		p.soon(func() {
			if cancelRepeat = p.act(service, call, done); cancelled {
				cancelRepeat()
			}
		})
	}
	p.calls = append(slices.DeleteFunc(p.calls, func(c *driverCall) bool { return c.over }), pending)
	takes, effect, outcome := w.upTo(5*time.Millisecond), true, error(nil)
	if call.Kind == port.CallStart || call.Kind == port.CallStop || call.Kind == port.CallReload || call.Kind == port.CallConfirm {
		takes += p.actionsTake
	}
	if call.Kind == port.CallStop && p.stopsFail {
		effect, outcome = false, errDriver
	}
	if w.troubled && w.chance(w.setup.driverTrouble) {
		w.setup.failuresExpected = true
		w.faults++
		switch w.random.IntN(4) {
		case 0:
			effect, outcome = w.chance(0.5) && (call.Kind == port.CallStart || call.Kind == port.CallConfirm), errDriver
		case 1:
			takes, effect, outcome = call.Timeout, false, context.DeadlineExceeded
		default:
			takes = min(w.between(p.lease/10, 3*p.lease), call.Timeout)
		}
	}
	begins := call.Kind == port.CallStart || call.Kind == port.CallRun || call.Kind == port.CallPromote || call.Kind == port.CallConfirm
	if begins && p.clock() >= call.Grant.LeaseDeadline {
		takes, effect, outcome = 0, false, sdk.ErrLeaseEnded
	}
	p.later(takes, func() {
		if !pending.over {
			// No guard has killed this driver, but the kernel lets nothing of the lease's begin.
			if begins && p.guard.down && p.guard.endsInKernel(service, call.Resource) {
				effect, outcome = false, sdk.ErrLeaseEnded
			}
			result := port.Result{Err: outcome}
			if effect {
				result = p.carryOut(service, call)
				result.Err = cmp.Or(outcome, result.Err)
			}
			finish(result)
		}
	})
	return func() {
		if cancelled = true; cancelRepeat != nil {
			cancelRepeat()
		}
		if !pending.over {
			if (call.Kind == port.CallStart || call.Kind == port.CallConfirm) && effect && w.chance(0.5) {
				p.carryOut(service, call)
			}
			finish(port.Result{Err: context.Canceled})
		}
	}
}

func (m *machine) carryOut(service spec.Path, call port.Call) (result port.Result) {
	if result.Replica, result.Err = m.touchDatabase(service, call); result.Err == nil {
		result.Copy = m.touchCopy(service, call)
		result.Status = m.takeEffect(service, call)
	}
	return result
}

func (m *machine) takeEffect(service spec.Path, call port.Call) sdk.Status {
	m.world.checkDiskUse(m, service, call)
	i := m.find(service, call.Resource)
	switch {
	case call.Kind == port.CallRun:
		m.world.tell(m.name, "runs %s %s", service, call.Resource.ID)
		m.world.checkStart(m, &resource{service: service, spec: call.Resource}, cluster.Token(call.Grant.FencingToken))
	case call.Kind == port.CallStart && i < 0:
		m.world.tell(m.name, "+ %s %s %s", service, call.Resource.Key(), call.Resource.String("name"))
		started := &resource{service: service, spec: call.Resource}
		m.world.checkStart(m, started, cluster.Token(call.Grant.FencingToken))
		m.reserve(started, call)
		m.noteStart(started)
		if m.running = append(m.running, started); m.guard.cutting {
			m.guard.enforce()
		}
	case call.Kind == port.CallStop && i >= 0:
		m.world.tell(m.name, "- %s %s %s", service, call.Resource.Key(), call.Resource.String("name"))
		m.noteEnd(m.running[i], "stops")
		m.release(m.running[i], call)
		m.running = slices.Delete(m.running, i, i+1)
	case call.Kind == port.CallReload && i >= 0:
		m.reserve(m.running[i], call)
	case i >= 0 && m.running[i].reserved:
		return m.checkReservation(m.running[i])
	case i >= 0:
		return sdk.Status{State: sdk.Up}
	}
	return sdk.Status{State: sdk.Down}
}

func (hostPort) Forget(spec.Path)   {}
func (hostPort) Load() cluster.Load { return cluster.Load{} }

func (p hostPort) UntilNext(spec.Path, string) (time.Duration, bool) { return 20 * p.lease, true }

func (p hostPort) NextRun(_ spec.Path, _ string, _ time.Time) port.Due {
	return port.Due{At: p.Wall().Add(2 * p.lease), Plain: true}
}

func (p hostPort) CheckFence(target string, _ spec.FenceDevice, done func(error)) {
	var err error
	switch victim := p.world.machine(target); {
	case !p.reachesDevice(victim):
		err = fmt.Errorf("the device of %s does not answer", target)
	case victim.miswired, p.world.setup.paired && !victim.on():
		err = port.ErrTargetOff
	}
	p.soon(func() { done(err) })
}

// reachesDevice has the devices of a pair behind the same links as a Consul elsewhere would be.
func (p hostPort) reachesDevice(victim *machine) bool {
	return !victim.deviceDead && (!p.world.setup.paired || p.world.cut[p.number][p.world.consulEnd()] == 0)
}

// Fence works even if its agent is frozen or evicted meanwhile, as a real device would.
func (p hostPort) Fence(target string, _ [][]spec.FenceDevice, done func(string, error)) {
	w, victim := p.world, p.world.machine(target)
	w.checkFence(p.machine, victim)
	longest := p.lease
	if w.setup.paired && !w.troubled {
		longest = min(longest, 2*time.Second)
	}
	w.after(w.between(10*time.Millisecond, longest), func() {
		if p.dead {
			return
		}
		if w.troubled && w.chance(0.2) || !p.reachesDevice(victim) {
			p.soon(func() { done("", fmt.Errorf("the device of %s does not answer", target)) })
			return
		}
		if !victim.miswired {
			if victim.powerOff("fenced by " + p.name); w.chance(0.5) || !w.troubled {
				victim.reboot("")
			}
		}
		w.after(w.between(time.Millisecond, longest), func() { p.deliver(func() { done("fence#sim", nil) }) })
	})
}

package runner

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

var stages = map[string]sdk.Stage{
	"ip": sdk.StageAddress, "fs": sdk.StageFS, "container": sdk.StageContainer,
	"app": sdk.StageApp, "task": sdk.StageJob, "sync": sdk.StageJob,
}

// instanceOf has a step for each word. Ids joined by "+" share one.
func instanceOf(steps string) *spec.Instance {
	in := &spec.Instance{
		Rollback: true, Proof: spec.ProofLease, MonitorActions: []spec.MonitorAction{spec.MonitorSwitch}, FailureWindow: time.Hour,
		Timeouts: spec.Timeouts{Start: time.Minute, Stop: time.Minute, Status: time.Minute, WaitSyncs: time.Minute},
	}
	for step, ids := range strings.Fields(steps) {
		for id := range strings.SplitSeq(ids, "+") {
			r := sdk.Resource{ID: id, Keywords: map[string]string{}}
			in.Resources = append(in.Resources, spec.Resource{
				Resource: r, Stage: stages[r.Group()], Step: step, Monitor: true, Contained: true,
				RestartWindow: time.Minute, Provision: true, Unprovision: true,
			})
		}
	}
	return in
}

// bench is a runner on a pretend machine. Calls are named as in "start app#1".
type bench struct {
	*Runner
	now  boottime.Time
	want Want
	// wallStep is how far the wall clock has been set.
	wallStep time.Duration

	up            map[string]bool
	fails, hangs  map[string]bool
	breakage      error
	watchers      map[string]func(boottime.Time, port.Result)
	queue, paused []func()
	calls         []string
	events        []cluster.Event
	// note is what each check says, given what the last start was told, and warnings what each call adds.
	note, given string
	warnings    []string
	// says replaces what a resource's check would say.
	says map[string]sdk.Status
	// copy is the machine's, of every resource that keeps one.
	copy sdk.Copy
	// due is what the schedule says after a run that began at last.
	due func(last time.Time) port.Due
}

func newBench(in *spec.Instance) *bench {
	b := &bench{
		now: boottime.Time(time.Hour), want: Want{Mode: Active, Grant: &sdk.Grant{}, Leads: true},
		up: map[string]bool{}, fails: map[string]bool{}, hangs: map[string]bool{}, watchers: map[string]func(boottime.Time, port.Result){},
	}
	b.Runner = New(b, "boot")
	b.Configure(in)
	return b
}

func started(in *spec.Instance) *bench {
	b := newBench(in)
	b.pass(0)
	return b
}

// pass lets time go by, and returns the calls that changed anything.
func (b *bench) pass(d time.Duration) string {
	for end := b.now.Add(d); ; {
		wake := b.Advance(b.now, b.want)
		switch {
		case len(b.queue) > 0:
			next := b.queue[0]
			b.queue = b.queue[1:]
			next()
		case wake <= end:
			b.now = max(b.now, wake)
		default:
			calls := strings.Join(b.calls, ", ")
			b.now, b.calls = end, nil
			return calls
		}
	}
}

func (b *bench) crash(id string) {
	b.up[id] = false
	b.watchers[id](b.now, port.Result{Ongoing: true})
}

// release lets the calls that hang come to their end.
func (b *bench) release() {
	clear(b.hangs)
	b.queue, b.paused = slices.Concat(b.queue, b.paused), nil
}

func (b *bench) report() (report cluster.Instance) {
	b.Report(&report)
	return report
}

func (b *bench) Call(call port.Call, done func(boottime.Time, port.Result)) func() {
	if call.Resource == nil {
		call.Resource = &spec.Resource{}
	}
	id := call.Resource.ID
	name := strings.TrimSpace(string(call.Kind) + " " + id)
	if call.Kind == port.CallWatch || call.Kind == port.CallAwaitMounts {
		b.watchers[id] = done
		return func() {}
	}
	if call.Kind != port.CallStatus && call.Kind != port.CallReadCopy {
		b.calls = append(b.calls, strings.TrimSpace(name+" "+call.Resource.String("v")))
	}
	over := false
	end := func(err error) func() {
		return func() {
			if !over {
				over = true
				done(b.now, b.outcome(call, err))
			}
		}
	}
	if b.hangs[name] {
		b.paused = append(b.paused, end(nil))
	} else {
		b.queue = append(b.queue, end(nil))
	}
	return func() { b.queue = append(b.queue, end(context.Canceled)) }
}

func (b *bench) outcome(call port.Call, err error) port.Result {
	id := call.Resource.ID
	if b.fails[string(call.Kind)+" "+id] {
		err = cmp.Or(err, b.breakage, errors.New("it broke"))
	}
	if err == nil && (call.Kind == port.CallStart || call.Kind == port.CallStop) {
		b.up[id] = call.Kind == port.CallStart
	}
	switch {
	case err != nil:
	case call.Kind == port.CallStart:
		b.given = call.Grant.Note
	case call.Kind == port.CallPromote:
		b.copy.Ahead.Token = call.Grant.FencingToken
	case call.Kind == port.CallRun:
		if b.copy.Version = (sdk.Version{Token: call.Grant.FencingToken, Position: b.copy.Version.Position + 1}); call.Grant.Last != "" {
			b.copy.Ahead = sdk.Version{}
		}
	}
	status := sdk.Status{State: map[bool]sdk.State{true: sdk.Up, false: sdk.Down}[b.up[id]], Note: b.note}
	if said, replaced := b.says[id]; replaced {
		status = said
	}
	return port.Result{Err: err, Copy: b.copy, Status: status, Warnings: b.warnings}
}

func (b *bench) Event(event cluster.Event)                 { b.events = append(b.events, event) }
func (b *bench) UntilNext(string) (time.Duration, bool)    { return time.Hour, true }
func (b *bench) NextRun(_ string, last time.Time) port.Due { return b.due(last) }
func (b *bench) Wall() time.Time                           { return time.Unix(1e9, int64(b.now)).Add(b.wallStep).UTC() }

// Package probing runs the node's probes, and turns their runs into the results that placement reads.
//
// Invariant: a fault that all nodes share moves nothing, though they notice it one after another. No clocks are
// compared for that. A service leaves node A for node B only after three runs, each begun once the one before was seen in Consul:
// one that failed on A, one that passed on B, and another that failed on A. So B was well in the middle of A's fault.
package probing

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/follower"
	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/engine/membership"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/engine/writer"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

const (
	// A probe that falls again within flapWindow of its rise is held down: for firstHoldDown, and holdDownFactor times longer each time.
	flapWindow     = time.Hour
	firstHoldDown  = 10 * time.Second
	holdDownFactor = 3
	// reasonInterval keeps a reason that differs with each run, as one with a number may, from being written each time.
	reasonInterval = time.Minute
)

// Prober holds the node's probes.
type Prober struct {
	*loop.Loop
	follower *follower.Follower
	writer   *writer.Writer
	member   *membership.Member

	// settings and plan are those of the view when it was last looked at. A change of the view replaces the plan.
	settings *spec.Settings
	plan     *placement.Decisions
	// probes are sorted by name.
	probes []*probe
}

type probe struct {
	*Prober
	spec   spec.Probe
	result cluster.ProbeResult
	// run is nil between runs.
	run    *run
	nextAt boottime.Time
	// passes and failures count the latest runs in a row. One of them is 0.
	passes, failures int
	// passingSince is when the first of those passes began.
	passingSince boottime.Time
	// reasonAt is when the reason may change again, and roseAt when it last went from failing to passing.
	reasonAt, roseAt boottime.Time
	// nextHoldDown is that of the next failure that makes services leave, and counted is set once the present one has.
	nextHoldDown time.Duration
	counted      bool

	// others are the live nodes whose state is the opposite of this node's.
	others map[string]*other
}

type run struct {
	began  boottime.Time
	cancel func()
}

// New returns a prober that begins once the node is a member.
func New(l *loop.Loop, f *follower.Follower, w *writer.Writer, m *membership.Member) *Prober {
	return &Prober{Loop: l, follower: f, writer: w, member: m}
}

func (pr *Prober) view() *view.View { return pr.follower.View() }

// Run follows the view, and starts the runs that are due.
func (pr *Prober) Run() {
	v := pr.view()
	if pr.settings == nil && (!pr.member.Informed() || pr.member.Epoch() == 0) {
		return
	}
	if v.Settings() != pr.settings {
		pr.configure(v.Settings())
	}
	changed := v.Plan() != pr.plan
	pr.plan = v.Plan()
	for _, p := range pr.probes {
		if changed {
			p.watchOthers()
		}
		if p.run == nil && pr.Due(min(p.nextAt, p.comparisonAt())) {
			p.start()
		}
	}
}

// Results are for the node's report.
func (pr *Prober) Results() (results []cluster.ProbeResult) {
	if pr.settings == nil {
		return pr.view().NodeReport(pr.Config.Name).Probes
	}
	for _, p := range pr.probes {
		result := p.result
		result.Epoch = pr.member.Epoch()
		result.PassedAfter, result.FailedAfter = p.comparisons()
		results = append(results, result)
	}
	return results
}

func (pr *Prober) configure(settings *spec.Settings) {
	old := map[string]*probe{}
	for _, p := range pr.probes {
		old[p.spec.Name] = p
	}
	restarted := pr.settings == nil && !pr.Config.FreshBoot
	pr.settings, pr.plan, pr.probes = settings, nil, nil
	for _, wanted := range settings.Nodes[pr.Config.Name].Probes {
		p := old[wanted.Name]
		switch {
		case p == nil:
			p = &probe{Prober: pr, spec: wanted, result: pr.recall(wanted.Name, restarted)}
		case reflect.DeepEqual(p.spec, wanted):
			delete(old, wanted.Name)
		default:
			// Its state stands until the new runs overturn it, or an edit would count as a first run.
			p = &probe{Prober: pr, spec: wanted, result: p.result}
		}
		if p.others == nil {
			p.others, p.result.HoldDown = map[string]*other{}, 0
		}
		pr.probes = append(pr.probes, p)
	}
	for _, name := range slices.Sorted(maps.Keys(old)) {
		if p := old[name]; p.run != nil {
			p.run.cancel()
			p.run = nil
		}
	}
	pr.writer.Review()
}

// recall goes on from what an earlier run of the agent reported, so that a restart is no change.
func (pr *Prober) recall(name string, restarted bool) cluster.ProbeResult {
	earlier := pr.view().NodeReport(pr.Config.Name).Probe(name)
	result := cluster.ProbeResult{Name: name, State: cluster.ProbePending, Failure: earlier.Failure}
	if restarted && earlier.Epoch == pr.member.Epoch() {
		result.State, result.Reason = earlier.State, earlier.Reason
	}
	return result
}

func (p *probe) start() {
	r := &run{began: p.Now()}
	p.run, p.nextAt = r, p.Now().Add(p.spec.Interval)
	r.cancel = p.Ports.Host.Probe(p.spec, func(err error) {
		p.Handle(func() {
			if p.run == r {
				p.run = nil
				p.note(r.began, err)
			}
		})
	})
}

// note takes the outcome of a run. The first decides alone, so that no start waits for several.
func (p *probe) note(began boottime.Time, err error) {
	before := p.result
	if err == nil {
		p.notePass(began)
	} else {
		p.noteFailure(cluster.Shorten(err.Error()))
	}
	if p.result.State != before.State {
		clear(p.others)
		p.watchOthers()
	}
	if p.compare(began) || !reflect.DeepEqual(before, p.result) {
		p.writer.Review()
	}
}

func (p *probe) notePass(began boottime.Time) {
	if p.passes, p.failures = p.passes+1, 0; p.passes == 1 {
		p.passingSince = began
	}
	switch result := &p.result; {
	case result.State == cluster.ProbePending:
		result.State = cluster.ProbePassing
	case result.State == cluster.ProbeFailing && p.passes >= p.spec.Rise && began.Sub(p.passingSince) >= time.Duration(result.HoldDown):
		result.State, result.Reason, result.HoldDown = cluster.ProbePassing, "", 0
		p.counted, p.roseAt = false, p.Now()
		p.tell("passes again")
	}
}

func (p *probe) noteFailure(reason string) {
	result := &p.result
	if p.passes, p.failures = 0, p.failures+1; p.failures == p.spec.Fall {
		result.Failure++ // what the others have found since an earlier one says nothing of this
	}
	switch {
	case result.State == cluster.ProbeFailing:
		if reason != result.Reason && p.Now() >= p.reasonAt {
			result.Reason, p.reasonAt = reason, p.Now().Add(reasonInterval)
		}
	case result.State == cluster.ProbePending || p.failures >= p.spec.Fall:
		if p.Now().Sub(p.roseAt) >= flapWindow {
			p.nextHoldDown = 0
		}
		result.State, result.Reason, p.reasonAt = cluster.ProbeFailing, reason, p.Now().Add(reasonInterval)
		p.tell("fails: " + reason)
	}
}

// countFlap is called once services may leave. A fault that all nodes share moves nothing, and so does not count.
func (p *probe) countFlap() {
	if p.counted {
		return
	}
	holdDown := p.nextHoldDown
	p.counted, p.nextHoldDown = true, min(max(firstHoldDown, holdDownFactor*holdDown), flapWindow)
	if p.result.HoldDown = cluster.Duration(holdDown); holdDown > 0 {
		p.tell("flaps, so it has to pass for " + holdDown.String() + " before services return")
	}
}

func (p *probe) tell(news string) {
	p.writer.Event(cluster.Event{Kind: cluster.EventProbe, Message: "the probe " + p.spec.Name + " " + news})
}

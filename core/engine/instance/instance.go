package instance

import (
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/runner"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// stopRetry is the time between attempts of a node that cannot rejoin for a failed stop.
const stopRetry = 10 * time.Second

// instance joins one service's runner to the cluster: its slot, its intent, its
// record with the guard, and its report.
type instance struct {
	set    *Services
	path   spec.Path
	runner *runner.Runner
	wakeAt boottime.Time

	evaluation
	following
	recordKeeping
	durability durability

	// token is that of the slot under which the runner runs, or last ran.
	token cluster.Token
	// wroteSlot is the token of the last slot that has been seen under this run's session.
	wroteSlot cluster.Token
	// release is why that slot is being given up. Once it is set, nothing starts under it.
	release cluster.ReleaseCause
	// leftFor is the rule that the node broke, if that is why.
	leftFor placement.Rule
	// stayUntil puts off the next unasked move, after one that had to be called off.
	stayUntil boottime.Time
	// adopting is set if the slot was taken in order to adopt what was found here.
	adopting bool
	// admitted instances have their turn under max_parallel, and are to start.
	admitted bool
	// stuck is set from a failed stop until everything has stopped.
	stuck   bool
	retryAt boottime.Time

	// waitingSince is when a start here was first found waiting.
	waitingSince boottime.Time

	report *cluster.Instance
}

func (s *Services) instance(path spec.Path) *instance {
	in := &instance{set: s, path: path}
	in.runner = runner.New(in, s.Config.Boot)
	s.instances[path], s.dirty[path] = in, true
	return in
}

func (in *instance) touch() { in.set.dirty[in.path] = true }

func (in *instance) due(at boottime.Time) bool {
	if in.set.Now() < at {
		in.wakeAt = min(in.wakeAt, at)
	}
	return in.set.Now() >= at
}

// service is nil until the view can be trusted, and after a delete.
func (in *instance) service() *view.Service {
	if !in.set.state.current {
		return nil
	}
	return in.set.view().Service(in.path)
}

// slot is the one that the node knows itself to hold in this epoch, or nil.
func (in *instance) slot() *cluster.Slot {
	s, service := in.set, in.service()
	if service == nil || !s.state.informed {
		return nil
	}
	for _, slot := range service.Slots {
		if slot.Held() && slot.Owner == s.Config.Name && slot.Epoch == s.member.Epoch() {
			return slot
		}
	}
	return nil
}

func (in *instance) idle() bool { return in.runner.Phase() == cluster.Idle }

func (in *instance) advance() {
	s := in.set
	in.wakeAt = loop.Never
	service, slot := in.service(), in.slot()
	if service != nil {
		in.evaluate(service)
		in.carryOut(service)
	}
	in.reconcileOwnership(slot)
	in.reconcileDurability(slot)
	phase, changing := in.runner.Phase(), in.runner.Changing()
	want := in.want(service, slot)
	in.wakeAt = min(in.wakeAt, in.runner.Advance(s.Now(), want))
	_, gaveUp := in.runner.GaveUp()
	if in.runner.Phase() != phase || changing != in.runner.Changing() || gaveUp && slot != nil && in.release == "" && in.token == slot.Token {
		in.touch()
	}
	in.admitted = in.admitted && in.idle()
	if phase := in.runner.Phase(); in.admitted || phase == cluster.Starting || phase == cluster.Stopping {
		s.working[in.path] = true
	} else {
		delete(s.working, in.path)
	}
	in.reconcileFailedStop(slot)
	in.record(want)
	if service != nil {
		in.answer(service, slot, want)
	}
	in.compose(service)
}

// reconcileOwnership follows the slot: a new one, and the decision to give it up.
func (in *instance) reconcileOwnership(slot *cluster.Slot) {
	s := in.set
	switch {
	case !s.state.informed:
		return
	case slot == nil && in.idle():
		in.release = ""
		in.runner.ForgetVerdict()
		return
	case slot == nil:
		return
	case slot.Token != in.token && in.idle():
		in.token, in.release, in.freshBoot = slot.Token, "", false
		in.adopting = in.report != nil && in.report.Obstacle != "" && in.askedToAdopt()
		in.runner.ForgetVerdict()
		in.runner.ForgetNotes()
	}
	if slot.Token != in.token || in.release != "" {
		return
	}
	if verdict, gaveUp := in.runner.GaveUp(); gaveUp {
		in.release = cluster.ReleaseFailed
		// Nothing else would start it elsewhere, which is what the action asks for.
		policy := in.service().Policy
		if verdict.Action == spec.MonitorSwitch && !verdict.AtStart && policy != nil && policy.Orchestrate != spec.OrchestrateHA {
			in.release = cluster.ReleaseMoved
		}
		return
	}
	if in.unrecordable != "" && in.idle() && in.admitted && in.uncertain {
		in.release = cluster.ReleaseFailed
		in.Event(cluster.Event{Kind: cluster.EventWarning, Message: "it cannot run here for now: " + in.unrecordable})
		return
	}
	if decision := s.plan.Of(in.path); decision != nil && !s.state.inSafeMode && !s.state.paused {
		for _, stop := range decision.Stops {
			if stop.Slot == slot.Number && stop.Node == s.Config.Name && !in.staying(stop) && (in.idle() || in.takeTurn()) {
				in.release, in.leftFor = stop.Cause, stop.Rule
				in.Event(cluster.Event{Kind: cluster.EventPlace, Message: "stopping: " + stop.Reason})
			}
		}
	}
}

// takeTurn reports whether max_parallel lets the instance begin a start or a stop.
func (in *instance) takeTurn() bool {
	s := in.set
	if s.working[in.path] || len(s.working) < in.set.maxParallel() {
		return true
	}
	s.queued[in.path] = true
	return false
}

func (in *instance) want(service *view.Service, slot *cluster.Slot) runner.Want {
	s := in.set
	state := s.state
	want := runner.Want{
		Mode: runner.Passive, Hold: true, Frozen: true, Manual: in.manual, Except: in.except,
		Urgent: !s.member.Leased(), Busy: s.busy,
	}
	switch {
	case state.abandoning:
		want.Mode = runner.Off
	case !state.informed && !in.idle():
		want.Mode = runner.Active // it was adopted; only the end of the lease stops it for now
	case slot != nil && slot.Token == in.token && in.release == "":
		want.Mode = runner.Active
	case !state.current:
	case service == nil || state.drained || service.Intent.Deleting || service.Intent.StandbyStopped ||
		service.Policy != nil && !s.candidate(service):
		want.Mode = runner.Off
	}
	want.Cause = in.stopCause(want)
	// A node that is about to restart finishes the starts that it has begun.
	mayStart := service != nil && state.informed && !state.inSafeMode && !state.overpromised && s.member.Leased() && want.Mode != runner.Off &&
		(!state.paused || in.runner.Phase() == cluster.Starting)
	decision := s.plan.Of(in.path)
	in.admitted = mayStart && want.Mode == runner.Active && in.idle() && in.runner.Spec() != nil &&
		(decision == nil || !decision.Hold) && in.takeTurn()
	if service != nil && state.informed {
		in.wantOfCopies(&want, service, slot)
		in.wantOfReplicas(&want, service, slot)
		in.wantOfConditions(&want, service)
	}
	if service != nil && state.informed && !state.inSafeMode && s.member.Leased() {
		in.wantOfJobs(&want, service, slot)
	}
	if !mayStart {
		return want
	}
	want.Frozen = in.manual
	want.FailuresElsewhere = s.failuresElsewhere(service)
	if in.runner.Spec() == nil || in.runner.Changing() || !in.recordedAs(false) {
		return want
	}
	entitled := want.Mode == runner.Active && in.recordedAs(true) && covers(slot, in.runner.Holdings()) &&
		in.durableProof().Covers(in.runner.Holdings().Proof)
	want.Hold = !in.admitted || !entitled || !in.durable() || in.awaitedMember(service) != ""
	if in.idle() && (!want.Hold || !want.Frozen) || entitled && !in.idle() {
		want.Grant = in.grant(slot)
	}
	if slot != nil {
		want.Notes = slot.Notes
	}
	return want
}

// stopCause is what the stop triggers are told.
func (in *instance) stopCause(want runner.Want) port.StopCause {
	moved := in.release == cluster.ReleaseMoved
	switch {
	case want.Urgent || in.release == cluster.ReleaseFailed || moved && in.leftFor == placement.RuleCondition:
		return port.StopFault
	case moved && in.leftFor == placement.RuleProbe:
		return port.StopProbe
	case moved:
		return port.StopMove
	case want.Mode == runner.Active:
		return port.StopRestart
	}
	return port.StopAsked
}

// covers reports whether a slot records all that its owner may be holding.
func covers(slot *cluster.Slot, holdings runner.Holdings) bool {
	return slot.Proof.Covers(holdings.Proof) &&
		!slices.ContainsFunc(holdings.Claims, func(claim sdk.Claim) bool { return !slices.Contains(slot.Claims, claim) })
}

func (in *instance) grant(slot *cluster.Slot) *sdk.Grant {
	s := in.set
	// A long lease may be cut short while the call is on its way.
	grant := &sdk.Grant{LeaseDeadline: min(s.member.LeaseEnd(), s.Now().Add(s.Config.Lease)), Cluster: s.view().Live.Identity.ID}
	if slot != nil {
		grant.FencingToken, grant.Handover = uint64(slot.Token), slot.Handover
		grant.Adopt = in.adopting && in.runner.Phase() != cluster.Running
		request := in.request(in.service())
		grant.AcceptDataLoss = request != nil && request.AcceptDataLoss && request.To == s.Config.Name
	}
	return grant
}

// failuresElsewhere leaves out nodes that are gone, since they cannot expire theirs.
func (s *Services) failuresElsewhere(service *view.Service) int {
	count := 0
	for name, report := range service.Instances {
		if len(report.Failures) == 0 || name == s.Config.Name {
			continue
		}
		if s.follower.IsLive(name) {
			for _, failure := range report.Failures {
				if failure.Cleared >= service.Intent.ClearedFor(name).Cleared {
					count++
				}
			}
		}
	}
	return count
}

func (in *instance) reconcileFailedStop(slot *cluster.Slot) {
	s := in.set
	failed := in.runner.Phase() == cluster.StopFailed
	if failed && !in.stuck {
		in.retryAt = s.Now().Add(stopRetry)
	}
	in.stuck = failed && !in.runner.StopRefused() || in.stuck && !in.idle()
	if failed && !s.member.Leased() && in.due(in.retryAt) {
		in.retryAt = s.Now().Add(stopRetry)
		in.runner.Retry(s.Now())
		in.touch()
	}
	s.member.NoteFailedStop(in.path, in.stuck && slot != nil && in.runner.Spec().OnStopFailure != spec.StopFailureBlock)
}

// spent reports whether nothing is left of the instance, here or in Consul.
func (in *instance) spent() bool {
	return in.gone() && !in.evaluating && in.set.publishedReport(in.path) == nil
}

// Call implements [runner.Env].
func (in *instance) Call(call port.Call, done func(boottime.Time, port.Result)) func() {
	s := in.set
	call.Unfenced = call.Resource != nil && call.Resource.Storage() && s.anyUnfenced()
	if call.Resource != nil && call.Resource.Promotable() {
		call.Topology = in.runner.Topology(call.Resource.ID)
	}
	return s.Ports.Host.Call(in.path, in.runner.Spec(), call, func(result port.Result) {
		s.Handle(func() {
			done(s.Now(), result)
			in.touch()
		})
	})
}

// Event implements [runner.Env].
func (in *instance) Event(event cluster.Event) {
	event.Service = string(in.path)
	in.set.writer.Event(event)
}

// UntilNext implements [runner.Env].
func (in *instance) UntilNext(schedule string) (time.Duration, bool) {
	return in.set.Ports.Host.UntilNext(in.path, schedule)
}

// NextRun implements [runner.Env].
func (in *instance) NextRun(schedule string, last time.Time) port.Due {
	return in.set.Ports.Host.NextRun(in.path, schedule, last)
}

// Wall implements [runner.Env].
func (in *instance) Wall() time.Time { return in.set.Ports.Clock.Wall() }

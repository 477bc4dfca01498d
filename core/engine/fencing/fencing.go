// Package fencing gets the proofs that evicted nodes are harmless: from fence devices, from
// watchdogs that must have fired, and from addresses that no longer answer.
//
// Invariant: a proof is recorded only for the machine and epoch that it was got for, in a
// transaction that fails if the target has joined again meanwhile.
package fencing

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/follower"
	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/engine/membership"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/engine/writer"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// fenceRetry is how long a node leaves a target to the others after it has failed.
const fenceRetry = 5 * time.Second

// Fencer is this node's part in fencing the others.
type Fencer struct {
	*loop.Loop
	follower *follower.Follower
	writer   *writer.Writer
	member   *membership.Member

	pings map[string]*pinging
	// seen is when this node first saw each eviction record.
	seen    map[kv.Key]boottime.Time
	jobs    map[string]*fenceJob
	retryAt map[string]boottime.Time
	checks  map[deviceID]*deviceCheck
	// checked is the plan for which checks were last shared out.
	checked *placement.Decisions
	// readings are those that this run has taken.
	readings []cluster.FenceReading
	partner  *partnerWatch
}

// fenceJob is one attempt on one target, under the target's lock.
type fenceJob struct {
	// by is the operator who asked for it, if one did.
	by      string
	waiting []func(error)
	// need is the weakest proof that would serve: [spec.ProofFabric] or [spec.ProofDevice].
	need spec.Proof

	// lock is the index of the lock under which it began.
	lock         uint64
	began, ended boottime.Time
	how          string
	level        []spec.FenceDevice
	proof        spec.Proof
	err          error

	// silent is set once none of a live target's peers has heard from it for a lease.
	silent, inquiring bool
	inquireAt         boottime.Time
}

// New returns a fencer with nothing to do.
func New(l *loop.Loop, f *follower.Follower, w *writer.Writer, m *membership.Member) *Fencer {
	return &Fencer{
		Loop: l, follower: f, writer: w, member: m, partner: &partnerWatch{},
		pings: map[string]*pinging{}, seen: map[kv.Key]boottime.Time{},
		jobs: map[string]*fenceJob{}, retryAt: map[string]boottime.Time{}, checks: map[deviceID]*deviceCheck{},
	}
}

func (f *Fencer) view() *view.View { return f.follower.View() }

// Targets lists the members that this node is fencing, or about to.
func (f *Fencer) Targets() []string { return slices.Sorted(maps.Keys(f.jobs)) }

// Forget fails every attempt, as its lock has ended with this node's epoch.
func (f *Fencer) Forget(cause error) {
	for _, target := range f.Targets() {
		f.finish(target, cause)
	}
	f.partner.answer(cause)
	clear(f.seen)
}

func (f *Fencer) finish(target string, err error) {
	if job := f.jobs[target]; job != nil {
		delete(f.jobs, target)
		for _, done := range job.waiting {
			done(err)
		}
	}
}

func (f *Fencer) fenceLevels(target string) [][]spec.FenceDevice {
	return f.view().Settings().Nodes[target].FenceLevels
}

func (f *Fencer) holdsFenceLock(target string) bool {
	lock := f.follower.FenceLock(target)
	return lock != nil && lock.By == f.Config.Name && lock.ByEpoch == f.member.Epoch()
}

// Fence switches a node off for an operator, and records the proof.
func (f *Fencer) Fence(target, by string, done func(error)) {
	f.Handle(func() {
		need := cmp.Or(f.view().Settings().Nodes[target].FenceProof(), spec.ProofDevice)
		_, isPartner := f.livePartner(target)
		switch member, known := f.view().Live.Member(target); {
		case f.member.Trouble() != "" && !isPartner:
			done(errors.New(f.member.Trouble()))
		case target == f.Config.Name:
			done(errors.New("a node cannot fence itself: run this on another member"))
		case !known:
			done(fmt.Errorf("%s has never been a member", target))
		case len(f.fenceLevels(target)) == 0:
			done(fmt.Errorf("%s has no fence device in %s; if you know it to be off, run `holdfast node confirm-down %[1]s`",
				target, spec.ClusterFileName))
		case need == spec.ProofFabric && member.Live():
			done(fmt.Errorf("%s has only fabric devices, which would leave it running; run `holdfast node drain %[1]s`, or switch it off", target))
		case isPartner:
			w := f.watchOf(member)
			w.waiting = append(w.waiting, done)
			f.fencePartner(w, member, by)
		default:
			if f.jobs[target] == nil {
				f.jobs[target] = &fenceJob{}
			}
			job := f.jobs[target]
			if job.began == 0 {
				job.need = need
			}
			job.by, job.waiting = by, append(job.waiting, done)
			f.writer.Review()
		}
	})
}

// Run tests the devices that are due, and runs those for the targets whose locks this node has got.
func (f *Fencer) Run(plan *placement.Decisions) {
	if !f.member.Informed() {
		return
	}
	f.checkDevices(plan)
	if len(f.jobs) == 0 || !f.member.InTouch() || !f.member.Leased() {
		return
	}
	for _, target := range f.Targets() {
		job := f.jobs[target]
		if job.began != 0 || !f.holdsFenceLock(target) {
			continue
		}
		job.began, job.lock = f.Now(), f.view().Entry(kv.FenceLockKey(target)).Index
		f.writer.Event(cluster.Event{Kind: cluster.EventFence, Message: "fencing " + target, By: job.by})
		f.runDevices(target, job)
	}
}

// Propose takes the locks for the proofs that a plan waits for, and records the proofs that have been got.
// A target that is cleaning up by itself is given a service's grace to finish.
func (f *Fencer) Propose(b *writer.Batch, plan *placement.Decisions, grace func(spec.Path) time.Duration) {
	f.proposeLoss(b)
	seen := map[kv.Key]boottime.Time{}
	for _, eviction := range f.view().Evictions() {
		key := kv.EvictionKey(eviction.Node, eviction.Epoch)
		if seen[key] = f.seen[key]; seen[key] == 0 {
			seen[key] = f.Now()
		}
	}
	f.seen = seen
	needed := map[string]bool{}
	for _, decision := range plan.Pending {
		for _, unproved := range decision.Unproved {
			if !f.shouldFence(unproved, grace(decision.Service)) {
				continue
			}
			needed[unproved.Node] = true
			if f.jobs[unproved.Node] == nil {
				f.jobs[unproved.Node] = &fenceJob{need: spec.ProofDevice}
			}
			// What a fabric device can free goes first, so that a dead power switch does not hold it up.
			if job := f.jobs[unproved.Node]; job.by == "" && job.began == 0 && spec.ProofFabric.Covers(unproved.Need) {
				job.need = spec.ProofFabric
			}
		}
	}
	for _, target := range f.Targets() {
		f.proposeJobStep(b, target, needed[target])
	}
	for _, lock := range f.view().FenceLocks() {
		if f.jobs[lock.Target] == nil && f.holdsFenceLock(lock.Target) {
			b.Propose(&writer.Proposal{Subject: "fence " + lock.Target, Ops: f.view().Entry(kv.FenceLockKey(lock.Target)).Remove()})
		}
	}
	f.proposeWatchdogProofs(b)
}

// shouldFence is false for a node that has come back, or is about to.
func (f *Fencer) shouldFence(unproved placement.Unproved, grace time.Duration) bool {
	target := unproved.Node
	member, known := f.view().Live.Member(target)
	eviction := f.view().Eviction(target, unproved.Epoch)
	if !known || member.Live() || member.Epoch < unproved.Epoch || member.Machine != eviction.Machine ||
		len(f.levelsFor(target, unproved.Need)) == 0 || !f.member.Leased() || f.member.Leaving() || f.writer.Later(f.retryAt[target]) {
		return false
	}
	calledAt, returning := f.member.Returning(target)
	if !returning {
		return true
	}
	since := f.seen[kv.EvictionKey(target, unproved.Epoch)]
	if f.Now() >= min(calledAt.Add(f.Config.Lease), since.Add(grace)) {
		return true
	}
	f.writer.Later(f.Now().Add(f.Retry()))
	return false
}

func (f *Fencer) proposeJobStep(b *writer.Batch, target string, needed bool) {
	job, subject := f.jobs[target], "fence "+target
	member, _ := f.view().Live.Member(target)
	entry := f.view().Entry(kv.FenceLockKey(target))
	switch {
	case job.ended != 0 && entry.Index != job.lock:
		rejoined := errors.New("it has rejoined meanwhile")
		if ops := f.operation(target, job, rejoined); ops != nil {
			b.Propose(&writer.Proposal{Subject: subject, Ops: ops, Landed: func() { f.finish(target, rejoined) }})
		} else {
			f.finish(target, rejoined)
		}
	case job.ended != 0:
		if p := f.fenceOutcome(member, job); p != nil {
			p.Subject, p.Ops = subject, slices.Concat(p.Ops, entry.Remove(), f.operation(target, job, job.err))
			b.Propose(p)
		}
	case job.began != 0:
	case job.by == "" && !needed:
		delete(f.jobs, target)
	case f.follower.FenceLock(target) == nil:
		ops := []kv.Op{entry.Replace(&cluster.FenceLock{Target: target, By: f.Config.Name, ByEpoch: f.member.Epoch()})}
		if job.by == "" {
			ops = append(ops, member.Entry.Unchanged()) // it has not rejoined
		}
		b.Propose(&writer.Proposal{Subject: subject, Ops: ops})
	}
}

// operation keeps the outcome of a job that an operator has asked for.
func (f *Fencer) operation(target string, job *fenceJob, failure error) []kv.Op {
	if job.by == "" {
		return nil
	}
	return command.NodeFence.Ended(f.view(), target, job.by, f.Ports.Clock.Wall().UTC().Add(job.began.Sub(f.Now())), failure)
}

// fenceOutcome is nil while a live member that was switched off has yet to fall silent.
func (f *Fencer) fenceOutcome(member view.Member, job *fenceJob) *writer.Proposal {
	target := member.Node
	p := &writer.Proposal{}
	if job.err == nil && member.Live() {
		length := time.Duration(member.Terms.Lease)
		due, _ := f.member.VoteDue(target)
		switch limit := job.ended.Add(2 * length); {
		case due > limit, !job.silent && job.inquireAt > limit:
			job.err = errStillRunning(job.how)
			f.doubtLevel(target, job.level)
		case f.writer.Later(due):
			return nil
		case !job.silent:
			f.listenFor(member, job)
			return nil
		default:
			p = f.member.Evict(member, cluster.Eviction{Reason: "it was fenced", Proof: job.proof})
		}
	}
	if !member.Live() {
		p.Ops = append(p.Ops, member.Entry.Unchanged())
	}
	message := fmt.Sprintf("fenced %s: %s", target, job.how)
	if job.err != nil {
		message = fmt.Sprintf("fencing %s failed: %v", target, job.err)
	}
	p.Ops = append(p.Ops, membership.AmendEvictions(f.view(), target, func(eviction *cluster.Eviction) {
		switch {
		case eviction.Machine != member.Machine || eviction.Proof.Covers(job.proof):
		case job.err != nil:
			eviction.FenceError = cluster.Shorten(job.err.Error())
		default:
			eviction.Proof, eviction.FenceError = job.proof, ""
		}
	})...)
	took := cluster.Duration(job.ended.Sub(job.began))
	p.Events = append(p.Events, cluster.Event{Kind: cluster.EventFence, Message: message, Took: took, By: job.by})
	evicted := p.Landed
	p.Landed = func() {
		if evicted != nil {
			evicted()
		}
		if job.err != nil {
			f.retryAt[target] = f.Now().Add(fenceRetry)
		}
		f.finish(target, job.err)
	}
	return p
}

func errStillRunning(device string) error {
	return fmt.Errorf("%s reports it off, but it is still running: check which machine the device controls", device)
}

// listenFor asks a target's peers, who may be vouching for it without this node's knowledge.
func (f *Fencer) listenFor(target view.Member, job *fenceJob) {
	if job.inquiring || f.writer.Later(job.inquireAt) {
		return
	}
	peers := slices.DeleteFunc(f.follower.LivePeers(), func(peer *cluster.Member) bool {
		return !slices.Contains(target.Terms.Peers, peer.Peer())
	})
	asked := f.Now()
	job.inquiring = true
	f.member.Inquire(peers, target.Node, func(answers map[string]port.Liveness) {
		job.inquiring, job.inquireAt, job.silent = false, asked.Add(f.Retry()), true
		for _, liveness := range answers {
			job.silent = job.silent && !liveness.Leased
		}
		f.writer.Review()
		f.Again()
	})
}

package node

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// fenceRetry is how long a node leaves a target to the others after it has failed.
const fenceRetry = 5 * time.Second

// fencing gets the proofs that evicted nodes are harmless.
type fencing struct {
	heard map[string]call
	pings map[string]*pinging
	// seen is when this node first saw each departure.
	seen    map[kv.Key]boottime.Time
	jobs    map[string]*fenceJob
	retryAt map[string]boottime.Time
	checks  map[deviceID]*deviceCheck
	// checked is the snapshot for which checks were last shared out.
	checked *placement.Snapshot
	// readings are those that this run has taken.
	readings []cluster.FenceReading
}

// call is a peer's latest request.
type call struct {
	at        boottime.Time
	returning bool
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

func (f *fencing) init() {
	f.heard, f.pings, f.seen = map[string]call{}, map[string]*pinging{}, map[kv.Key]boottime.Time{}
	f.jobs, f.retryAt, f.checks = map[string]*fenceJob{}, map[string]boottime.Time{}, map[deviceID]*deviceCheck{}
}

func (f *fencing) forget(cause error) {
	for _, target := range slices.Sorted(maps.Keys(f.jobs)) {
		f.finish(target, cause)
	}
	clear(f.seen)
}

func (f *fencing) finish(target string, err error) {
	if job := f.jobs[target]; job != nil {
		delete(f.jobs, target)
		for _, done := range job.waiting {
			done(err)
		}
	}
}

func (n *Node) fenceLevels(target string) [][]spec.FenceDevice {
	return n.view.Settings().Nodes[target].FenceLevels
}

// fenceLock returns the lock on a target, unless its holder's epoch has ended.
func (n *Node) fenceLock(target string) *cluster.FenceLock {
	lock, locked := n.view.Entry(kv.FenceLockKey(target)).Record.(*cluster.FenceLock)
	if !locked {
		return nil
	}
	if holder, known := n.view.Live.Member(lock.By); known && (holder.Epoch > lock.ByEpoch || holder.Epoch == lock.ByEpoch && !holder.Live()) {
		return nil
	}
	return lock
}

func (n *Node) holdsFenceLock(target string) bool {
	lock := n.fenceLock(target)
	return lock != nil && lock.By == n.config.Name && lock.ByEpoch == n.member.epoch
}

// Fence switches a node off for an operator, and records the proof.
func (n *Node) Fence(target, by string, done func(error)) {
	n.handle(func() {
		need := cmp.Or(n.view.Settings().Nodes[target].FenceProof(), spec.ProofDevice)
		switch member, known := n.view.Live.Member(target); {
		case n.trouble() != "":
			done(errors.New(n.trouble()))
		case target == n.config.Name:
			done(errors.New("a node cannot fence itself: run this on another member"))
		case !known:
			done(fmt.Errorf("%s has never been a member", target))
		case len(n.fenceLevels(target)) == 0:
			done(fmt.Errorf("%s has no fence device in %s; if you know it to be off, run `holdfast node confirm-down %[1]s`", target, spec.ClusterFileName))
		case need == spec.ProofFabric && member.Live():
			done(fmt.Errorf("%s has only fabric devices, which would leave it running; run `holdfast node drain %[1]s`, or switch it off", target))
		default:
			if n.fencing.jobs[target] == nil {
				n.fencing.jobs[target] = &fenceJob{}
			}
			job := n.fencing.jobs[target]
			if job.began == 0 {
				job.need = need
			}
			job.by, job.waiting, n.writer.stale = by, append(job.waiting, done), true
		}
	})
}

// fence runs the devices for the targets whose locks this node has got.
func (n *Node) fence() {
	if !n.informed() {
		return
	}
	n.checkDevices()
	if len(n.fencing.jobs) == 0 || !n.inTouch() || !n.guarding.leased {
		return
	}
	for _, target := range slices.Sorted(maps.Keys(n.fencing.jobs)) {
		job := n.fencing.jobs[target]
		if job.began != 0 || !n.holdsFenceLock(target) {
			continue
		}
		job.began, job.lock = n.now, n.view.Entry(kv.FenceLockKey(target)).Index
		n.event(cluster.Event{Kind: cluster.EventFence, Message: "fencing " + target, By: job.by})
		n.runDevices(target, job)
	}
}

func (n *Node) proposeFencing(b *batch) {
	f := &n.fencing
	seen := map[kv.Key]boottime.Time{}
	for _, departure := range n.view.Departures() {
		key := kv.DepartureKey(departure.Node, departure.Epoch)
		if seen[key] = f.seen[key]; seen[key] == 0 {
			seen[key] = n.now
		}
	}
	f.seen = seen
	needed := map[string]bool{}
	for _, decision := range n.plan.Decisions {
		for _, unproved := range decision.Unproved {
			if !n.shouldFence(decision.Service, unproved) {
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
	for _, target := range slices.Sorted(maps.Keys(f.jobs)) {
		n.proposeJobStep(b, target, needed[target])
	}
	for _, lock := range n.view.FenceLocks() {
		if f.jobs[lock.Target] == nil && n.holdsFenceLock(lock.Target) {
			n.propose(b, &proposal{subject: "fence " + lock.Target, ops: n.view.Entry(kv.FenceLockKey(lock.Target)).Remove()})
		}
	}
	n.proposeWatchdogProofs(b)
}

// shouldFence is false for a node that has come back, or is about to.
func (n *Node) shouldFence(path spec.Path, unproved placement.Unproved) bool {
	target := unproved.Node
	member, known := n.view.Live.Member(target)
	departure := n.view.Departure(target, unproved.Epoch)
	if !known || member.Live() || member.Epoch < unproved.Epoch || member.Machine != departure.Machine ||
		len(n.levelsFor(target, unproved.Need)) == 0 || !n.guarding.leased || n.parting.leaving || n.later(n.fencing.retryAt[target]) {
		return false
	}
	call := n.fencing.heard[target]
	if !call.returning {
		return true
	}
	grace := lease.Patience
	if in := n.services.instances[path]; in != nil && in.runner.Spec() != nil {
		grace = in.runner.Spec().Timeouts.Stop
	}
	since := n.fencing.seen[kv.DepartureKey(target, unproved.Epoch)]
	if n.now >= min(call.at.Add(n.config.Lease), since.Add(grace)) {
		return true
	}
	n.later(n.now.Add(n.retry()))
	return false
}

func (n *Node) proposeJobStep(b *batch, target string, needed bool) {
	job, subject := n.fencing.jobs[target], "fence "+target
	member, _ := n.view.Live.Member(target)
	entry := n.view.Entry(kv.FenceLockKey(target))
	switch {
	case job.ended != 0 && entry.Index != job.lock:
		n.fencing.finish(target, errors.New("it has rejoined meanwhile"))
	case job.ended != 0:
		if p := n.fenceOutcome(member, job); p != nil {
			p.subject, p.ops = subject, append(p.ops, entry.Remove()...)
			n.propose(b, p)
		}
	case job.began != 0:
	case job.by == "" && !needed:
		delete(n.fencing.jobs, target)
	case n.fenceLock(target) == nil:
		ops := []kv.Op{entry.Replace(&cluster.FenceLock{Target: target, By: n.config.Name, ByEpoch: n.member.epoch})}
		if job.by == "" {
			ops = append(ops, member.Entry.Unchanged()) // it has not rejoined
		}
		n.propose(b, &proposal{subject: subject, ops: ops})
	}
}

// fenceOutcome is nil while a live member that was switched off has yet to fall silent.
func (n *Node) fenceOutcome(member view.Member, job *fenceJob) *proposal {
	target := member.Node
	p := &proposal{}
	if job.err == nil && member.Live() {
		length := time.Duration(member.Terms.Lease)
		due, _ := n.member.voter.Due(target)
		switch limit := job.ended.Add(2 * length); {
		case due > limit, !job.silent && job.inquireAt > limit:
			job.err = fmt.Errorf("%s reports it off, but it is still running: check which machine the device controls", job.how)
			n.doubtLevel(target, job.level)
		case n.later(due):
			return nil
		case !job.silent:
			n.listenFor(member, job)
			return nil
		default:
			p = n.eviction(member, "it was fenced", job.proof)
		}
	}
	if !member.Live() {
		p.ops = append(p.ops, member.Entry.Unchanged())
	}
	message := fmt.Sprintf("fenced %s: %s", target, job.how)
	if job.err != nil {
		message = fmt.Sprintf("fencing %s failed: %v", target, job.err)
	}
	p.ops = append(p.ops, amendDepartures(n.view, target, func(departure *cluster.Departure) {
		switch {
		case departure.Machine != member.Machine || departure.Proof.Covers(job.proof):
		case job.err != nil:
			departure.FenceError = cluster.Shorten(job.err.Error())
		default:
			departure.Proof, departure.FenceError = job.proof, ""
		}
	})...)
	p.events = append(p.events, cluster.Event{Kind: cluster.EventFence, Message: message, Took: cluster.Duration(job.ended.Sub(job.began)), By: job.by})
	evicted := p.landed
	p.landed = func() {
		if evicted != nil {
			evicted()
		}
		if job.err != nil {
			n.fencing.retryAt[target] = n.now.Add(fenceRetry)
		}
		n.fencing.finish(target, job.err)
	}
	return p
}

// listenFor asks a target's peers, who may be vouching for it without this node's knowledge.
func (n *Node) listenFor(target view.Member, job *fenceJob) {
	if job.inquiring || n.later(job.inquireAt) {
		return
	}
	peers := slices.DeleteFunc(n.livePeers(), func(peer *cluster.Member) bool { return !slices.Contains(target.Terms.Peers, peer.Peer()) })
	asked := n.now
	job.inquiring = true
	n.inquire(peers, target.Node, func(answers map[string]port.Hearsay) {
		job.inquiring, job.inquireAt, job.silent = false, asked.Add(n.retry()), true
		for _, hearsay := range answers {
			job.silent = job.silent && !hearsay.Leased
		}
		n.writer.stale, n.again = true, true
	})
}

// amendDepartures writes those of a node's departures that amend changes.
func amendDepartures(v *view.View, node string, amend func(*cluster.Departure)) []kv.Op {
	var ops []kv.Op
	for _, departure := range v.Departures() {
		if amended := *departure; departure.Node == node && len(ops) < MaxOps/2 {
			if amend(&amended); amended != *departure {
				ops = append(ops, v.Entry(kv.DepartureKey(node, departure.Epoch)).Replace(&amended))
			}
		}
	}
	return ops
}

// proposeWatchdogProofs records the watchdogs that must have fired, unless their
// nodes stopped everything. A node that has rejoined may be feeding its own again.
func (n *Node) proposeWatchdogProofs(b *batch) {
	for _, departure := range n.view.Departures() {
		member, known := n.view.Live.Member(departure.Node)
		timeout, key := time.Duration(departure.Watchdog), kv.DepartureKey(departure.Node, departure.Epoch)
		if timeout == 0 || departure.Proof == "" || departure.Proof.Covers(spec.ProofWatchdog) || !known || member.Epoch != departure.Epoch || member.Live() ||
			n.later(n.fencing.seen[key].Add(timeout+lease.Margin(timeout))) || !n.myTurn(b, string(key)) {
			continue
		}
		proved := *departure
		proved.Proof = spec.ProofWatchdog
		n.propose(b, &proposal{
			subject: string(key), ops: []kv.Op{member.Entry.Unchanged(), n.view.Entry(key).Replace(&proved)},
			events: []cluster.Event{{Kind: cluster.EventFence, Message: fmt.Sprintf("the watchdog of %s has had its %s", departure.Node, timeout)}},
		})
	}
}

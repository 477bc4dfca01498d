package node

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// ErrStopFailed ends a node that was to leave but could not stop everything.
var ErrStopFailed = errors.New("this node cannot leave cleanly, as a stop has failed")

// parting holds the three ways out: leaving, a planned restart, and being fenced
// for a failed stop.
type parting struct {
	leaving bool
	// abandoning nodes stop their services without Consul, and so without a handover.
	abandoning bool
	touchAt    boottime.Time

	// paused is told when the agent may exit for a planned restart.
	paused    func(error)
	pauseEnds boottime.Time

	// doomed are the services whose failed stops call for this node's fencing.
	doomed map[spec.Path]bool
	// silent nodes renew nothing, so as to be evicted.
	silent bool
}

// Leave hands the node's services over and ends its epoch. [Observer.Ended] follows.
func (n *Node) Leave() {
	n.handle(func() {
		if p := &n.parting; !p.leaving {
			p.leaving, p.touchAt = true, n.now
			n.resumeFromPause(errEnded)
			n.event(cluster.Event{Kind: cluster.EventMember, Message: "leaving the cluster"})
		}
	})
}

// Pause prepares a planned restart. Once done gets nil the node has ended, with
// a lease long enough for the next run to adopt its services.
func (n *Node) Pause(done func(error)) {
	n.handle(func() {
		switch p := &n.parting; {
		case p.leaving || p.paused != nil:
			done(errEnded)
		case n.trouble() != "" && n.services.armed():
			done(fmt.Errorf("a restart now would interrupt services: %s", n.trouble()))
		default:
			p.paused, p.pauseEnds = done, n.now.Add(commandPatience)
		}
	})
}

func (n *Node) resumeFromPause(err error) {
	if done := n.parting.paused; done != nil {
		n.parting.paused, n.again = nil, true
		done(err)
	}
}

func (n *Node) part() {
	p := &n.parting
	if p.paused != nil {
		n.tendPause()
	}
	if len(p.doomed) > 0 || p.silent {
		n.tendDoom()
	}
	if p.leaving {
		n.tendLeaving()
	}
}

func (n *Node) tendPause() {
	busy := n.services.any(func(in *instance) bool {
		return in.runner.Acting() || in.recording != nil || in.uncertain
	})
	holder := n.member.holder
	leased := holder != nil && time.Duration(holder.Terms().Lease) >= lease.Restart && n.guarding.end().Sub(n.now) > lease.Restart*3/4
	switch {
	case !busy && (leased && n.writer.idle() || n.trouble() != "" && !n.services.armed()):
		n.ended = true
		n.failCommands(errEnded)
		n.resumeFromPause(nil)
	case !n.due(n.parting.pauseEnds):
	case busy:
		n.resumeFromPause(errors.New("a start or a stop is still under way; try again when it has ended"))
	default:
		n.resumeFromPause(errors.New("the long lease could not be published: " + n.troubleOr("Consul does not confirm it")))
	}
}

// doom notes whether a service's failed stop asks for this node to be fenced.
func (n *Node) doom(path spec.Path, asked bool) {
	p := &n.parting
	possible := n.guarding.watchdog > 0 || n.view.Settings().Nodes[n.config.Name].FenceProof() == spec.ProofDevice && len(n.livePeers()) > 0
	switch doomed := asked && possible; {
	case doomed == p.doomed[path]:
	case doomed:
		if p.doomed == nil {
			p.doomed = map[spec.Path]bool{}
		}
		p.doomed[path], n.again = true, true
		n.event(cluster.Event{Kind: cluster.EventFence, Service: string(path), Message: "its stop has failed: handing the other services over, for this node to be fenced"})
	default:
		delete(p.doomed, path)
		n.again = true
	}
}

// tendDoom goes silent once the rest has moved, and the slots ask for a strong proof.
func (n *Node) tendDoom() {
	p := &n.parting
	if p.silent {
		if p.silent = n.services.stuck(); !p.silent {
			n.again = true
		}
		return
	}
	unready := n.services.any(func(in *instance) bool {
		if in.stuck {
			return in.slotChange() != nil
		}
		return in.slot() != nil || !in.idle()
	})
	if !unready && n.writer.idle() {
		p.silent, n.again = true, true
	}
}

func (n *Node) tendLeaving() {
	p := &n.parting
	if n.informed() && n.inTouch() {
		p.touchAt = n.now
	}
	if !p.abandoning && (n.member.epoch == 0 || n.halted() || n.due(p.touchAt.Add(max(n.config.Lease, 5*time.Second)))) {
		p.abandoning, n.again = true, true
		return
	}
	var stuck []spec.Path
	for _, path := range slices.Sorted(maps.Keys(n.services.instances)) {
		switch in := n.services.instances[path]; {
		case in.runner.Phase() == cluster.StopFailed && (p.abandoning || in.slotChange() == nil):
			stuck = append(stuck, path)
		case !in.runner.Empty() || in.recorded.exists || in.recording != nil || !p.abandoning && in.slot() != nil:
			return
		}
	}
	switch {
	case len(stuck) > 0 && (p.abandoning || n.writer.idle()):
		n.end(fmt.Errorf("%w: %s", ErrStopFailed, stuck))
	case p.abandoning:
		n.end(nil)
	default:
		n.writer.stale = n.writer.stale || n.writer.current == nil && len(stuck) == 0
	}
}

// proposeLeaving ends the epoch once the node holds nothing and has said all.
func (n *Node) proposeLeaving(b *batch) {
	if !n.parting.leaving || len(b.proposals) > 0 || len(n.writer.events) > eventsPerBatch || n.services.any(func(in *instance) bool {
		return in.slot() != nil || !in.runner.Empty() || in.recorded.exists || in.recording != nil
	}) {
		return
	}
	left := *n.member.record()
	left.State = cluster.Left
	n.propose(b, &proposal{
		subject: "leave",
		ops:     append(noticeOps(&left), kv.Op{Verb: kv.VerbUnlock, Key: n.member.entry.Key, Record: &left, Session: n.member.session}),
		events:  []cluster.Event{{Kind: cluster.EventMember, Message: "left the cluster"}},
		landed:  n.left,
	})
}

func (n *Node) left() {
	if !n.ended {
		n.ports.Consul.DestroySession(n.member.session)
		n.end(nil)
	}
}

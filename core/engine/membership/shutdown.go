package membership

import (
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/engine/writer"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// ErrStopFailed ends a node that was to leave but could not stop everything.
var ErrStopFailed = errors.New("this node cannot leave cleanly, as a stop has failed")

// shutdown holds the three ways out: leaving, a planned restart, and being fenced
// for a failed stop.
type shutdown struct {
	leaving bool
	// abandoning nodes stop their services without Consul, and so without a handover.
	abandoning bool
	touchAt    boottime.Time

	pause pause

	// failedStops are the services whose failed stops call for this node's fencing.
	failedStops map[spec.Path]bool
	// silent nodes renew nothing, so as to be evicted.
	silent bool
}

// Leaving reports whether the node is handing its services over in order to leave.
func (m *Member) Leaving() bool { return m.shutdown.leaving }

// Abandoning reports whether it is to stop them without a handover, as Consul is out of reach.
func (m *Member) Abandoning() bool { return m.shutdown.abandoning }

// AwaitsFencing reports whether a failed stop calls for this node to be fenced.
func (m *Member) AwaitsFencing() bool { return len(m.shutdown.failedStops) > 0 }

// Leave hands the node's services over and ends its epoch. [port.Observer.Ended] follows.
func (m *Member) Leave() {
	m.Handle(func() {
		if p := &m.shutdown; !p.leaving {
			p.leaving, p.touchAt = true, m.Now()
			m.resumeFromPause(loop.ErrEnded)
			m.writer.Event(cluster.Event{Kind: cluster.EventMember, Message: "leaving the cluster"})
		}
	})
}

// ReconcileShutdown takes the next step on the way out, if the node is on one.
func (m *Member) ReconcileShutdown() {
	p := &m.shutdown
	if m.Pausing() {
		m.reconcilePause()
	}
	if len(p.failedStops) > 0 || p.silent {
		m.reconcileFailedStops()
	}
	if p.leaving {
		m.reconcileLeaving()
	}
}

// NoteFailedStop notes whether a service's failed stop asks for this node to be fenced.
func (m *Member) NoteFailedStop(path spec.Path, asked bool) {
	p := &m.shutdown
	hasDevice := m.view().Settings().Nodes[m.Config.Name].FenceProof() == spec.ProofDevice
	possible := m.guarding.watchdog > 0 || hasDevice && len(m.follower.LivePeers()) > 0
	switch failedStops := asked && possible; {
	case failedStops == p.failedStops[path]:
	case failedStops:
		if p.failedStops == nil {
			p.failedStops = map[spec.Path]bool{}
		}
		p.failedStops[path] = true
		m.Again()
		m.writer.Event(cluster.Event{
			Kind: cluster.EventFence, Service: string(path),
			Message: "its stop has failed: handing the other services over, for this node to be fenced",
		})
	default:
		delete(p.failedStops, path)
		m.Again()
	}
}

// reconcileFailedStops goes silent once the rest has moved, and the slots ask for a strong proof.
func (m *Member) reconcileFailedStops() {
	p := &m.shutdown
	if p.silent {
		if p.silent = m.services.Stuck(); !p.silent {
			m.Again()
		}
		return
	}
	if m.services.OnlyStuck() && m.writer.Idle() {
		p.silent = true
		m.Again()
	}
}

func (m *Member) reconcileLeaving() {
	p := &m.shutdown
	if m.Informed() && m.InTouch() {
		p.touchAt = m.Now()
	}
	if !p.abandoning && (m.epoch == 0 || m.follower.InSafeMode() || m.Due(p.touchAt.Add(max(m.Config.Lease, 5*time.Second)))) {
		p.abandoning = true
		m.Again()
		return
	}
	switch stopped, stuck := m.services.Stopped(p.abandoning); {
	case !stopped:
	case len(stuck) > 0 && (p.abandoning || m.writer.Idle()):
		m.End(fmt.Errorf("%w: %s", ErrStopFailed, stuck))
	case p.abandoning:
		m.End(nil)
	case !m.writer.Sending() && len(stuck) == 0:
		m.writer.Review()
	}
}

// ProposeLeaving ends the epoch once the node holds nothing and has said all.
func (m *Member) ProposeLeaving(b *writer.Batch) {
	if !m.shutdown.leaving || !b.Empty() || m.writer.Backlog() || !m.services.Empty() {
		return
	}
	if m.mayCallItselfReady() { // the partner goes on alone as soon as it sees this node gone
		return
	}
	left := *m.record()
	left.State = cluster.Left
	b.Propose(&writer.Proposal{
		Subject: "leave",
		Ops:     append(memberChangeOps(&left), kv.Op{Verb: kv.VerbUnlock, Key: m.entry.Key, Record: &left, Session: m.session}),
		Events:  []cluster.Event{{Kind: cluster.EventMember, Message: "left the cluster"}},
		Landed:  m.left,
	})
}

func (m *Member) left() {
	if !m.Ended() {
		m.Ports.Consul.DestroySession(m.session)
		m.End(nil)
	}
}

package membership

import (
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// ErrNameTaken ends a node whose name a live member bears.
var ErrNameTaken = errors.New("another machine is a live member under this node's name")

// joining is the way into an epoch. Joining only writes the member record; the
// node then finds it and resumes it, as it does after a restart.
type joining struct {
	// obstacle is what the node last said that it waits for.
	obstacle string
	// lastEpoch has ended, whatever a stale view says.
	lastEpoch cluster.Epoch
	busy      bool
	nextAt    boottime.Time
	// cleanAt is when the node last had nothing left to clean up.
	cleanAt boottime.Time

	// rival is the last seen heartbeat of another boot under this name.
	rival      view.Member
	rivalSeen  boottime.Time
	rivalBeats int
	// fencerIndex is the last heartbeat of the member that is fencing this node.
	fencerIndex uint64
	fencerSeen  boottime.Time
}

// Join takes the next step into an epoch, if the node is in none.
func (m *Member) Join() {
	if m.epoch != 0 || !m.follower.Current() || m.follower.InSafeMode() || m.shutdown.leaving {
		return
	}
	own, known := m.view().Live.Member(m.Config.Name)
	if known && own.Live() {
		m.noteReturn(own.Terms)
	}
	switch {
	case m.view().Live.Identity == nil && m.Config.Joined:
		m.wait("Consul lacks the cluster that this node has joined; if it was wiped, run `holdfast cluster recover` on a member")
	case m.view().Live.Identity == nil:
		m.tryJoin(own, nil)
	case !m.allowed():
		m.wait(fmt.Sprintf("this node is not on the allow list; on a member, run `holdfast node allow %s %s`", m.Config.Name, m.Config.Key))
	case known && own.Live() && own.Boot == m.Config.Boot && own.Machine == m.Config.Machine:
		if own.Epoch > m.joining.lastEpoch {
			m.resume(own)
		}
	default:
		m.guarding.inherited, m.recalled = 0, recalled{}
		switch {
		case !m.mayJoin(own, known):
		case m.quorumCheckObstacle() != "":
			m.wait(m.quorumCheckObstacle())
		case m.quorumChecks.open == nil && !m.follower.DoubtsConsul():
			m.tryJoin(own, m.follower.LivePeers())
		}
	}
}

func (m *Member) allowed() bool {
	entry, ok := m.view().Entry(kv.AllowedKey(m.Config.Name)).Record.(*cluster.Allowed)
	return ok && entry.Key == m.Config.Key
}

func (m *Member) wait(obstacle string) {
	if obstacle != m.joining.obstacle {
		m.joining.obstacle = obstacle
		m.Log.Warn("waiting to join: " + obstacle)
	}
}

// NoteAnswer keeps how a request to Consul ended, and logs an error that holds up joining.
func (m *Member) NoteAnswer(err error) {
	if m.follower.NoteAnswer(err); err != nil && m.epoch == 0 {
		m.wait("Consul does not answer: " + cluster.Shorten(err.Error()))
	}
}

func (m *Member) mayJoin(own view.Member, known bool) bool {
	// A new lease would feed the watchdog, which has yet to prove the old epoch harmless.
	if m.services.Armed() {
		m.wait("this node was evicted from the cluster, and rejoins once it has stopped what it ran")
		return false
	}
	if lock := m.follower.FenceLock(m.Config.Name); lock != nil && !m.abandoned(lock) {
		m.wait(lock.By + " is fencing this node")
		return false
	}
	if !known || !own.Live() {
		return true
	}
	j := &m.joining
	if own.Entry.Index != j.rival.Entry.Index {
		// One heartbeat may have been on its way when the machine went down.
		if j.rival.Member != nil && own.Heartbeat != j.rival.Heartbeat {
			j.rivalBeats++
		}
		j.rival, j.rivalSeen = own, m.Now()
	}
	if j.rivalBeats > 2 {
		m.End(fmt.Errorf("%w, %s, at %s: give this one another name and key", ErrNameTaken, own.Node, own.Address))
		return false
	}
	length := time.Duration(own.Terms.Lease)
	if m.Due(j.rivalSeen.Add(length + lease.Margin(length))) {
		return true
	}
	m.wait("this node joins once the lease from before its reboot has run out, unless another machine has its name")
	return false
}

// abandoned reports whether a lock's holder has been silent for so long that it must
// have died with nobody left to evict it. If it has not, its attempt proves nothing.
func (m *Member) abandoned(lock *cluster.FenceLock) bool {
	j := &m.joining
	holder, known := m.view().Live.Member(lock.By)
	if holder.Entry.Index != j.fencerIndex {
		j.fencerIndex, j.fencerSeen = holder.Entry.Index, m.Now()
	}
	return !known || m.Due(j.fencerSeen.Add(lease.VouchLimit+time.Duration(holder.Terms.Lease)))
}

func (m *Member) tryJoin(own view.Member, peers []*cluster.Member) {
	j := &m.joining
	if j.busy || !m.Due(j.nextAt) || !m.guardAnswers() || !m.haveSession() {
		return
	}
	j.busy = true
	ops, viewed := m.joinOps(own), m.view()
	m.Inquire(peers, m.Config.Name, func(answers map[string]port.Liveness) {
		j.busy, j.nextAt = false, m.Now().Add(m.Interval())
		for _, peer := range peers {
			switch liveness := answers[peer.Node]; {
			case liveness.InSafeMode:
				m.wait(peer.Node + " has found Consul wiped or restored")
				m.follower.Suspect() // a watch from before the restore may wait for an index that is far off
				return
			case liveness.Leased && own.Member != nil && own.Live():
				m.wait(peer.Node + " has heard from another holder of this name within its lease")
				return
			}
		}
		if viewed == m.view() && !m.follower.InSafeMode() {
			m.sendJoin(ops)
		}
	})
}

func (m *Member) sendJoin(ops []kv.Op) {
	m.Ports.Consul.Txn(ops, m.Timeout(), loop.Then(m.Loop, func(result kv.Result, err error) {
		if m.NoteAnswer(err); err == nil && !result.Applied() {
			if op := ops[result.Failed[0]]; op.Verb == kv.VerbLock && len(result.Failed) == 1 && op.Session == m.session && m.epoch == 0 {
				m.dropSession()
			} else {
				m.follower.Doubt(ops, result)
			}
			m.joining.nextAt = m.Now().Add(m.Retry())
		}
		m.follower.Suspect()
	}))
}

func (m *Member) joinOps(own view.Member) []kv.Op {
	record := &cluster.Member{
		Node: m.Config.Name, State: cluster.Active, Epoch: 1, Since: 1, Address: m.Config.Address,
		Machine: m.Config.Machine, Boot: m.Config.Boot, Witness: m.Config.Witness, Level: spec.BuildLevel, Terms: m.wantedTerms(),
	}
	var ops []kv.Op
	if m.view().Live.Identity == nil {
		ops = []kv.Op{
			kv.Entry{Key: kv.IdentityKey}.Replace(&cluster.Identity{Format: spec.BuildLevel, ID: m.NewID()}),
			kv.Put(kv.AllowedKey(m.Config.Name), &cluster.Allowed{Node: m.Config.Name, Key: m.Config.Key, Order: 1}),
		}
	} else {
		lock := m.view().Entry(kv.FenceLockKey(m.Config.Name))
		ops = []kv.Op{m.view().Entry(kv.AllowedKey(m.Config.Name)).Unchanged(), lock.Unchanged()}
		if lock.Record != nil {
			ops = append(ops, kv.Delete(lock.Key)) // its holder is gone
		}
	}
	if own.Member != nil {
		record.Epoch, record.Since = own.Epoch+1, own.Since
		proof, reason := spec.ProofLease, "it has booted again"
		if own.Machine != m.Config.Machine {
			record.Since, proof, reason = record.Epoch, "", "another machine has taken its name"
		}
		if own.Live() {
			ops = append(ops, evictionOps(own.Member, cluster.Eviction{Reason: reason, Proof: proof})...)
		}
	}
	ops = append(append(ops, kv.Entry{Key: kv.SafeModeKey}.Unchanged()), memberChangeOps(record)...)
	ops = append(ops, kv.ChangeLogOps(m.view().Entry(kv.ChangeLogKey(m.Config.Name)), m.Ports.Clock.Random(), ops)...)
	return append(ops, own.Entry.Lock(record, m.session)...)
}

func (m *Member) resume(own view.Member) {
	m.epoch, m.entry, m.counter = own.Epoch, own.Entry, own.Heartbeat
	m.joining = joining{lastEpoch: m.joining.lastEpoch}
	m.Again()
}

// endEpoch is for a node that has found itself evicted or replaced.
func (m *Member) endEpoch(why string) {
	m.writer.Event(cluster.Event{Kind: cluster.EventMember, Message: why + "; it stops its services before it joins again"})
	m.joining.lastEpoch = m.epoch
	m.epochState = epochState{retired: append(m.retired, retiredSession{m.session, m.Now()})}
	m.shutdown.silent, m.recording.outdated = false, true
	m.guarding.inherited = 0
	m.writer.Drop()
	m.epochEnded()
	m.CheckQuorum()
	m.services.ReviewAll()
}

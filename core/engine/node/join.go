package node

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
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

func (n *Node) join() {
	if n.member.epoch != 0 || !n.current() || n.halted() || n.parting.leaving {
		return
	}
	own, known := n.view.Live.Member(n.config.Name)
	switch {
	case n.view.Live.Identity == nil && n.config.Joined:
		n.wait("Consul lacks the cluster that this node has joined; if it was wiped, run `holdfast cluster recover` on a member")
	case n.view.Live.Identity == nil:
		n.tryJoin(own, nil)
	case !n.allowed():
		n.wait(fmt.Sprintf("this node is not on the allow list; on a member, run `holdfast node allow %s %s`", n.config.Name, n.config.Key))
	case known && own.Live() && own.Boot == n.config.Boot && own.Machine == n.config.Machine:
		if own.Epoch > n.joining.lastEpoch {
			n.resume(own)
		}
	default:
		n.guarding.inherited = 0
		switch {
		case !n.mayJoin(own, known):
		case n.rollCallObstacle() != "":
			n.wait(n.rollCallObstacle())
		case n.rollCalls.open == nil && !n.doubtsConsul():
			n.tryJoin(own, n.livePeers())
		}
	}
}

func (n *Node) allowed() bool {
	entry, ok := n.view.Entry(kv.AllowedKey(n.config.Name)).Record.(*cluster.Allowed)
	return ok && entry.Key == n.config.Key
}

func (n *Node) wait(obstacle string) {
	if obstacle != n.joining.obstacle {
		n.joining.obstacle = obstacle
		n.log.Warn("waiting to join: " + obstacle)
	}
}

// noteAnswer keeps how a request to Consul ended, and logs an error that holds up joining.
func (n *Node) noteAnswer(err error) {
	n.following.lastError = err
	if err != nil && n.member.epoch == 0 {
		n.wait("a request to Consul failed: " + cluster.Shorten(err.Error()))
	}
}

func (n *Node) mayJoin(own view.Member, known bool) bool {
	// A new lease would feed the watchdog, which has yet to prove the old epoch harmless.
	if n.services.armed() {
		n.wait("this node's epoch has ended, and it is stopping what it ran")
		return false
	}
	if lock := n.fenceLock(n.config.Name); lock != nil && !n.abandoned(lock) {
		n.wait(lock.By + " is fencing this node")
		return false
	}
	if !known || !own.Live() {
		return true
	}
	j := &n.joining
	if own.Entry.Index != j.rival.Entry.Index {
		// One heartbeat may have been on its way when the machine went down.
		if j.rival.Member != nil && own.Heartbeat != j.rival.Heartbeat {
			j.rivalBeats++
		}
		j.rival, j.rivalSeen = own, n.now
	}
	if j.rivalBeats > 2 {
		n.end(fmt.Errorf("%w, %s, at %s: give this one another name and key", ErrNameTaken, own.Node, own.Address))
		return false
	}
	length := time.Duration(own.Terms.Lease)
	if n.due(j.rivalSeen.Add(length + lease.Margin(length))) {
		return true
	}
	n.wait("an earlier boot, or another machine, may still hold a lease under this name")
	return false
}

// abandoned reports whether a lock's holder has been silent for so long that it must
// have died with nobody left to evict it. If it has not, its attempt proves nothing.
func (n *Node) abandoned(lock *cluster.FenceLock) bool {
	j := &n.joining
	holder, known := n.view.Live.Member(lock.By)
	if holder.Entry.Index != j.fencerIndex {
		j.fencerIndex, j.fencerSeen = holder.Entry.Index, n.now
	}
	return !known || n.due(j.fencerSeen.Add(lease.Patience+time.Duration(holder.Terms.Lease)))
}

// livePeers are the other live members.
func (n *Node) livePeers() []*cluster.Member {
	var peers []*cluster.Member
	for _, member := range n.view.Live.Members {
		if member.Live() && member.Node != n.config.Name {
			peers = append(peers, member.Member)
		}
	}
	return peers
}

// inquire asks members about a node. Those that do not answer are left out.
func (n *Node) inquire(members []*cluster.Member, about string, done func(map[string]port.Hearsay)) {
	answers, left := map[string]port.Hearsay{}, len(members)
	if left == 0 {
		done(answers)
	}
	for _, member := range members {
		n.ports.Peers.Inquire(member, about, n.patience()/3, then(n, func(hearsay port.Hearsay, err error) {
			if err == nil {
				answers[member.Node] = hearsay
			}
			if left--; left == 0 {
				done(answers)
			}
		}))
	}
}

func (n *Node) tryJoin(own view.Member, peers []*cluster.Member) {
	j := &n.joining
	if j.busy || !n.due(j.nextAt) || !n.guardAnswers() || !n.haveSession() {
		return
	}
	j.busy = true
	ops, viewed := n.joinOps(own), n.view
	n.inquire(peers, n.config.Name, func(answers map[string]port.Hearsay) {
		j.busy, j.nextAt = false, n.now.Add(n.interval())
		for _, peer := range peers {
			switch hearsay := answers[peer.Node]; {
			case hearsay.Halted:
				n.wait(peer.Node + " has found Consul wiped or restored")
				return
			case hearsay.Leased && own.Member != nil && own.Live():
				n.wait(peer.Node + " has heard from another holder of this name within its lease")
				return
			}
		}
		if viewed == n.view && !n.halted() {
			n.sendJoin(ops)
		}
	})
}

func (n *Node) sendJoin(ops []kv.Op) {
	n.ports.Consul.Txn(ops, n.patience(), then(n, func(result kv.Result, err error) {
		if n.noteAnswer(err); err == nil && !result.Applied() {
			n.doubt(ops, result)
			n.joining.nextAt = n.now.Add(n.retry())
		}
		n.suspect()
	}))
}

func (n *Node) joinOps(own view.Member) []kv.Op {
	record := &cluster.Member{
		Node: n.config.Name, State: cluster.Active, Epoch: 1, Since: 1, Address: n.config.Address,
		Machine: n.config.Machine, Boot: n.config.Boot, Witness: n.config.Witness, Terms: n.wantedTerms(),
	}
	var ops []kv.Op
	if n.view.Live.Identity == nil {
		ops = []kv.Op{
			kv.Entry{Key: kv.IdentityKey}.Replace(&cluster.Identity{Format: cluster.Format, ID: n.NewID()}),
			kv.Put(kv.AllowedKey(n.config.Name), &cluster.Allowed{Node: n.config.Name, Key: n.config.Key, Order: 1}),
		}
	} else {
		lock := n.view.Entry(kv.FenceLockKey(n.config.Name))
		ops = []kv.Op{n.view.Entry(kv.AllowedKey(n.config.Name)).Unchanged(), lock.Unchanged()}
		if lock.Record != nil {
			ops = append(ops, kv.Delete(lock.Key)) // its holder is gone
		}
	}
	if own.Member != nil {
		record.Epoch, record.Since = own.Epoch+1, own.Since
		proof, reason := spec.ProofLease, "it has booted again"
		if own.Machine != n.config.Machine {
			record.Since, proof, reason = record.Epoch, "", "another machine has taken its name"
		}
		if own.Live() {
			ops = append(ops, departureOps(own.Member, reason, proof)...)
		}
	}
	ops = append(append(ops, kv.Entry{Key: kv.HaltKey}.Unchanged()), noticeOps(record)...)
	ops = append(ops, kv.JournalOps(n.view.Entry(kv.JournalKey(n.config.Name)), n.ports.Clock.Random(), ops)...)
	return append(ops, own.Entry.Lock(record, n.member.session)...)
}

// NewID returns a random UUID.
func (n *Node) NewID() string {
	var seed [16]byte
	binary.BigEndian.PutUint64(seed[:], n.ports.Clock.Random())
	binary.BigEndian.PutUint64(seed[8:], n.ports.Clock.Random())
	return uuid.NewSHA1(uuid.Nil, seed[:]).String()
}

func (n *Node) resume(own view.Member) {
	n.member.epoch, n.member.entry, n.member.counter = own.Epoch, own.Entry, own.Heartbeat
	n.joining = joining{lastEpoch: n.joining.lastEpoch}
	n.again = true
}

// endEpoch is for a node that has found itself evicted or replaced.
func (n *Node) endEpoch(why string) {
	n.event(cluster.Event{Kind: cluster.EventMember, Message: fmt.Sprintf("epoch %d has ended: %s", n.member.epoch, why)})
	n.joining.lastEpoch = n.member.epoch
	n.member = membership{retired: append(n.member.retired, retiredSession{n.member.session, n.now})}
	n.parting.silent = false
	n.guarding.inherited = 0
	n.dropBatches()
	n.fencing.forget(errEpochEnded)
	n.callRoll()
	n.services.reviewAll = true
}

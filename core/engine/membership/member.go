// Package membership keeps a node in the cluster: joining, heartbeats, vouches, votes, the guard's
// deadline, and the ways out. The numbered rules are those of docs/architecture.md.
//
// Invariant: the node counts itself as leased only while its guard's deadline surely lies ahead,
// and gives the guard no deadline past the earliest moment at which its peers could evict it.
package membership

import (
	"errors"

	"github.com/holdfast-ha/holdfast/core/engine/follower"
	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/engine/writer"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// ErrEpochEnded fails what was begun in an epoch that has ended.
var ErrEpochEnded = errors.New("this node has been evicted from the cluster meanwhile; run the command on another")

// Services are what runs on the node.
type Services interface {
	// Armed reports whether anything that needs a slot may be running.
	Armed() bool
	// Stuck reports whether a stop has failed and has not been made good.
	Stuck() bool
	// Busy reports whether a restart of the agent would interrupt a start or a stop.
	Busy() bool
	// Empty reports whether nothing runs, and no slot is held.
	Empty() bool
	// OnlyStuck reports whether all but the failed stops have been handed over.
	OnlyStuck() bool
	// Stopped reports whether all has stopped that can, and lists what cannot.
	Stopped(abandoning bool) (stopped bool, stuck []spec.Path)

	// Interrupt stops everything, as the lease has ended.
	Interrupt()
	// ReviewAll follows a change of the lease or the epoch.
	ReviewAll()
}

// Member is this node as a member of the cluster.
type Member struct {
	*loop.Loop
	follower   *follower.Follower
	writer     *writer.Writer
	services   Services
	epochEnded func()

	epochState
	joining      joining
	quorumChecks quorumChecks
	durabilities durabilities
	guarding     guarding
	recording    recording
	shutdown     shutdown
	// heard holds each peer's latest request.
	heard     map[string]call
	startedAt boottime.Time
	// pausesEnd is when the last planned restart is over that a peer may have begun during this node's own.
	pausesEnd boottime.Time

	// goingAlone is set while Consul is being made this node's alone.
	goingAlone     bool
	partnerTrouble string
}

// New returns a member that has the lease which an earlier run left with the guard, if any.
func New(l *loop.Loop, f *follower.Follower, w *writer.Writer) *Member {
	m := &Member{Loop: l, follower: f, writer: w, quorumChecks: quorumChecks{down: map[string]*downConfirmation{}}, heard: map[string]call{}}
	m.startedAt, m.durabilities.answered = l.Now(), map[string]uint64{}
	m.guarding.inherit(l.Now(), l.Config.Deadline)
	m.recall(l.Config.LeaseRecord)
	return m
}

// Connect comes before the first round. It is apart from [New] since the services are made with the member.
func (m *Member) Connect(services Services, epochEnded func()) {
	m.services, m.epochEnded = services, epochEnded
}

func (m *Member) view() *view.View { return m.follower.View() }

// Epoch is 0 between epochs.
func (m *Member) Epoch() cluster.Epoch { return m.epoch }

// MayWrite implements [writer.Member].
func (m *Member) MayWrite() bool {
	return m.Informed() && !m.follower.InSafeMode() && m.session != "" && m.entry.Session == m.session && m.mayTrustConsul()
}

// Excluded implements [writer.Member].
func (m *Member) Excluded() bool {
	return m.follower.Current() && m.epoch == 0 && !m.allowed() && m.view().Live.Identity != nil
}

// StartOver follows a recovery. The node resumes its epoch as a restarted agent would, on the deadline that it has.
func (m *Member) StartOver() {
	m.guarding.inherited = m.guarding.end()
	m.epochState, m.joining = epochState{}, joining{}
	m.writer.Drop()
	m.epochEnded()
}

// Condition is how a node itself is doing.
type Condition struct {
	// Trouble says why it is no member in touch with Consul, if it is not.
	Trouble    string
	InSafeMode bool
	Leased     bool
	// FreshAt is when the view was last known to be current; 0 if not in this run.
	FreshAt boottime.Time
	// Member is nil between epochs.
	Member *cluster.Member
	// ReadyWithout is [Member.ReadyWithout]. PartnerTrouble says what is being done about a silent partner.
	ReadyWithout, PartnerTrouble string
}

// Condition describes the node as of now.
func (m *Member) Condition() Condition {
	m.ReadClock()
	condition := Condition{
		Trouble: m.Trouble(), InSafeMode: m.follower.InSafeMode(), Leased: m.guarding.leased && m.Now() < m.guarding.end(),
		FreshAt: max(m.follower.FreshAt(), m.seenSent), ReadyWithout: m.ReadyWithout(), PartnerTrouble: m.partnerTrouble,
	}
	if m.epoch != 0 {
		record := *m.record()
		if m.holder != nil {
			record.Terms = m.holder.Terms()
		}
		condition.Member = &record
	}
	return condition
}

// Trouble says why the node is no member in touch with Consul, if it is not.
func (m *Member) Trouble() string {
	switch {
	case m.follower.InSafeMode():
		return m.follower.SafeModeMessage()
	case m.epoch != 0 && m.follower.LastError() == nil && m.quorumCheckObstacle() != "":
		return m.quorumCheckObstacle()
	case m.Informed() && m.InTouch():
		return ""
	case m.shutdown.silent:
		return "a stop has failed here, and this node waits to be fenced"
	case m.pairTrouble() != "":
		return m.pairTrouble()
	case m.follower.LastError() != nil:
		return "Consul does not answer: " + cluster.Shorten(m.follower.LastError().Error())
	case m.epoch == 0 && m.joining.obstacle != "":
		return m.joining.obstacle
	case m.Informed():
		return "Consul takes no writes: it may have no quorum"
	}
	return "this node is joining the cluster"
}

package membership_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/engine/follower"
	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/engine/membership"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/engine/writer"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/testing/fake"
)

// services stand for something that runs until the test says that it has stopped.
type services struct{ armed, interrupted bool }

func (s *services) Armed() bool                      { return s.armed }
func (s *services) Stuck() bool                      { return false }
func (s *services) Busy() bool                       { return false }
func (s *services) Empty() bool                      { return !s.armed }
func (s *services) OnlyStuck() bool                  { return !s.armed }
func (s *services) Stopped(bool) (bool, []spec.Path) { return !s.armed, nil }
func (s *services) Interrupt()                       { s.interrupted = true }
func (s *services) ReviewAll()                       {}

// node is a member with only the parts that it rests on.
type node struct {
	follower.Listener
	*fake.Machine
	member   *membership.Member
	writer   *writer.Writer
	services services
}

func (n *node) SawMembers()                      { n.member.Observe() }
func (n *node) SawState()                        { n.writer.Resolve() }
func (n *node) Changed(view.Changes, bool)       { n.writer.Review() }
func (n *node) Began()                           { n.member.CheckQuorum() }
func (n *node) Verifying() func() bool           { return n.member.Verifying() }
func (n *node) ArmVoter(read view.Live)          { n.member.ArmVoter(read) }
func (n *node) SessionChanged()                  {}
func (n *node) ProposeEvictions(b *writer.Batch) { n.member.ProposeEvictions(b) }

func (n *node) Propose(b *writer.Batch) {
	n.writer.ProposeCommands(b)
	n.member.ProposeLeaving(b)
}

func start(w *fake.World, name string) *node {
	n := &node{Listener: fake.Deaf(), Machine: w.Add(name)}
	var f *follower.Follower
	l := loop.New(n.Config, n.Ports(), loop.Steps{Enter: func() { n.member.NoticeLapse() }, Exit: func() {}, Round: func() {
		f.Follow()
		n.member.ReconcileQuorumCheck()
		n.member.Join()
		n.member.Renew()
		n.member.ReconcileGuard()
		n.member.Vote()
		n.member.ReconcileShutdown()
		n.writer.Write(n.member, n)
	}})
	f = follower.New(l, n)
	n.writer = writer.New(l, f)
	n.member = membership.New(l, f, n.writer)
	n.member.Connect(&n.services, func() {})
	n.Wake, n.Peer = func() { l.Handle(func() {}) }, n.member
	return n
}

func three(t *testing.T) (w *fake.World, n1, n2, n3 *node) {
	w = fake.NewWorld(t)
	w.Found("n1", "n2", "n3")
	join := func(name string) *node {
		n := start(w, name)
		w.Until(name+" has its lease", n.member.Leased)
		return n
	}
	n1, n2, n3 = join("n1"), join("n2"), join("n3")
	w.Run(fake.Lease)
	return w, n1, n2, n3
}

func stateOf(w *fake.World, name string) cluster.MemberState {
	return w.Consul.Get(kv.MemberKey(name)).Record.(*cluster.Member).State
}

func untilEvicted(w *fake.World, name string) {
	w.Until(name+" is evicted", func() bool { return stateOf(w, name) == cluster.Evicted })
}

func TestANodeThatIsCutOffHasStoppedBeforeItIsEvicted(t *testing.T) {
	w, n1, _, _ := three(t)
	n1.NoConsul, n1.NoPeers = true, true
	w.Until("n1 has lost its lease", func() bool { return n1.services.interrupted })
	stopped := w.Now()
	require.LessOrEqual(t, n1.Deadline, stopped)
	untilEvicted(w, "n1")
	assert.GreaterOrEqual(t, w.Now().Sub(stopped), lease.Margin(fake.Lease))
}

func TestPeersKeepEveryLeaseWhileConsulIsDown(t *testing.T) {
	w, n1, n2, n3 := three(t)
	n1.NoConsul, n2.NoConsul, n3.NoConsul = true, true, true
	w.Run(2 * lease.VouchLimit)
	for _, n := range []*node{n1, n2, n3} {
		assert.False(t, n.services.interrupted)
		assert.Contains(t, n.member.Trouble(), "Consul does not answer")
	}
}

func TestPeersVouchForANodeThatAloneLacksConsulOnlyForAWhile(t *testing.T) {
	w, n1, _, _ := three(t)
	n1.NoConsul = true
	w.Run(lease.VouchLimit - fake.Lease)
	require.False(t, n1.services.interrupted)
	untilEvicted(w, "n1")
	assert.True(t, n1.services.interrupted)
}

func TestOneOfTwoThatHasLostItsLeaseWaitsForItsPeerOrAnOperator(t *testing.T) {
	w := fake.NewWorld(t)
	w.Found("n1", "n2")
	n1 := start(w, "n1")
	w.Until("n1 has its lease", n1.member.Leased)
	n2 := start(w, "n2")
	w.Run(2 * fake.Lease)
	n1.NoConsul, n2.Frozen = true, true
	w.Run(3 * fake.Lease)
	require.False(t, n1.member.Leased())

	// For all that n1 knows, n2 has evicted it and gone on until Consul was restored.
	n1.NoConsul = false
	w.Run(10 * fake.Lease)
	require.False(t, n1.member.Leased())
	require.Contains(t, n1.member.Trouble(), "no answer from n2")
	n1.member.ConfirmDown("n2", "operator", func(err error) { require.NoError(t, err) })
	w.Until("n1 has its lease again", n1.member.Leased)
	untilEvicted(w, "n2")
}

func TestANodeWhoseGuardIsSilentLosesItsLeaseAndIsEvicted(t *testing.T) {
	w, n1, _, _ := three(t)
	n1.NoGuard = true
	untilEvicted(w, "n1")
	assert.True(t, n1.services.interrupted)
}

func TestAnEvictedNodeJoinsAgainOnlyOnceItsServicesHaveStopped(t *testing.T) {
	w, n1, _, _ := three(t)
	n1.services.armed, n1.Frozen = true, true
	untilEvicted(w, "n1")
	n1.Frozen = false
	w.Run(10 * fake.Lease)
	require.Zero(t, n1.member.Epoch())
	require.False(t, n1.member.Leased())
	n1.services.armed = false
	w.Until("n1 has its lease again", n1.member.Leased)
	assert.EqualValues(t, 2, n1.member.Epoch())
}

func TestOneOfThreeEvictsNobodyUntilAnOperatorConfirms(t *testing.T) {
	w, n1, n2, n3 := three(t)
	n2.Frozen, n3.Frozen = true, true
	w.Run(10 * fake.Lease)
	require.Equal(t, cluster.Active, stateOf(w, "n2"))
	n1.member.ConfirmDown("n2", "operator", func(err error) { require.NoError(t, err) })
	untilEvicted(w, "n2")
	assert.Equal(t, cluster.Active, stateOf(w, "n3"))
}

func TestANodeThatAnyMemberStillHearsCannotBeConfirmedDown(t *testing.T) {
	w, n1, n2, _ := three(t)
	n2.NoConsul = true
	w.Run(10 * fake.Lease)
	var refusal error
	n1.member.ConfirmDown("n2", "operator", func(err error) { refusal = err })
	w.Run(fake.Lease)
	require.ErrorContains(t, refusal, "n2 is not down")
	assert.Equal(t, cluster.Active, stateOf(w, "n2"))
}

func TestANodeThatIsNotAllowedSaysWhichCommandAllowsIt(t *testing.T) {
	w, _, _, _ := three(t)
	n4 := start(w, "n4")
	w.Run(10 * fake.Lease)
	assert.Zero(t, n4.member.Epoch())
	assert.Contains(t, n4.member.Trouble(), "holdfast node allow n4")
}

func TestANodeLeavesOnlyOnceItsServicesHaveGone(t *testing.T) {
	w, n1, _, _ := three(t)
	n1.services.armed = true
	n1.member.Leave()
	w.Run(10 * fake.Lease)
	require.Equal(t, cluster.Leaving, stateOf(w, "n1"))
	require.True(t, n1.member.Leased())
	n1.services.armed = false
	w.Until("n1 has ended", func() bool { return n1.Ended })
	assert.Equal(t, cluster.Left, stateOf(w, "n1"))
}

package writer_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/follower"
	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/engine/writer"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/testing/fake"
)

// bench is a writer whose member is always in good standing, and whose only proposals are commands.
type bench struct {
	follower.Listener
	world    *fake.World
	machine  *fake.Machine
	follower *follower.Follower
	writer   *writer.Writer
	session  kv.Session
	interim  *writer.Proposal
}

func (b *bench) SawState()                      { b.writer.Resolve() }
func (b *bench) Changed(view.Changes, bool)     { b.writer.Review() }
func (b *bench) MayWrite() bool                 { return b.follower.Current() }
func (b *bench) Session() kv.Session            { return b.session }
func (b *bench) InTouch() bool                  { return true }
func (b *bench) Excluded() bool                 { return false }
func (b *bench) Trouble() string                { return "" }
func (b *bench) SessionChanged()                {}
func (b *bench) ProposeEvictions(*writer.Batch) {}

func (b *bench) Propose(batch *writer.Batch) {
	if b.writer.ProposeCommands(batch); b.interim != nil {
		batch.Propose(b.interim)
	}
}

func newBench(t *testing.T) *bench {
	b := &bench{Listener: fake.Deaf(), world: fake.NewWorld(t)}
	b.world.Found("n1")
	b.machine, b.session = b.world.Add("n1"), b.world.Consul.CreateSession("n1")
	b.world.Write(kv.Entry{Key: kv.MemberKey("n1")}.Lock(&cluster.Member{Node: "n1", State: cluster.Active, Epoch: 1}, b.session)...)
	l := loop.New(b.machine.Config, b.machine.Ports(), loop.Steps{Enter: func() {}, Round: func() {
		b.follower.Follow()
		b.writer.Write(b, b)
	}})
	b.follower, b.machine.Wake = follower.New(l, b), func() { l.Handle(func() {}) }
	b.writer = writer.New(l, b.follower)
	b.world.Until("the view is current", b.follower.Current)
	return b
}

// increment counts up in a record, by compare-and-set, so that a change which lands twice or on stale data shows.
func increment(name string) command.Command {
	return func(v *view.View) (command.Change, error) {
		entry := v.Entry(kv.AllowedKey(name))
		return command.Change{Ops: []kv.Op{entry.Replace(&cluster.Allowed{Node: name, Order: counted(entry) + 1})}}, nil
	}
}

func counted(entry kv.Entry) int {
	if allowed, ok := entry.Record.(*cluster.Allowed); ok {
		return allowed.Order
	}
	return 0
}

func (b *bench) count(name string) int { return counted(b.world.Consul.Get(kv.AllowedKey(name))) }

// do submits commands together, and returns how each has ended.
func (b *bench) do(commands ...command.Command) (errs []error) {
	b.writer.Handle(func() {
		for _, c := range commands {
			b.writer.Submit(c, func(_ command.Change, err error) { errs = append(errs, err) })
		}
	})
	b.world.Until("all have ended", func() bool { return len(errs) == len(commands) })
	return errs
}

func TestABatchWhoseAnswersAreLostLandsOnce(t *testing.T) {
	b := newBench(t)
	b.machine.LoseAnswers = true
	require.NoError(t, b.do(increment("a"))[0])
	b.world.Run(10 * fake.Lease)
	assert.Equal(t, 1, b.count("a"))
}

func TestAChangeThatLosesARaceIsWorkedOutAgain(t *testing.T) {
	b := newBench(t)
	b.world.WriteBatch("n2", kv.Put(kv.AllowedKey("a"), &cluster.Allowed{Node: "a", Order: 10}))
	require.NoError(t, b.do(increment("a"))[0])
	assert.Equal(t, 11, b.count("a"))
}

func TestChangesOfOneKeyGoInSeparateBatches(t *testing.T) {
	b := newBench(t)
	assert.Equal(t, []error{nil, nil, nil}, b.do(increment("a"), increment("a"), increment("a")))
	assert.Equal(t, 3, b.count("a"))
}

func TestMoreChangesThanATransactionTakesAllLand(t *testing.T) {
	b := newBench(t)
	var commands []command.Command
	for i := range 3 * writer.MaxOps {
		commands = append(commands, increment(fmt.Sprint("a", i)))
	}
	for i, err := range b.do(commands...) {
		require.NoError(t, err)
		assert.Equal(t, 1, b.count(fmt.Sprint("a", i)))
	}
}

func TestNothingLandsOnceTheSessionHasLostTheMemberKey(t *testing.T) {
	b := newBench(t)
	b.world.Consul.DestroySession(b.session)
	require.ErrorContains(t, b.do(increment("a"))[0], "Consul keeps refusing")
	assert.Zero(t, b.count("a"))
}

func TestACommandThatTimesOutAfterItWasSentMayStillTakeEffect(t *testing.T) {
	b := newBench(t)
	b.machine.NoConsul = true
	errs := b.do(increment("a"), increment("a"))
	require.ErrorContains(t, errs[0], "may still take effect")
	require.ErrorContains(t, errs[1], "nothing was changed")
	b.machine.NoConsul = false
	b.world.Run(10 * fake.Lease)
	assert.Equal(t, 1, b.count("a"))
}

func TestAnInterimChangeWaitsForCompanyButNotForLong(t *testing.T) {
	b := newBench(t)
	tell := func(name string) {
		b.writer.Handle(func() {
			ops := []kv.Op{kv.Put(kv.AllowedKey(name), &cluster.Allowed{Node: name, Order: 1})}
			b.interim = &writer.Proposal{Subject: name, Ops: ops, Interim: true, Landed: func() { b.interim = nil }}
			b.writer.Review()
		})
		require.False(t, b.writer.Sending())
	}
	tell("a")
	require.NoError(t, b.do(increment("b"))[0])
	assert.Equal(t, b.world.Consul.Get(kv.AllowedKey("b")).Index, b.world.Consul.Get(kv.AllowedKey("a")).Index)
	tell("c")
	b.world.Until("it lands by itself", func() bool { return b.count("c") == 1 })
}

func TestANodeWaitsAfterOthersHaveWrittenBesideItButCommandsDoNot(t *testing.T) {
	b, others := newBench(t), []string{"n2", "n3", "n4"}
	for _, name := range others {
		b.world.Write(kv.Put(kv.MemberKey(name), &cluster.Member{Node: name, State: cluster.Active, Epoch: 1}))
	}
	b.world.Until("it knows the others", func() bool { return len(b.follower.View().Live.Members) == 4 })
	tell := func(name string) (sent bool) {
		b.writer.Handle(func() {
			ops := []kv.Op{kv.Put(kv.AllowedKey(name), &cluster.Allowed{Node: name, Order: 1})}
			b.interim = &writer.Proposal{Subject: name, Ops: ops, Landed: func() { b.interim = nil }}
			b.writer.Review()
		})
		return b.writer.Sending()
	}
	landBeside := func(names ...string) {
		for _, name := range names {
			b.world.WriteBatch(name, kv.Put(kv.NodeIntentKey(name), &cluster.NodeIntent{}))
		}
		b.world.Until("it has landed", func() bool { return b.interim == nil })
	}
	require.True(t, tell("a"))
	landBeside(others[:2]...)
	require.True(t, tell("b"))
	landBeside(others...)
	require.False(t, tell("c"))
	b.world.Until("it is sent", b.writer.Sending)
	landBeside(others...)
	require.False(t, tell("d"))
	b.writer.Handle(func() { b.writer.Submit(increment("e"), func(command.Change, error) {}) })
	assert.True(t, b.writer.Sending())
}

package command

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

const plainFile = "[DEFAULT]\nnodes = *\n"

// bench is a view of two allowed nodes, of which n1 is a member.
type bench struct {
	*view.View
	t     *testing.T
	index uint64
}

func newBench(t *testing.T, services ...spec.Path) *bench {
	b := &bench{t: t, View: view.Restore("/state", []kv.Entry{
		{Key: kv.IdentityKey, Record: &cluster.Identity{Format: spec.BuildLevel, ID: "id"}},
		{Key: kv.MemberKey("n1"), Record: &cluster.Member{Node: "n1", State: cluster.Active, Epoch: 1}},
	})}
	b.do(Allow("n1", "key1", "ann"))
	b.do(Allow("n2", "key2", "ann"))
	for _, path := range services {
		b.do(b.applying(path, plainFile))
	}
	return b
}

func (b *bench) write(ops ...kv.Op) {
	b.index++
	entries := []kv.Entry{{Key: kv.ChangeLogKey("n1"), Index: b.index, Record: &cluster.ChangeLog{}}}
	for _, op := range ops {
		if op.Writes() {
			entries = append(entries, kv.Entry{Key: op.Key, Index: b.index, Record: op.Record})
		}
	}
	b.Apply(kv.Update{Entries: entries})
}

func (b *bench) do(c Command) Change {
	b.t.Helper()
	change, err := c(b.View)
	require.NoError(b.t, err)
	b.write(change.Ops...)
	return change
}

func (b *bench) refuses(c Command, cause string) {
	b.t.Helper()
	change, err := c(b.View)
	assert.ErrorContains(b.t, err, cause)
	assert.Empty(b.t, change.Ops)
}

func (b *bench) edit(path spec.Path, text string) Edit {
	edit := Edit{Source: config.Source{Path: path, FileName: string(path) + ".conf", Text: text, ID: "id-" + string(path), Home: "n1"}}
	if service := b.Service(path); service != nil {
		edit.Replaces = service.Text
	}
	return edit
}

func (b *bench) applying(path spec.Path, text string) Command {
	return Apply([]Edit{b.edit(path, text)}, "ann")
}

func (b *bench) runWeb() {
	b.write(kv.Put(kv.SlotKey("web", 0), &cluster.Slot{Owner: "n1", Epoch: 1}), kv.Put(kv.InstanceKey("web", "n1"), &cluster.Instance{
		Epoch: 1, Phase: cluster.Running,
		Resources: []cluster.ResourceStatus{{ID: "ip#1"}, {ID: "app#1", Subset: "front"}, {ID: "app#2", Tags: []string{"back"}}},
	}))
}

func (b *bench) intent() cluster.Intent { return b.Service("web").Intent }

func TestApplyCountsRevisionsAndKeepsTheIntent(t *testing.T) {
	b := newBench(t, "web")
	b.do(Action{Verb: Freeze}.On("web"))
	assert.Empty(t, b.do(b.applying("web", plainFile)).Ops)

	edit := b.edit("web", plainFile+"app = shop\n")
	edit.Source.ID, edit.Source.Home = "other", "n2"
	before := b.intent()
	change := b.do(Apply([]Edit{edit}, "bob"))
	assert.Greater(t, b.intent().Probe, before.Probe)
	before.Revision, before.Probe, before.AppliedBy = 2, b.intent().Probe, "bob"
	assert.Equal(t, before, b.intent())
	assert.Equal(t, []cluster.Event{{Kind: cluster.EventCommand, Service: "web", Message: "applied revision 2", By: "bob"}}, change.Events)
}

func TestApplyRefusesAllIfAnotherAdminWasFirst(t *testing.T) {
	b := newBench(t, "web")
	settings := Edit{Source: config.Source{FileName: "cluster.conf", Text: "# mine"}}
	for _, mine := range []Edit{b.edit("web", "# mine"), b.edit("new", "# mine"), settings} {
		theirs := mine
		theirs.Source.Text = "# theirs"
		b.do(Apply([]Edit{theirs}, "bob"))
		b.refuses(Apply([]Edit{b.edit("bystander", plainFile), mine}, "ann"), mine.Source.FileName+": "+ErrOutdated.Error())
	}
	deleted := b.edit("gone", plainFile)
	deleted.Replaces = "# earlier"
	b.refuses(Apply([]Edit{deleted}, "ann"), ErrOutdated.Error())
}

func TestAdoptStartsAStoppedServiceWhoseFileIsUnchanged(t *testing.T) {
	b := newBench(t, "web")
	b.do(Action{Verb: Stop}.On("web"))
	edit := b.edit("web", plainFile)
	edit.Adopt = true
	b.do(Apply([]Edit{edit}, "ann"))
	assert.False(t, b.intent().Stopped)
	assert.True(t, b.intent().Request.Adopt)
	assert.EqualValues(t, 1, b.intent().Revision)
	assert.Equal(t, "start --adopt", b.kept(web, b.intent().Request.ID).Command)
}

func TestEachBatchFitsATransaction(t *testing.T) {
	for size, batches := range map[int]int{10: 4, 20: 5, 100 << 10: 34, 256 << 10: 100} {
		b := newBench(t)
		var edits, joined []Edit
		for i := range 100 {
			edits = append(edits, b.edit(spec.Path(fmt.Sprint("s", i)), strings.Repeat("#", size)))
			edits[i].Adopt = size == 20
		}
		split := Batches(edits, 61, kv.MaxBytes)
		assert.Len(t, split, batches)
		for _, batch := range split {
			change, err := Apply(batch, "ann")(b.View)
			require.NoError(t, err)
			assert.LessOrEqual(t, len(change.Ops), 61)
			assert.LessOrEqual(t, kv.Size(change.Ops), kv.MaxBytes)
			joined = append(joined, batch...)
		}
		assert.Equal(t, edits, joined)
	}
}

func TestOneRequestAtATime(t *testing.T) {
	b := newBench(t, "web")
	b.runWeb()
	b.refuses(Action{Verb: Switch, To: "n9"}.On("web"), "n9 is not a node")
	move := Action{Verb: Switch, To: "n2"}.On("web")
	slot := b.Entry(kv.SlotKey("web", 0))
	assert.Contains(t, b.do(move).Ops, slot.Unchanged())
	first := b.intent().Request.ID
	b.refuses(Action{Verb: Restart}.On("web"), "a switch is under way")

	b.do(Action{Verb: Abort}.On("web"))
	assert.Equal(t, cluster.Outcome{Request: first, Error: "it was aborted"}, b.intent().Outcome)
	b.do(Action{Verb: Restart}.On("web"))
	assert.Greater(t, b.intent().Request.ID, first)
	b.do(Action{Verb: Stop}.On("web"))
	assert.Nil(t, b.intent().Request)
	assert.Equal(t, "a stop took its place", b.intent().Outcome.Error)
}

func TestOnlyAbortKeepsAServiceThatIsBeingDeleted(t *testing.T) {
	b := newBench(t, "web")
	b.do(Action{Verb: Delete}.On("web"))
	b.refuses(Action{Verb: Start}.On("web"), "being deleted")
	b.refuses(b.applying("web", plainFile), "being deleted")
	b.do(Action{Verb: Clear}.On("web"))
	assert.True(t, b.intent().Deleting)
	b.do(Action{Verb: Abort}.On("web"))
	assert.False(t, b.intent().Deleting)
	assert.True(t, b.intent().Stopped)
}

func TestThawAndClearHaveTheNodesLookAgain(t *testing.T) {
	b := newBench(t, "web")
	assert.Empty(t, b.do(Action{Verb: Thaw}.On("web")).Intents)
	b.do(Action{Verb: Freeze}.On("web"))
	for _, verb := range []Verb{Thaw, Clear} {
		before := b.intent()
		b.do(Action{Verb: verb}.On("web"))
		assert.Greater(t, b.intent().Probe, before.Probe)
		assert.Equal(t, verb == Clear, b.intent().Cleared > before.Cleared)
	}
}

func TestASubgroupFollowsItsLeader(t *testing.T) {
	b := newBench(t, "part")
	b.do(b.applying("web", plainFile+"subgroups = part\n"))
	b.refuses(Action{Verb: Stop}.On("part"), "a subgroup of web")
}

func TestParts(t *testing.T) {
	for want, parts := range map[string]Parts{
		"app#1 app#2": {IDs: []string{"APP"}},
		"app#1 ip#1":  {IDs: []string{"*#1", "ip#1"}},
		"app#2":       {Tags: []string{"Back"}},
		"app#1":       {Subsets: []string{"front", "app:front"}},
	} {
		b := newBench(t, "web")
		b.runWeb()
		b.do(Action{Verb: Stop, Parts: parts}.On("web"))
		assert.Equal(t, strings.Fields(want), b.intent().StoppedResources)
		assert.False(t, b.intent().Stopped)
		b.refuses(Action{Verb: Start, Parts: Parts{IDs: []string{"fs"}}}.On("web"), "its resources are app#1, app#2, ip#1")
		b.do(Action{Verb: Stop}.On("web"))
		b.refuses(Action{Verb: Start, Parts: parts}.On("web"), "only be started as a whole")
	}
}

func TestSelectors(t *testing.T) {
	b := newBench(t, "web1", "web2", "test/svc/web3")
	b.do(b.applying("db", plainFile+"app = shop\n"))
	for terms, want := range map[string]string{
		"WEB1": "[web1]", "web2, db,web2": "[db web2]", "web*": "[web1 web2]", "*": "[db web1 web2]", "svc/db": "[db]",
		"test/svc/*": "[test/svc/web3]", "*/svc/web*": "[test/svc/web3 web1 web2]", "**": "[db test/svc/web3 web1 web2]",
		"db,wbe": "there is no service wbe", "x*": `no service matches "x*"`, "[": "syntax error", "db,": "not a valid name",
	} {
		if paths, err := (Selector{Terms: []string{terms}}).Resolve(b.View); err != nil {
			assert.ErrorContains(t, err, want, terms)
		} else {
			assert.Equal(t, want, fmt.Sprint(paths), terms)
		}
	}
	paths, err := Selector{App: "Shop"}.Resolve(b.View)
	require.NoError(t, err)
	assert.Equal(t, []spec.Path{"db"}, paths)
	assert.Len(t, b.Paths(), 4)
	_, err = Selector{Terms: []string{"web*"}, App: "shop"}.Resolve(b.View)
	assert.ErrorContains(t, err, "app = shop")
}

func TestAllow(t *testing.T) {
	b := newBench(t)
	assert.Empty(t, b.do(Allow("n1", "key1", "ann")).Ops)
	b.refuses(Allow("n1", "new", "ann"), "live member")
	b.refuses(Allow("n3", "key1", "ann"), "the key of n1")
	b.refuses(Allow("../n3", "key3", "ann"), "not a valid name")
	b.do(Allow("n3", "key3", "ann"))
	b.do(Allow("n2", "new", "ann"))
	assert.Equal(t, []*cluster.Allowed{
		{Node: "n1", Key: "key1"}, {Node: "n2", Key: "new", Order: 1}, {Node: "n3", Key: "key3", Order: 2},
	}, b.Allowed())
}

func TestNodeIntents(t *testing.T) {
	b := newBench(t)
	b.do(NodeFreeze.On("n2", "ann"))
	b.do(NodeDrain.On("n2", "ann"))
	b.do(Label("n2", []string{"Site=East", "rack=1"}, "ann"))
	assert.Equal(t, cluster.NodeIntent{Frozen: true, Drained: true, Labels: map[string]string{"site": "East", "rack": "1"}},
		b.NodeIntent("n2"))
	for _, label := range []string{"site", "site=", "a b=c", "a=%s"} {
		b.refuses(Label("n2", []string{label}, "ann"), "is not a label")
	}
	b.refuses(NodeDrain.On("n9", "ann"), "not a node")
	b.do(Label("n2", []string{"site-", "rack-"}, "ann"))
	b.do(NodeThaw.On("n2", "ann"))
	assert.Zero(t, b.NodeIntent("n2"))
}

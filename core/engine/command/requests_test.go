package command

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

func TestProvisionTakesEverySpellingOfABoolean(t *testing.T) {
	b := newBench(t)
	b.do(b.applying("web", plainFile+"provision = Yes\nunprovision = NO"))
	b.refuses(Action{Verb: Purge, Confirmed: true}.On("web"), "unprovision = false")
	b.do(Action{Verb: Provision}.On("web"))
	assert.Zero(t, b.intent().Restoring)
}

func TestARestoreIsOwedUntilTheServiceHasComeUp(t *testing.T) {
	b := newBench(t)
	b.do(b.applying("web", plainFile+"restore_from = a b c"))
	b.do(Action{Verb: Provision}.On("web"))
	first := b.intent().Restoring
	b.do(Action{Verb: Abort}.On("web"))
	b.do(Action{Verb: Provision}.On("web"))
	require.Equal(t, first, b.intent().Restoring)
	require.True(t, RestoreIsOwed(b.Service("web")))
	b.write(kv.Put(kv.InstanceKey("web", "n1"), &cluster.Instance{Restored: first}))
	require.False(t, RestoreIsOwed(b.Service("web")))
}

func TestOneSnapshotAtATime(t *testing.T) {
	b := newBench(t, "web")
	snapshot := func(store, id string) Command { return Action{Verb: Snapshot, Store: store, SnapshotID: id}.On("web") }
	b.refuses(snapshot("", "x"), "it is not running")
	b.runWeb()
	b.refuses(snapshot("", "x"), "has no [store#NAME]")
	b.do(b.applying("", "[store#a]\nrepository = /a\npassword_file = /p\n[store#b]\nrepository = /b\npassword_file = /p"))
	b.do(snapshot("a", "first"))
	b.do(snapshot("a", "second"))
	assert.Equal(t, "first", b.intent().Snapshot.Name, "a repeated command waits for the first")
	b.refuses(snapshot("b", "third"), "snapshot into a is under way")
	b.do(Action{Verb: Abort}.On("web"))
	b.do(snapshot("b", "third"))
}

func TestACheckDoesNotCutAFixShort(t *testing.T) {
	b := newBench(t)
	b.do(b.applying("web", plainFile+"comp_modules = a"))
	b.runWeb()
	b.do(Action{Verb: ComplianceFix}.On("web"))
	assert.Equal(t, map[string]cluster.Epoch{"n1": 1}, b.intent().Audit.Nodes)
	b.refuses(Action{Verb: ComplianceCheck}.On("web"), "compliance fix is under way")
}

func FuzzSelector(f *testing.F) {
	for _, seed := range []string{"web,DB", "w*", "**", "test/svc/[a-w]?b", "["} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, term string) {
		b := newBench(t, "web", "db", "test/svc/web")
		if paths, err := (Selector{Terms: []string{term}}).Resolve(b.View); err == nil {
			require.NotEmpty(t, paths)
			require.Subset(t, b.Paths(), paths)
			require.True(t, slices.IsSorted(paths))
		}
		b.runWeb()
		ids, _ := Parts{IDs: []string{term}}.resolve(b.Service("web"))
		require.Subset(t, []string{"ip#1", "app#1", "app#2"}, ids)
	})
}

package recipes

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/database"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestADatabaseIsCreatedUsedAndMoved(t *testing.T) {
	t.Parallel()
	sandbox.NeedRoot(t, "the user postgres")
	sandbox.NeedProgram(t, "psql")
	l := guidedCluster(t)
	n1, n2, n3 := l.Node("n1"), l.Node("n2"), l.Node("n3")
	l.Observe(lab.Address(floatingIP), database.Primary)
	t.Cleanup(func() { database.LogOnFailure(t, l, "db") })

	recipe := readRecipe(t, "postgresql.md", "/srv/pg", database.DataDir)
	recipe.Section("Create the database").Follow(l, n3)
	recipe.Section("Add a user").Follow(l, n1)
	n3.WaitStatus("the replicas", func(s lab.Status) bool { return strings.Count(string(s.Raw), `"confirms": true`) == 2 })
	recipe.Section("Add an address for reading").Follow(l, n3)
	l.WaitUp("reports", n2, n3)
	require.Regexp(t, `replica\s+-+\s+t\b`, recipe.Section("Use it").Follow(l, n1))
	require.Contains(t, recipe.Section("Move the primary").Follow(l, n3), "db would run on")
	l.WaitUp("db", n2)
	require.Contains(t, n3.Sh("PGPASSWORD=change-me psql -h "+floatingIP+" -U shop -c 'TABLE orders'"), "first")
}

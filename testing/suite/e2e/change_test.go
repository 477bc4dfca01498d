package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestProvisionUnprovisionAndPurge(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	n1, n2 := l.Node("n1"), l.Node("n2")
	db := newService(l, "db", 0)
	db.disk = l.AddDisk("db")
	n1.Must("blkdiscard", "--force", "--zeroout", db.disk.Path)
	scratch, trace := lab.Local+"/scratch", l.Dir+"/trace"
	db.more = fmt.Sprintf("[fs#2]\ntype = directory\npath = %s\npost_unprovision = /bin/sh -c 'hostname >>%s'\n", scratch, trace)
	text := strings.Replace(db.text(l.Nodes()...), "type = ext4", "type = ext4\nshared = true", 1)
	formatted := func() bool { return l.Client().Run("blkid", "--probe", db.disk.Image).Status == 0 }
	l.Observe(db.claims()...)
	l.Apply("db", text)
	waitSays(l, n1, "holdfast clear db", "status")
	require.False(t, formatted(), "a start formats nothing")

	require.Contains(t, n2.Holdfast("provision", "db"), "running on n1")
	db.write("kept")
	for _, n := range l.Nodes() {
		require.DirExists(t, n.LocalPath("scratch"))
	}
	undisturbed := db.undisturbed(t, n1)
	n2.Holdfast("provision", "db")
	undisturbed()
	n1.Holdfast("switch", "db", "--to", "n2")
	db.requireRecord(t, "kept")

	unasked := n1.CLI("unprovision", "d*")
	require.Equal(t, 1, unasked.Status)
	require.Contains(t, unasked.Stderr, "destroys the data of db")
	n1.Holdfast("config", "set", "db", "unprovision=false")
	require.Contains(t, n1.CLI("purge", "db", "--yes").Stderr, "unprovision = false")
	n1.Holdfast("config", "unset", "db", "unprovision")
	db.requireRecord(t, "kept")

	n1.Holdfast("unprovision", "db", "--yes")
	require.False(t, formatted())
	require.Equal(t, "n2\nn3\nn1", n1.Must("cat", trace), "the leader goes last")
	for _, n := range l.Nodes() {
		require.NoDirExists(t, n.LocalPath("scratch"))
	}

	n1.Holdfast("provision", "db", "--to", "n3")
	l.WaitUp("db", l.Node("n3"))
	n1.Holdfast("purge", "db", "--yes")
	require.False(t, formatted())
	require.Empty(t, n1.Status().Services)
}

func TestALiveChangeTouchesOnlyWhatChangedAndCanBeRolledBack(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{Nodes: 1}))
	n1 := l.Node("n1")
	web, other := newService(l, "web", 0), newService(l, "other", 1)
	web.run(n1)
	other.run(n1)
	webUndisturbed, otherUndisturbed := web.undisturbed(t, n1), other.undisturbed(t, n1)
	leaf := func(port int) string {
		return fmt.Sprintf("[app#2]\ntype = simple\nstart = %s -listen :%d\npost_stop = /usr/bin/touch %s/stopped-%[2]d\n",
			l.Binary("labserver"), port, l.Dir)
	}
	original := n1.Holdfast("config", "show", "web")

	for _, port := range []int{9001, 9002} {
		web.more = leaf(port)
		l.Apply("web", web.text(n1))
		n1.Process("labserver", fmt.Sprint(":", port))
	}
	require.FileExists(t, l.Dir+"/stopped-9001", "it was stopped with its old parameters")
	require.Empty(t, n1.Processes("labserver", ":9001"))
	require.Regexp(t, `(?s)1 .*root.*2 .*root.*3 .*root`, n1.Holdfast("config", "history", "web"))
	require.Equal(t, original, n1.Holdfast("config", "show", "web", "--revision", "1"))
	require.Contains(t, n1.CLI("config", "rollback", "web", "7").Stderr, "no revision 7")

	n1.Holdfast("config", "rollback", "web")
	n1.Process("labserver", ":9001")
	n1.Holdfast("config", "rollback", "web", "1")
	l.Wait("the leaf to go", func() bool { return len(n1.Processes("labserver")) == 2 })
	require.Equal(t, original, n1.Holdfast("config", "show", "web"))
	webUndisturbed()

	l.Apply("cluster", "[node]\nmax_parallel = 3\n")
	n1.Holdfast("config", "set", "cluster", "node.max_parallel=4")
	n1.Holdfast("config", "rollback", "cluster")
	require.Equal(t, "3", n1.Holdfast("config", "get", "cluster", "node.max_parallel"))

	n1.Holdfast("delete", "web")
	l.Apply("web", web.text(n1))
	require.Contains(t, n1.CLI("config", "rollback", "web").Stderr, "no earlier revision")
	otherUndisturbed()
}

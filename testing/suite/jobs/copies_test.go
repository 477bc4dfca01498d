package jobs

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func syncLab(t *testing.T) (l *lab.Lab, n1, n2, n3 *lab.Node) {
	t.Parallel()
	sandbox.NeedProgram(t, "rsync")
	sandbox.NeedRoot(t, "rsync's daemon")
	l = lab.New(t, lab.Config{})
	return l, l.Node("n1"), l.Node("n2"), l.Node("n3")
}

// applyMirrored applies a service that has a directory of its own name, an app, and a sync of that directory.
func applyMirrored(l *lab.Lab, name, general, more string) {
	apply(l, name, general, "[fs#1]\ntype = directory\npath = "+lab.Local+"/"+name+"\n", idleApp, mirror(name)+more)
}

func write(n *lab.Node, name, text string) {
	n.Sh("cd " + lab.Local + "; mkdir -p " + filepath.Dir(name) + "; echo " + text + " > " + name)
}

func waitHas(l *lab.Lab, name, text string, nodes ...*lab.Node) {
	for _, n := range nodes {
		l.Wait(name+" to reach "+n.Name, func() bool { return read(n, name) == text })
	}
}

// setAside waits for status to name a node's diverged files, and returns one of them.
func setAside(t *testing.T, l *lab.Lab, n *lab.Node, service, name string) string {
	note := service + " on " + n.Name + ": files of sync#1 that had diverged are set aside in "
	waitSays(l, n, note, "status")
	dir := regexp.MustCompile(note + `(\S+);`).FindStringSubmatch(n.CLI("status").Stdout)[1]
	text, err := os.ReadFile(n.Path(dir + "/" + name))
	require.NoError(t, err)
	return string(text)
}

func TestNoCommandStartsAServiceOnOldData(t *testing.T) {
	l, n1, n2, n3 := syncLab(t)

	t.Run("a stop syncs, and a change by hand afterwards is kept", func(t *testing.T) {
		write(n1, "shop/file", "old")
		applyMirrored(l, "shop", "", "")
		waitHas(l, "shop/file", "old", n2, n3)
		n1.Holdfast("switch", "shop", "--to", "n2")
		write(n2, "shop/file", "newer")
		n1.Holdfast("stop", "shop")
		n1.Holdfast("start", "shop")
		l.WaitUp("shop", n1)
		n1.Holdfast("sync", "shop")
		waitHas(l, "shop/file", "newer", n1, n2, n3)

		n1.Holdfast("switch", "shop", "--to", "n3")
		n1.Holdfast("stop", "shop")
		write(n3, "shop/file", "mended")
		requireFails(t, n1, "which is on n3", "start", "shop", "--to", "n1")
		n1.Holdfast("start", "shop")
		l.WaitUp("shop", n3)
		waitHas(l, "shop/file", "mended", n1, n2)
		require.NotContains(t, n1.CLI("status").Stdout, "set aside")
	})

	t.Run("a change by hand to a subgroup's files is kept", func(*testing.T) {
		write(n2, "part/file", "old")
		l.Apply("part", "[DEFAULT]\nnodes = n1 n2 n3\n"+idleApp+mirror("part"))
		apply(l, "whole", "subgroups = part", idleApp)
		waitHas(l, "part/file", "old", n1, n3)
		l.WaitUp("whole", n2)
		n1.Holdfast("stop", "whole")
		write(n2, "part/file", "mended")
		n1.Holdfast("start", "whole")
		l.WaitUp("whole", n2)
		waitHas(l, "part/file", "mended", n1, n3)
	})

	t.Run("a source that is added during a stop is found where the service ran", func(*testing.T) {
		write(n3, "grown/file", "one")
		apply(l, "grown", "", idleApp, mirror("grown"))
		waitHas(l, "grown/file", "one", n1, n2)
		write(n3, "forgotten/file", "only")
		n1.Holdfast("stop", "grown")
		apply(l, "grown", "", idleApp, "[sync#1]\nsrc = "+lab.Local+"/grown "+lab.Local+"/forgotten\ndst = "+lab.Local)
		n1.Holdfast("start", "grown")
		l.WaitUp("grown", n3)
		waitHas(l, "forgotten/file", "only", n1, n2)
	})

	t.Run("a new service starts where its data is", func(*testing.T) {
		write(n2, "seeded/file", "only")
		applyMirrored(l, "seeded", "", "schedule = @10m")
		l.WaitUp("seeded", n2)
		waitHas(l, "seeded/file", "only", n1, n2, n3)
	})

	t.Run("files without a history that differ wait for the operator's choice", func(t *testing.T) {
		write(n1, "renamed/file", "stale")
		write(n2, "renamed/file", "newest")
		l.Apply("renamed", "[DEFAULT]\nnodes = n1 n2 n3\n"+idleApp+mirror("renamed"))
		requireFails(t, n1, "differ from those on n2", "start", "renamed")
		n1.Holdfast("start", "renamed", "--to", "n2")
		waitHas(l, "renamed/file", "newest", n1, n3)
	})

	t.Run("a failure hands the latest data over", func(t *testing.T) {
		apply(l, "frail", "recovery = relocate", "[app#1]\ntype = simple\nstart = sleep 601\n", mirror("frail"))
		l.WaitUp("frail", n1)
		write(n1, "frail/file", "first")
		waitHas(l, "frail/file", "first", n2, n3)
		write(n1, "frail/file", "latest")
		n1.Process("sleep", "601").Kill()
		l.WaitUp("frail", n2)
		require.Equal(t, "latest", read(n2, "frail/file"))
	})

	t.Run("a move to a node that gets no copy needs the operator's word", func(t *testing.T) {
		write(n1, "barred/file", "real")
		applyMirrored(l, "barred", "env = PRD", "")
		l.WaitUp("barred", n1)
		requireFails(t, n1, "nothing was copied", "sync", "barred")
		requireFails(t, n1, "a PRD service does not sync from n1", "switch", "barred")
		requireFails(t, n1, "holdfast switch barred --to n2 --accept-data-loss", "switch", "barred", "--to", "n2")
		waitSays(l, n1, "n2 gets no copy of sync#1", "explain", "barred")
		waitSays(l, n1, "lacks the data of sync#1", "simulate", "--fail", "n1")
		l.WaitUp("barred", n1)

		accepted := n1.CLI("switch", "barred", "--to", "n2", "--accept-data-loss")
		require.Zero(t, accepted.Status, accepted.Stderr)
		require.Contains(t, accepted.Stdout, "running on n2; it was accepted that n2 gets no copy of sync#1")
		waitSays(l, n1, "the loss of data is accepted", "events")
		require.Equal(t, "real", read(n1, "barred/file"))
	})

	t.Run("a mount beneath the source moves too", func(t *testing.T) {
		n1.Sh("cd " + lab.Local + "; mkdir -p nested/part; mount -t tmpfs part nested/part")
		applyMirrored(l, "nested", "", "")
		l.WaitUp("nested", n1)
		write(n1, "nested/part/file", "deep")
		n1.Holdfast("switch", "nested", "--to", "n2")
		require.Equal(t, "deep", read(n2, "nested/part/file"))
	})

	t.Run("a flex instance starts once it has the data", func(*testing.T) {
		write(n1, "farm/file", "page")
		apply(l, "farm", "topology = flex\nflex_target = 3",
			"[app#1]\ntype = simple\nstart = sh -c 'cp "+lab.Local+"/farm/file "+lab.Local+"/seen; exec sleep 600'\n", mirror("farm"))
		waitHas(l, "seen", "page", n1, n2, n3)
	})

	t.Run("a service that is deleted and applied again finds its newest copy", func(*testing.T) {
		write(n2, "seeded/file", "final")
		n1.Holdfast("delete", "seeded")
		n1.Sh("rm -r " + lab.Local + "/seeded")
		applyMirrored(l, "seeded", "", "")
		l.WaitUp("seeded", n2)
		waitHas(l, "seeded/file", "final", n1)
	})

	t.Run("a purge leaves no copy", func(*testing.T) {
		applyMirrored(l, "purged", "", "")
		l.WaitUp("purged", n1)
		write(n1, "purged/file", "private")
		waitHas(l, "purged/file", "private", n2, n3)
		n1.Holdfast("purge", "--yes", "purged")
		for _, n := range l.Nodes() {
			n.Must("test", "!", "-e", lab.Local+"/purged")
		}
	})
}

func TestNoLossOfANodeStartsAServiceOnOldData(t *testing.T) {
	l, n1, n2, n3 := syncLab(t)
	for _, name := range []string{"missed", "crashed", "unsent", "given-up"} {
		write(n1, name+"/file", "one")
	}
	n1.Sh("head -c 9000000 /dev/zero | tee " + lab.Local + "/unsent/big > " + lab.Local + "/given-up/big")
	applyMirrored(l, "missed", "", "")
	applyMirrored(l, "crashed", "", "")
	applyMirrored(l, "unsent", "", "bwlimit = 1")
	applyMirrored(l, "given-up", "", "bwlimit@n1 = 1")
	waitHas(l, "missed/file", "one", n2, n3)
	waitHas(l, "crashed/file", "one", n2, n3)
	l.WaitUp("unsent", n1)
	l.WaitUp("given-up", n1)

	n2.PowerOff()
	waitSays(l, n1, "n2 is down", "explain", "missed")
	write(n1, "missed/file", "two")
	n1.Holdfast("sync", "missed")
	n2.PowerOn()
	waitSays(l, n1, "n2 comes before n3", "explain", "missed")
	write(n1, "crashed/file", "survived")
	n1.PowerOff()

	t.Run("a node that missed a sync is passed over", func(*testing.T) {
		l.WaitUp("missed", n3)
		waitHas(l, "missed/file", "two", n2, n3)
	})
	t.Run("a service whose first sync had not ended waits, or is told not to", func(*testing.T) {
		waitSays(l, n3, "n2 lacks the data of sync#1, which is on n1 (down)", "explain", "unsent")
		waitSays(l, n3, "holdfast start unsent --to n2 --accept-data-loss", "status")
		n3.Holdfast("start", "given-up", "--to", "n2", "--accept-data-loss")
		write(n2, "given-up/file", "anew")
	})
	l.WaitUp("crashed", n2)
	requireFails(t, n3, "n1 is down, and would keep its copy", "purge", "--yes", "crashed")
	n1.PowerOn()
	t.Run("it starts again where its data is", func(t *testing.T) {
		l.WaitUp("unsent", n1)
		require.Equal(t, "one", read(n1, "unsent/file"))
	})
	t.Run("what survived the crash is set aside", func(t *testing.T) {
		require.Equal(t, "survived\n", setAside(t, l, n1, "crashed", "file"))
		require.Equal(t, "one\n", setAside(t, l, n1, "given-up", "file"))
		n1.Holdfast("giveback", "given-up")
		require.Equal(t, "anew", read(n1, "given-up/file"))
	})
}

func TestASyncThatCannotWorkLeavesNoServiceDown(t *testing.T) {
	l, n1, n2, n3 := syncLab(t)
	write(n1, "picky/file", "one")
	l.Apply("picky", "[DEFAULT]\nnodes = n1 n2 n3\n"+idleApp+mirror("picky")+"dstfs = "+lab.Local+"/picky")
	apply(l, "leader", "subgroups = picky", idleApp)
	l.WaitUp("leader", n1)

	t.Run("a subgroup's sync can be asked for", func(t *testing.T) {
		requireFails(t, n1, "is not mounted on n2", "sync", "picky")
	})
	t.Run("a subgroup's last sync calls its leader's switch off", func(t *testing.T) {
		for range 2 {
			requireFails(t, n1, "subgroup picky stays on n1", "switch", "leader", "--to", "n2")
			l.WaitUp("leader", n1)
		}
	})
	t.Run("and its drain", func(*testing.T) {
		write(n2, "fussy/file", "one")
		l.Apply("fussy", "[DEFAULT]\nnodes = n1 n2 n3\n"+idleApp+mirror("fussy")+"dstfs = "+lab.Local+"/fussy")
		apply(l, "chief", "subgroups = fussy", idleApp)
		l.WaitUp("chief", n2)
		n1.Holdfast("node", "drain", "n2", "--no-wait")
		waitSays(l, n1, "waits for a last sync from n2", "explain", "chief")
		l.WaitUp("chief", n2)
	})
	t.Run("a drained node without its standby mount holds up no move", func(t *testing.T) {
		for _, n := range l.Nodes() {
			n.Sh("mkdir " + lab.Local + "/disk")
		}
		write(n1, "disk/file", "one")
		apply(l, "bound", "",
			"[fs#1]\ntype = bind\nstandby = true\ndev = "+lab.Local+"/disk\nmnt = "+lab.Local+"/bound", idleApp, mirror("bound"))
		waitHas(l, "bound/file", "one", n3)
		write(n1, "bound/file", "two")
		n1.Holdfast("switch", "bound", "--to", "n3")
		require.Equal(t, "two", read(n3, "bound/file"))
	})
}

func TestAServiceThatStartsAtBootFindsItsNewestCopy(t *testing.T) {
	l, n1, n2, n3 := syncLab(t)
	write(n3, "early/file", "one")
	l.Apply("early", "[DEFAULT]\nnodes = n1 n2 n3\norchestrate = start\n"+idleApp+mirror("early"))
	n1.Holdfast("start", "early")
	waitHas(l, "early/file", "one", n1, n2)
	write(n3, "early/file", "two")
	n3.PowerOff()
	waitSays(l, n1, "n3 is down", "explain", "early")
	n3.PowerOn()
	l.WaitUp("early", n3)
	waitHas(l, "early/file", "two", n1, n2)
}

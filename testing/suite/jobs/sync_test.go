package jobs

import (
	"context"
	"io"
	"net"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/peer"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func mirror(dir string) string {
	return "[sync#1]\nsrc = " + lab.Local + "/" + dir + "/\ndst = " + lab.Local + "/" + dir + "\n"
}

// carry opens a stream as the agent of one of the lab's nodes would, and returns how that ends.
func carry(t *testing.T, from, to *lab.Node, request port.SyncRequest) error {
	own, err := peer.LoadKey(from.StateDir)
	require.NoError(t, err)
	other, err := peer.LoadKey(to.StateDir)
	require.NoError(t, err)
	var allowed peer.AllowList
	allowed.Set([]*cluster.Allowed{{Node: to.Name, Key: other.Public()}})

	// The lab's network is reached through a port of the test's own.
	far, err := from.Dial(t.Context(), "tcp", net.JoinHostPort(to.IP, lab.AgentPort))
	require.NoError(t, err)
	defer far.Close()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		if near, err := listener.Accept(); err == nil {
			defer near.Close()
			go io.Copy(far, near) //nolint:errcheck // the call fails
			_, _ = io.Copy(near, far)
		}
	}()
	ctx, cancel := context.WithTimeout(t.Context(), lab.WaitLimit)
	defer cancel()
	stream, err := peer.NewClient(own, &allowed).Carry(ctx, &cluster.Member{Node: to.Name, Address: listener.Addr().String()}, request)
	require.NoError(t, err)
	_, err = io.ReadAll(stream)
	return err
}

func TestSyncsCopyDataToTheOtherNodes(t *testing.T) {
	t.Parallel()
	sandbox.NeedProgram(t, "rsync")
	sandbox.NeedRoot(t, "rsync's daemon")
	l := lab.New(t, lab.Config{})
	n1, n2, n3 := l.Node("n1"), l.Node("n2"), l.Node("n3")

	t.Run("a service with no shared disk moves with its latest data", func(t *testing.T) {
		program := l.WriteFile("writer", `
			#!/bin/sh
			mkdir -p `+lab.Local+`/web && cd `+lab.Local+`/web
			trap 'echo "stopped on $HOLDFAST_NODE" >> diary; exit' TERM
			echo $HOLDFAST_FENCING_TOKEN > token-$HOLDFAST_NODE
			echo "started on $HOLDFAST_NODE" >> diary
			sleep 600 & wait`)
		apply(l, "web", "", "[app#1]\ntype = simple\nstart = "+program, mirror("web"))
		l.Wait("the first start", func() bool { return read(n1, "web/diary") != "" })
		l.WaitUp("web", n1)
		n2.Holdfast("sync", "web")
		require.Equal(t, "started on n1", read(n3, "web/diary"))
		waitSays(l, n3, "the copy on n2 is", "status", "web", "-o", "json")

		n1.Holdfast("switch", "web", "--to", "n2")
		l.Wait("the second start", func() bool { return read(n2, "web/diary") == "started on n1\nstopped on n1\nstarted on n2" })
		n1.Holdfast("sync", "web")
		require.Equal(t, read(n2, "web/diary"), read(n1, "web/diary"))
	})

	t.Run("a stale token is refused", func(t *testing.T) {
		stale := port.SyncRequest{Service: "web", Resource: "sync#1", Token: tokenIn(t, read(n1, "web/token-n1"))}
		require.ErrorContains(t, carry(t, n1, n3, stale), "n1 does not own web under the fencing token")
		require.ErrorContains(t, carry(t, n2, n3, stale), "n2 does not own web under the fencing token")
	})

	t.Run("only the receiver's destination is written", func(t *testing.T) {
		n1.Sh("mkdir " + lab.Local + "/site; echo new > " + lab.Local + "/site/page")
		n2.Sh("cd " + lab.Local + "; mkdir site asked; echo outdated > site/page") // of another size, as both may get the same time
		apply(l, "site", "", idleApp, mirror("site")+"dst@n1 = "+lab.Local+"/asked\ndisable@n3 = true\noptions = --backup --backup-dir=../asked")
		waitSays(l, n1, "differ from those on n2", "explain", "site") // though n1 receives elsewhere
		n1.Holdfast("start", "site", "--to", "n1")
		n1.Holdfast("sync", "site")
		require.Equal(t, "new", read(n2, "site/page"))
		require.Empty(t, n2.Must("ls", "-A", lab.Local+"/asked"))
		require.NoDirExists(t, n3.LocalPath("site"))
	})

	t.Run("an unmounted source leaves the targets as they were", func(t *testing.T) {
		apply(l, "vault", "fencing = lease\nrecovery = none", idleApp, "[fs#1]\ntype = tmpfs\nmnt = "+lab.Local+"/vault",
			"[sync#1]\nsrc = "+lab.Local+"/vault/\ndst = "+lab.Local+"/vault-copy")
		l.WaitUp("vault", n1)
		n1.Sh("echo gold > " + lab.Local + "/vault/bar")
		n1.Holdfast("sync", "vault")
		n1.Must("umount", lab.Local+"/vault")
		requireFails(t, n1, "fs#1", "sync", "vault")
		require.Equal(t, "gold", read(n2, "vault-copy/bar"))
	})

	t.Run("a move whose last sync fails is called off", func(t *testing.T) {
		n1.Sh("mkdir " + lab.Local + "/picky")
		apply(l, "picky", "", idleApp, mirror("picky")+"dstfs = "+lab.Local+"/picky")
		l.WaitUp("picky", n1)
		requireFails(t, n1, "is not mounted on n2", "switch", "picky", "--to", "n2")
		l.WaitUp("picky", n1)
	})

	t.Run("a sync that finds another under way sends what that has missed", func(t *testing.T) {
		n1.Sh("mkdir " + lab.Local + "/twice; touch " + lab.Local + "/twice/first")
		apply(l, "twice", "", idleApp, mirror("twice")+"blocking_post_run = "+l.WriteFile("held", "#!/bin/sh\n"+whileHeld))
		l.WaitUp("twice", n1)
		n1.Holdfast("sync", "twice")
		overtake(t, l, n1, "echo news > "+lab.Local+"/twice/late", "sync", "twice")
		require.Equal(t, "news", read(n3, "twice/late"))
	})

	t.Run("a takeover ends the old owner's sync, and a node that is down goes stale", func(t *testing.T) {
		n1.Sh("mkdir " + lab.Local + "/slow; cd " + lab.Local + "/slow; for i in $(seq 40); do echo $i > old$i; done")
		apply(l, "slow", "", idleApp, mirror("slow")+"bwlimit = 10")
		l.WaitUp("slow", n1)
		n1.Holdfast("sync", "slow")
		before := n1.Sh("cd " + lab.Local + "/slow; cksum *; rm old*; for i in $(seq 40); do head -c 9000 /dev/urandom > new$i; done")
		n1.Holdfast("sync", "slow", "--no-wait")
		for _, n := range []*lab.Node{n2, n3} {
			l.Wait("a new file to reach "+n.Name, func() bool {
				arrived, _ := filepath.Glob(n.LocalPath(".holdfast-sync.*/stage/new*"))
				return len(arrived) > 0
			})
		}
		n1.PowerOff()
		owner := l.WaitUp("slow", n2, n3)
		require.Equal(t, before, owner.Sh("cd "+lab.Local+"/slow; cksum *"))
		l.Wait("the receives to end", func() bool { return len(n2.Processes("rsync"))+len(n3.Processes("rsync")) == 0 })

		n2.Sh("echo later > " + lab.Local + "/web/news")
		n2.Holdfast("sync", "web")
		require.Equal(t, "later", read(n3, "web/news"))
		waitSays(l, n3, "the copy on n1 is stale", "status", "web", "-o", "json")
	})
}

func tokenIn(t *testing.T, text string) cluster.Token {
	token, err := strconv.ParseUint(text, 10, 64)
	require.NoError(t, err)
	return cluster.Token(token)
}

package managed

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

var garbage = bytes.Repeat([]byte("garbage!"), 4096)

// bootDamaged has the node lose power, and come back with garbage for Raft's log.
func bootDamaged(t *testing.T, l *lab.Lab, n *lab.Node) {
	n.PowerOff()
	require.NoError(t, os.WriteFile(consulFile(n, "data/raft/raft.db"), garbage, 0o600))
	n.PowerOn()
	n.Start("holdfast", "agent")
	l.WaitOK("status to give Consul's error", func() error {
		if said := n.CLI("status").Stdout; !strings.Contains(said, "cannot start on this node") {
			return errors.New(said)
		}
		return nil
	})
}

func TestADamagedConsulServerIsRepairedOnlyIfTheOthersHaveItsData(t *testing.T) {
	t.Parallel()
	l := bareMachines(t, 3)
	n1, n2, n3 := l.Node("n1"), l.Node("n2"), l.Node("n3")
	n1.Holdfast("cluster", "init")
	n1.Start("holdfast", "agent")
	settled(t, n1)
	for _, n := range []*lab.Node{n2, n3} {
		n.Sh(joinLine(t, n1, n))
		l.Wait("the wait for "+n.Name+" to run out", func() bool {
			result := n1.CLI("cluster", "consul", "--wait", "--timeout", "1s")
			require.NotZero(t, result.Status, result.Stdout)
			return strings.Contains(result.Stderr, "waiting for "+n.Name+" to come up")
		})
		n.Start("holdfast", "agent")
		settled(t, n1)
	}
	settled(t, n3)
	refused(t, n3, "this node's Consul works", "node", "repair-consul")

	bootDamaged(t, l, n3)
	shown := n3.CLI("cluster", "consul")
	t.Log(n3.CLI("status").Stdout, shown.Stdout)
	require.Equal(t, 1, shown.Status)
	require.Regexp(t, `(?s)cannot start on this node: [^\n]*invalid database.*last lines of /.*holdfast node repair-consul`, shown.Stdout)
	n1.Holdfast("node", "label", "rack=a")

	n2.PowerOff()
	refused(t, n3, "the other servers have no quorum without this one", "node", "repair-consul")
	require.Equal(t, string(garbage), read(t, consulFile(n3, "data/raft/raft.db")))
	t.Log(n1.CLI("status").Stdout, n1.CLI("cluster", "consul").Stdout)

	n2.PowerOn()
	n2.Start("holdfast", "agent")
	l.WaitMembers(n1, n2)
	said := n3.Holdfast("node", "repair-consul")
	kept, err := filepath.Glob(consulFile(n3, "data.before-repair.*"))
	require.NoError(t, err)
	require.Len(t, kept, 1)
	require.Contains(t, said, kept[0])
	require.Equal(t, string(garbage), read(t, kept[0]+"/raft/raft.db"))
	l.WaitMembers(n1, n2, n3)

	n1.PowerOff() // the repaired server is now needed for the quorum
	l.WaitOK("a write without n1", func() error { return n3.CLI("node", "label", "rack=c").Err() })
	require.Regexp(t, `n1 .*rack=a`, n3.Holdfast("node", "list"))
}

func TestTheOnlyConsulServerIsNeverWiped(t *testing.T) {
	t.Parallel()
	l, n := loneManagedNode(t)
	bootDamaged(t, l, n)
	refused(t, n, "has the only copy of its data", "node", "repair-consul")
	require.Equal(t, string(garbage), read(t, consulFile(n, "data/raft/raft.db")))
}

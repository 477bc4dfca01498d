package managed

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func loneManagedNode(t *testing.T) (*lab.Lab, *lab.Node) {
	l := bareMachines(t, 1)
	n := l.Node("n1")
	n.Holdfast("cluster", "init")
	n.Start("holdfast", "agent")
	settled(t, n)
	return l, n
}

// Consul 1.15.3 and later refuse to start on either file. Earlier ones leave it alone, so its removal is checked too.
func TestTheManagedConsulStartsAfterALongAbsence(t *testing.T) {
	t.Parallel()
	l, n := loneManagedNode(t)
	n.Holdfast("node", "label", "rack=a")
	lastSeen := consulFile(n, "data/server_metadata.json")
	for _, text := range []string{fmt.Sprintf(`{"last_seen_unix":%d}`, time.Now().AddDate(0, 0, -8).Unix()), ""} {
		n.PowerOff()
		require.NoError(t, os.WriteFile(lastSeen, []byte(text), 0o600))
		n.PowerOn()
		n.Start("holdfast", "agent")
		settled(t, n)
		l.WaitMembers(n)
		require.Contains(t, n.Holdfast("node", "list", "-o", "json"), "rack")
		if found, err := os.ReadFile(lastSeen); err == nil {
			require.NotEqual(t, text, string(found))
		}
	}
}

func TestTheManagedConsulGivesALocalUserNothing(t *testing.T) {
	t.Parallel()
	sandbox.NeedRoot(t, "another user")
	_, n := loneManagedNode(t)
	for _, name := range []string{"token", "config.json", "charter.json", "identity.pem", "api.sock", "data"} {
		result := n.Run("setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups", "stat", consulFile(n, name))
		require.Contains(t, result.Stderr, "Permission denied", name)
	}
	for _, command := range []string{"kv get -recurse holdfast/", "acl token list", "operator raft list-peers", "keyring -list", "info"} {
		output := n.Run("consul", strings.Fields(command)...)
		require.NotContains(t, output.Stdout, "holdfast/", command)
		if !strings.HasPrefix(command, "kv") {
			require.NotZero(t, output.Status, command)
		}
	}
	anonymous := localConsul(t, n, "")
	_, _, err := anonymous.Snapshot().Save(nil)
	require.ErrorContains(t, err, "403")
	_, _, err = anonymous.ACL().Bootstrap()
	require.ErrorContains(t, err, "blocked")
	require.ErrorContains(t, anonymous.Agent().Leave(), "403")
}

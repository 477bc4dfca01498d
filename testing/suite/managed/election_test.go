package managed

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/consul/managed"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

// elections counts, in the logs of the nodes' Consuls, those that were won and those that Raft's timers began.
func elections(t *testing.T, nodes []*lab.Node) (won, timedOut int) {
	t.Helper()
	for _, n := range nodes {
		paths, err := filepath.Glob(consulFile(n, "consul*.log"))
		require.NoError(t, err)
		for _, path := range paths {
			log := strings.ToLower(read(t, path))
			won, timedOut = won+strings.Count(log, "election won"), timedOut+strings.Count(log, "timeout reached")
		}
	}
	return won, timedOut
}

func TestALostLeaderIsReplacedWithoutWaitingForRaftsTimers(t *testing.T) {
	l := lab.New(t, lab.Config{NodeConfig: lab.NodeConfig{Consul: lab.ManagedConsul}})
	// On a busy machine the timers may be first, so it gets more tries.
	l.Wait("an election that no timer began", func() bool {
		roles, _ := settled(t, l.Node("n1"))
		if len(roles[managed.Leader]) == 0 || len(roles[managed.Server]) < 2 {
			return false
		}
		leader := l.Node(roles[managed.Leader][0])
		rest, process := l.Except(leader), leader.ConsulProcess()
		wonBefore, timedOutBefore := elections(t, rest)
		process.Freeze()
		defer process.Thaw()
		l.Wait("another leader", func() bool {
			won, _ := elections(t, rest)
			return won > wonBefore
		})
		_, timedOut := elections(t, rest)
		return timedOut == timedOutBefore
	})
}

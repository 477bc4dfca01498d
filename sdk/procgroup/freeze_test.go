package procgroup_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestAFrozenGroupStandsStillUntilItIsThawedOrKilled(t *testing.T) {
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		group, tally := procgroup.Open(root+"/engine-c0ffee"), filepath.Join(t.TempDir(), "tally")
		writer := start(t, procgroup.Open(group.Path()+"/inner"), "while echo >>"+tally+"; do sleep 0.001; done")
		around, found := procgroup.Around(writer.Process.Pid, "c0ffee")
		require.Equal(t, group.Freezable(), found)
		if !found {
			require.NoError(t, group.Kill())
			return
		}
		require.Equal(t, group.Path(), around.Path())
		size := func() int { text, _ := os.ReadFile(tally); return len(text) }

		require.NoError(t, group.Freeze(t.Context()))
		frozenAt := size()
		require.Never(t, func() bool { return size() != frozenAt }, 100*time.Millisecond, 10*time.Millisecond)
		require.NoError(t, group.Thaw())
		require.Eventually(t, func() bool { return size() > frozenAt }, timeout, time.Millisecond)

		require.NoError(t, group.Freeze(t.Context()))
		require.NoError(t, group.Kill())
		require.NoError(t, waitEmpty(t, group, timeout))
	})
}

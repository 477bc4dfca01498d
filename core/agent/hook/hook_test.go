package hook

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

func start(script, dir string, timeout time.Duration) *Hook {
	return Start(Config{Command: []string{"sh", "-c", script}, Timeout: timeout, StateDir: dir, Log: hclog.NewNullLogger()})
}

func TestAStuckCommandCostsEventsAndNoTime(t *testing.T) {
	h := start("sleep 1000", t.TempDir(), time.Hour)
	for range 2 * Backlog {
		h.Tell(cluster.Event{})
	}
	h.Close()
	_, dropped := h.Counts()
	require.InDelta(t, Backlog, dropped, 1)
}

func TestACommandPastItsTimeoutMakesWayForTheNext(t *testing.T) {
	dir := t.TempDir()
	h := start(`[ "$HOLDFAST_EVENT_MESSAGE" != hang ] || sleep 1000; printf %s "$HOLDFAST_EVENT_MESSAGE" >"$HOLDFAST_STATE_DIR/seen"`,
		dir, 2*time.Second)
	defer h.Close()
	h.Tell(cluster.Event{Message: "hang"})
	h.Tell(cluster.Event{Message: "$(id); `id`\x00"})
	require.Eventually(t, func() bool {
		seen, _ := os.ReadFile(filepath.Join(dir, "seen"))
		return string(seen) == "$(id); `id`"
	}, time.Minute, 10*time.Millisecond)
	failed, _ := h.Counts()
	require.EqualValues(t, 1, failed)
}

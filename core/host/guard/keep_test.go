package guard

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// removeRunDir goes on until it has won against those that put their files back.
func (h *host) removeRunDir() {
	h.wait("the run directory is removed", func() bool { return os.RemoveAll(h.config.Dirs.Run) == nil })
}

func TestGuardThatIsLostWithItsFilesIsReplacedWithoutACut(t *testing.T) {
	h := newHost(t)
	client := h.leased()
	web, old := h.run(client, "web"), h.guard()
	h.removeRunDir()
	h.kill(old)
	h.extend(client, time.Hour)
	records, err := h.files.readRecords()
	require.NoError(t, err)
	require.Equal(t, web.record, records["web"])
	require.True(t, web.up())
	h.extend(client, 0)
	web.awaitCut()
}

func TestNextAgentFindsTheRecordsAndTheDeadlineAfterARemoval(t *testing.T) {
	h := newHost(t)
	h.config.Lease = time.Minute // the client replaces a guard that takes a third of that to answer
	client := h.leased()
	web, old := h.run(client, "web"), h.guard()
	deadline := h.extend(client, time.Hour)
	client.Part(Restarting)
	h.removeRunDir()
	h.wait("the guard is back in its place", func() bool {
		_, err := os.Stat(h.files.socket())
		return err == nil && h.guard() == old
	})
	require.NoError(t, Restore(h.config.Dirs.Run, h.config.Dirs.State))
	_, inherited := h.connect()
	require.Equal(t, deadline, inherited.Deadline)
	require.Equal(t, web.record, inherited.Records["web"])
	require.True(t, web.up())
}

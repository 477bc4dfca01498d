package machine

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func TestIDIsSteadyAndTellsCopiesAtOtherAddressesApart(t *testing.T) {
	id := func(listen string) string {
		found, err := ID(netip.MustParseAddr(listen))
		require.NoError(t, err)
		return found
	}
	first := id("127.0.0.1")
	require.NotEqual(t, first, id("127.0.0.2"))
	require.Equal(t, first, id("127.0.0.1"))
}

func TestResetIsToldInTheNextBootOnly(t *testing.T) {
	state := t.TempDir()
	boot := func() *port.Reset {
		run := t.TempDir()
		require.NoError(t, TakeReset(state, run))
		reset, err := ReadReset(run)
		require.NoError(t, err)
		return reset
	}
	reset := port.Reset{Reason: "monitor_action reboot", Service: "web", Resource: "app#1"}
	require.NoError(t, NoteReset(state, reset))
	require.Equal(t, &reset, boot())
	require.Nil(t, boot())

	require.NoError(t, NoteReset(state, reset))
	require.NoError(t, WithdrawReset(state))
	require.Nil(t, boot())
}

func TestStoredNoteDecodesWhole(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "reset.json"), []byte(`{"reason":"why","service":"web","resource":"app#1"}`), 0o600))
	reset, err := ReadReset(dir)
	require.NoError(t, err)
	require.Equal(t, &port.Reset{Reason: "why", Service: "web", Resource: "app#1"}, reset)
}

func TestLoadIsInPercent(t *testing.T) {
	load := Load()
	require.Positive(t, load.MemoryFree)
	require.LessOrEqual(t, max(load.MemoryFree, load.SwapFree), 100)
}

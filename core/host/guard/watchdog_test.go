package guard

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// withWatchdog returns a guard with one service, and an ordinary file as its armed device.
func withWatchdog(t *testing.T) (g *guard, written func() string) {
	dir := t.TempDir()
	device, err := os.Create(filepath.Join(dir, "watchdog"))
	require.NoError(t, err)
	g = &guard{
		targets: targets{items: map[spec.Path][]sdk.Cut{"db": nil}}, dirs: Dirs{State: dir}, files: files(dir),
		log: hclog.NewNullLogger(), notes: make(chan *port.Reset, 1),
		wanted: Watchdog{Device: device.Name()}, bound: true, watchdog: &armedWatchdog{file: device, timeout: time.Minute},
	}
	g.deadlineFile, err = g.files.openDeadline()
	require.NoError(t, err)
	return g, func() string {
		text, err := os.ReadFile(device.Name())
		require.NoError(t, err)
		return string(text)
	}
}

func TestWatchdogIsFedOnlyUnderALeaseOrWithAllStopped(t *testing.T) {
	g, written := withWatchdog(t)
	fed := func(r request) bool {
		before := written()
		require.Equal(t, reply{Watchdog: time.Minute}, g.obey(&r))
		g.enforce()
		return written() != before
	}
	future, past := boottime.Now().Add(time.Hour), boottime.Now()
	require.True(t, fed(request{Deadline: &future}))
	require.False(t, fed(request{Deadline: &past}))
	require.Contains(t, (<-g.notes).Reason, "[db]")
	require.False(t, fed(request{}))
	require.True(t, fed(request{Item: &item{Service: "db"}}))
	require.Nil(t, <-g.notes, "the note is withdrawn")
}

func TestWatchdogIsDisarmedForASuccessorOnlyWithAllStopped(t *testing.T) {
	g, written := withWatchdog(t)
	require.NoError(t, g.makeWay())
	require.Empty(t, written())
	clear(g.items)
	require.NoError(t, g.makeWay())
	require.Equal(t, "V", written())
}

func TestArmedWatchdogOutlastsAgentsThatDoNotAskForIt(t *testing.T) {
	g, written := withWatchdog(t)
	g.obey(&request{Hello: &hello{}})
	require.NotEmpty(t, written())
}

func TestRestartedGuardDoesNotOpenTheWatchdogWithoutALease(t *testing.T) {
	g, _ := withWatchdog(t)
	g.watchdog = nil
	require.NoError(t, g.reconcileWatchdog())
	g.deadline = boottime.Now().Add(time.Hour)
	require.ErrorContains(t, g.reconcileWatchdog(), "is not a watchdog device")
}

func TestMistypedWatchdogCanBeCorrectedWhileServicesRun(t *testing.T) {
	h := newHost(t)
	client := h.leased()
	web := h.run(client, "web")
	client.Part(Restarting)

	h.config.Watchdog = Watchdog{Device: filepath.Join(t.TempDir(), "wachdog"), Timeout: time.Minute}
	_, _, err := Connect(h.config)
	require.ErrorContains(t, err, "wachdog")

	h.config.Watchdog = Watchdog{}
	h.connect()
	require.True(t, web.up())
}

//go:build !race

package guard

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const (
	guestWatchdog = "/dev/watchdog"
	// journalVariable names the file in which a test in a guest notes how far it has got.
	journalVariable = "HOLDFAST_WATCHDOG_JOURNAL"
)

// starve arms the guest's watchdog and never feeds it again. It closes the device,
// as a dying guard does, when most of the time to the reset has passed.
func starve(t *testing.T, timeout, closeAfter time.Duration) {
	note := func(text string) { require.NoError(t, os.WriteFile(os.Getenv(journalVariable), []byte(text), 0o600)) }
	armed, err := Watchdog{Device: guestWatchdog, Timeout: timeout}.arm()
	require.NoError(t, err)
	promised := time.After(armed.timeout)
	note("armed")
	time.Sleep(closeAfter)
	require.NoError(t, armed.file.Close())
	<-promised
	note("alive after " + armed.timeout.String())
}

func TestTheMachineIsResetWithinTheTimeThatTheGuardStates(t *testing.T) {
	const timeout = 3 * time.Second
	for name, c := range map[string]struct {
		model      guest.WatchdogModel
		load       string
		closeAfter time.Duration
	}{
		"TCO":  {guest.TCO, "modprobe -a lpc_ich iTCO_wdt", 4 * time.Second},
		"IPMI": {guest.IPMI, "modprobe -a ipmi_si ipmi_watchdog", time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			if guest.InGuest() {
				starve(t, timeout, c.closeAfter)
				return
			}
			g := guest.Boot(t, guest.Config{Watchdog: c.model})
			g.Sh(c.load)
			program, err := os.Executable()
			require.NoError(t, err)
			journal := filepath.Join(g.Dir, "journal")
			result := g.Run("env", sandbox.InsideEnv, lab.PreparedEnv, journalVariable+"="+journal, program, "-test.run", t.Name())
			noted, _ := os.ReadFile(journal)
			require.Equal(t, "armed", string(noted), result.Stdout)
			g.Wait("the reset", func() bool { return len(g.Resets()) > 0 })
		})
	}
}

func TestWatchdogDriversSettings(t *testing.T) {
	if !guest.Inside(t, guest.Config{Watchdog: guest.IPMI}) {
		return
	}
	modprobe := func(t *testing.T, args ...string) {
		t.Helper()
		output, err := exec.CommandContext(t.Context(), "modprobe", args...).CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	wanted := Watchdog{Device: guestWatchdog, Timeout: time.Minute}
	modprobe(t, "ipmi_si")

	t.Run("an action of none is refused", func(t *testing.T) {
		modprobe(t, "ipmi_watchdog", "action=none")
		defer modprobe(t, "--remove", "ipmi_watchdog")
		_, err := wanted.arm()
		require.ErrorContains(t, err, "action=reset")
	})
	t.Run("a pretimeout comes on top of the timeout", func(t *testing.T) {
		modprobe(t, "ipmi_watchdog", "pretimeout=5")
		defer modprobe(t, "--remove", "ipmi_watchdog")
		armed, err := wanted.arm()
		require.NoError(t, err)
		require.NoError(t, armed.disarm())
		require.Equal(t, "65", attribute(ipmiParameters, "timeout"))
		require.Equal(t, 130*time.Second, armed.timeout)
		require.False(t, armed.unstoppable)
	})
	t.Run("a softdog that does not reset at once is refused", func(t *testing.T) {
		for _, parameter := range []string{"soft_noboot=1", "soft_reboot_cmd=recovery"} {
			modprobe(t, "softdog", parameter)
			_, err := wanted.arm()
			modprobe(t, "--remove", "softdog")
			name, _, _ := strings.Cut(parameter, "=")
			require.ErrorContains(t, err, "without "+name)
		}
	})
	t.Run("also when the kernel's log no longer tells", func(t *testing.T) {
		const options = "/etc/modprobe.d/softdog.conf"
		require.NoError(t, os.MkdirAll(filepath.Dir(options), 0o755))
		require.NoError(t, os.WriteFile(options, []byte("options softdog soft-noboot=1\n"), 0o600))
		modprobe(t, "softdog")
		defer modprobe(t, "--remove", "softdog")
		_, err := unix.Klogctl(unix.SYSLOG_ACTION_CLEAR, nil)
		require.NoError(t, err)
		require.Empty(t, loggedSoftdog())
		_, err = wanted.arm()
		require.NoError(t, os.Remove(options))
		require.ErrorContains(t, err, "without soft_noboot")
	})
	t.Run("a device that cannot stop is kept though it refuses the timeout", func(t *testing.T) {
		modprobe(t, "softdog", "nowayout=1", "soft_margin=600")
		armed, err := Watchdog{Device: guestWatchdog, Timeout: 24 * time.Hour}.arm()
		require.NoError(t, err)
		require.True(t, armed.unstoppable)
		require.ErrorContains(t, armed.refusal, "refuses a timeout")
		require.Equal(t, 20*time.Minute, armed.timeout)
		require.NoError(t, armed.file.Close())
	})
	t.Run("and its guard stays when the agent leaves", func(t *testing.T) {
		h := newHost(t)
		h.config.Watchdog = wanted
		client := h.leased()
		guard := h.guard()
		client.Part(Leaving)
		require.Never(t, func() bool { return !alive(guard) }, 2*longestNap, longestNap/10)
		h.leased()
		require.Equal(t, guard, h.guard())
	})
}

package script

import (
	"os"
	"os/exec"
	"testing"

	"github.com/coreos/go-systemd/v22/dbus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

var units = map[string]string{
	"web.service":       "[Service]\nExecStart=/bin/sleep 600",
	"reloading.service": "[Service]\nExecStart=/bin/sleep 600\nExecReload=/bin/touch /run/units/reloaded",
	"broken.service":    "[Service]\nType=forking\nExecStart=/bin/false",
	"unmet.service":     "[Unit]\nConditionPathExists=/no/such\n[Service]\nExecStart=/bin/sleep 600",
	"crashing.service":  "[Service]\nExecStart=/bin/sh -c 'until [ -f /run/crash ]; do sleep 0.01; done; exit 3'",
	"leaky.service":     "[Service]\nType=forking\nKillMode=none\nExecStart=/bin/sh -c 'sleep 601 &'",
	"deaf.service":      "[Service]\nType=forking\nTimeoutStopSec=600\nExecStart=/bin/sh -c 'trap \"\" TERM; sleep 601 &'",
	"impatient.service": "[Service]\nType=forking\nTimeoutStopSec=200ms\nExecStart=/bin/sh -c 'trap \"\" TERM; sleep 601 &'",
	"late.service":      "[Unit]\nAfter=holdfast.service\n[Service]\nExecStart=/bin/sleep 600",
	"timed.service":     "[Service]\nExecStart=/bin/sleep 600",
	"stack.target":      "[Unit]\nWants=front.service byhand.service common.service",
	"front.service":     "[Unit]\nRequires=back.service\nAfter=back.service\n[Service]\nExecStart=/bin/sleep 600",
	"back.service":      "[Service]\nExecStart=/bin/sleep 600",
	"byhand.service":    "[Service]\nExecStart=/bin/sleep 600",
	"common.service":    "[Service]\nExecStart=/bin/sleep 600",
	"other.service":     "[Unit]\nWants=common.service\n[Service]\nExecStart=/bin/sleep 600",
	"timed.timer":       "[Timer]\nOnActiveSec=1d",
}

func bootSystemd(t *testing.T) *dbus.Conn {
	sandbox.NeedProgram(t, "systemctl")
	sandbox.NeedProgram(t, "dbus-daemon")
	t.Cleanup(func() { stage.Sh(t, "rm -rf /run/dbus /run/systemd /run/units") })
	group := procgroup.Open(sandbox.GroupRoot(t, sandbox.CgroupV2))
	require.NoError(t, os.MkdirAll("/run/units", 0o755))
	for name, text := range units {
		require.NoError(t, os.WriteFile("/run/units/"+name, []byte(text+"\n"), 0o644))
	}
	require.NoError(t, os.Symlink("crashing.service", "/run/units/alias.service"))
	pid1 := exec.CommandContext(t.Context(), "sh", "-c", stage.Systemd)
	pid1.Stderr = os.Stderr
	require.NoError(t, group.Start(pid1))
	go pid1.Wait() //nolint:errcheck // it is killed
	var conn *dbus.Conn
	require.Eventually(t, func() bool {
		var err error
		if conn, err = dbus.NewSystemConnectionContext(t.Context()); err == nil {
			_, err = conn.SystemStateContext(t.Context())
		}
		return err == nil
	}, timeout, 10*tick)
	return conn
}

func TestUnitsOfARealSystemd(t *testing.T) {
	admin := bootSystemd(t)
	startByHand := func(t *testing.T, unit string) {
		done := make(chan string, 1)
		_, err := admin.StartUnitContext(t.Context(), unit, "replace", done)
		require.NoError(t, err)
		require.Equal(t, "done", <-done)
	}
	t.Run("conformance", func(t *testing.T) { conformance.Test(t, stage.Self, stage.Sample(typeSystemd, "unit=web")) })

	t.Run("a stop needs no run directory", func(t *testing.T) {
		stage.StopWithoutRunDir(t, stage.Open(t, typeSystemd, "unit=web").Subject, sdk.Up)
	})
	t.Run("a reload is the unit's own", func(t *testing.T) {
		for unit, outcome := range map[string]error{"web": sdk.ErrUnsupported, "reloading": nil} {
			s := stage.Open(t, typeSystemd, "unit="+unit)
			require.NoError(t, s.Start())
			assert.ErrorIs(t, s.Reread(), outcome)
			require.NoError(t, s.Stop())
		}
		assert.FileExists(t, "/run/units/reloaded")
	})
	t.Run("only kills are reported", func(t *testing.T) {
		for unit, killed := range map[string]int{"web": 0, "leaky": 0, "impatient": 1} {
			s := stage.Open(t, typeSystemd, "unit="+unit)
			require.NoError(t, s.Start())
			ctx, kills := sdk.WithStop(t.Context(), false)
			require.NoError(t, s.Driver.Stop(ctx, s.Resource))
			assert.Len(t, kills(), killed, unit)
		}
	})
	t.Run("a crash is pushed with its status", func(t *testing.T) {
		s := stage.Open(t, typeSystemd, "unit=alias")
		require.NoError(t, s.Start())
		status := s.Pushed(sdk.Down, func() { stage.Sh(t, "touch /run/crash") })
		assert.Equal(t, "crashing.service is failed (failed): exited with status 3", status.Detail)
		assert.NoError(t, s.Stop())
	})
	t.Run("a start that brings nothing up fails", func(t *testing.T) {
		for unit, want := range map[string]string{
			"broken": "exit-code; see journalctl -u broken.service", "unmet": "unmet condition", "absent": "not found",
		} {
			s := stage.Open(t, typeSystemd, "unit="+unit)
			assert.ErrorContains(t, s.Start(), want)
			assert.NoError(t, s.Stop())
			assert.Equal(t, sdk.Status{State: sdk.Down}, s.Is())
		}
	})
	t.Run("a stop leaves no process", func(t *testing.T) {
		const survivors = `grep -als 'sleep.60[1]' /proc/[0-9]*/cmdline || true`
		for _, unit := range []string{"leaky", "deaf"} {
			s := stage.Open(t, typeSystemd, "unit="+unit, "stop_timeout=200ms")
			require.NoError(t, s.Start())
			require.Eventually(t, func() bool { return stage.Sh(t, survivors) != "" }, timeout, tick)
			require.NoError(t, s.Stop())
			assert.Empty(t, stage.Sh(t, survivors), unit)
		}
	})
	t.Run("a stop ends what the start pulled in, unless another unit needs it", func(t *testing.T) {
		startByHand(t, "byhand.service")
		for _, root := range []string{"stack.target", "front"} {
			s := stage.Open(t, typeSystemd, "unit="+root)
			require.NoError(t, s.Start())
			startByHand(t, "other.service")
			back, err := admin.GetUnitPropertiesContext(t.Context(), "back.service")
			require.NoError(t, err)
			require.Equal(t, "active", back["ActiveState"])
			require.NoError(t, s.Stop())
			for unit, want := range map[string]string{"front": "inactive", "back": "inactive", "byhand": "active", "common": "active"} {
				p, err := admin.GetUnitPropertiesContext(t.Context(), unit+".service")
				require.NoError(t, err)
				assert.Equal(t, want, p["ActiveState"], "%s after %s", unit, root)
			}
		}
	})
	t.Run("a foreign unit is left alone until adopted", func(t *testing.T) {
		startByHand(t, "web.service")
		s := stage.Open(t, typeSystemd, "unit=web.service")
		require.ErrorContains(t, s.Start(), "holdfast did not start it")
		require.NoError(t, s.Stop())
		require.Equal(t, sdk.Status{State: sdk.Up, Foreign: true}, s.Is())
		s.Grant.Adopt = true
		require.NoError(t, s.Start())
		require.NoError(t, s.Stop())
		assert.Equal(t, sdk.Status{State: sdk.Down}, s.Is())
	})
	t.Run("validation", func(t *testing.T) {
		startByHand(t, "timed.timer")
		startByHand(t, "late.service")
		assert.Contains(t, stage.Open(t, typeSystemd, "unit=late").Problems(true), "a shutdown stops it before its service is handed over")
		assert.Equal(t, "unit: systemd on this node cannot load absent.service: not-found",
			stage.Open(t, typeSystemd, "unit=absent").Problems(true))
		assert.Contains(t, stage.Open(t, typeSystemd, "unit=timed").Problems(true), "warning: unit: timed.timer can start timed.service")
	})
}

package script

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

func TestMain(m *testing.M) { stage.Main(m, Serve) }

const (
	timeout = 30 * time.Second
	tick    = 5 * time.Millisecond
)

// writeScript makes a script that works in its own directory. The cases given win over the well-behaved ones.
func writeScript(t *testing.T, cases string) string {
	path := filepath.Join(t.TempDir(), "init")
	require.NoError(t, os.WriteFile(path, []byte(`#!/bin/sh
cd "$(dirname "$0")"
running() { [ -f pid ] && kill -0 "$(cat pid)"; }
launch() { sleep 600 & echo $! >pid; }
case $1 in
`+cases+`
start) running || launch ;;
stop) ! running || kill "$(cat pid)"; rm -f pid ;;
status) running || exit 3 ;;
esac`), 0o755))
	return path
}

func beside(script, name string) string { return filepath.Join(filepath.Dir(script), name) }

func TestAnInitScriptConforms(t *testing.T) {
	conformance.Test(t, stage.Self, stage.Sample(typeLSB, "script="+writeScript(t, "")))
	stage.StopWithoutRunDir(t, stage.Open(t, typeLSB, "script="+writeScript(t, "")).Subject, sdk.Up)
}

func TestDebiansScriptForTheSystemBus(t *testing.T) {
	sandbox.NeedRoot(t, "the bus's user")
	sandbox.NeedProgram(t, "dbus-daemon")
	stage.Sh(t, "mount -t tmpfs lib /var/lib; mkdir /var/lib/dbus")
	t.Cleanup(func() { stage.Sh(t, "umount /var/lib; rm -rf /run/dbus") })
	s := stage.Open(t, "script", "file=dbus")
	require.Empty(t, s.Problems(true))
	require.Equal(t, sdk.Status{State: sdk.Down}, s.Is())
	require.NoError(t, s.Start(), s.Log())
	assert.Equal(t, sdk.Status{State: sdk.Up}, s.Is())
	assert.Contains(t, s.Pushed(sdk.Down, func() { require.NoError(t, s.Group().Kill()) }).Detail, "dead, with a pid file")
	require.NoError(t, s.Stop())
}

func TestAScriptThatBendsTheRulesStillStops(t *testing.T) {
	for _, code := range []string{"1", "2", "3"} {
		s := stage.Open(t, typeLSB, "script="+writeScript(t, `
			start) running && exit 1; launch ;;
			stop) kill "$(cat pid)" ;;
			status) running || exit `+code+` ;;`))
		assert.Equal(t, sdk.Status{State: sdk.Down}, s.Is())
		require.NoError(t, s.Start())
		require.NoError(t, s.Start())
		s.Pushed(sdk.Down, func() { require.NoError(t, s.Group().Kill()) })
		require.NoError(t, s.Stop())
	}
}

func TestAStopFailsUnlessTheStatusAgrees(t *testing.T) {
	for cases, want := range map[string]string{
		"stop) exit 1 ;; status) [ -f on ] || exit 3 ;;":            "stop exited with status 1, and the check does not say down",
		"stop) ;; status) [ -f on ] || exit 3 ;;":                   "the stop action succeeded, but the check does not say down",
		"stop) mv on odd; exit 1 ;; status) [ -f on ] || exit 4 ;;": "status 4 (unknown)",
	} {
		s := stage.Open(t, typeLSB, "stop_grace=20ms", "script="+writeScript(t, "start) touch on ;; "+cases))
		require.NoError(t, s.Start())
		assert.ErrorContains(t, s.Stop(), want)
		assert.False(t, s.Is().Foreign)
	}
}

func TestADaemonThatOutlastsItsStopIsKilled(t *testing.T) {
	s := stage.Open(t, typeLSB, "stop_grace=20ms", "stop_timeout=200ms",
		"script="+writeScript(t,
			"start) trap '' TERM; launch ;; stop) sleep 600 ;; status) grep -q sleep /proc/$(cat pid || echo none)/cmdline || exit 3 ;;"))
	require.NoError(t, s.Start())
	require.NoError(t, s.Stop())
	assert.Equal(t, sdk.Status{State: sdk.Down}, s.Is())
}

func TestAHangingStatusIsATimeout(t *testing.T) {
	script := writeScript(t, "status) sleep 600 & echo $! >hung; wait ;;")
	_, err := stage.Open(t, typeLSB, "script="+script, "check_timeout=3s").Status()
	require.ErrorContains(t, err, "timed out after 3s")
	assert.Empty(t, stage.Sh(t, `cat /proc/$(cat "$1")/cmdline 2>/dev/null || true`, beside(script, "hung")))
}

func TestAFailedStartSaysWhyAndCanBeStopped(t *testing.T) {
	for script, want := range map[string]string{
		writeScript(t, "*) exit 6 ;;"): "start exited with status 6 (not configured)",
		writeScript(t, "start) ;;"):    "start succeeded, but the status action exited with status 3",
		"/no/such":                     "no such file",
	} {
		s := stage.Open(t, typeLSB, "script="+script)
		assert.Equal(t, sdk.Status{State: sdk.Down}, s.Is())
		assert.ErrorContains(t, s.Start(), want)
		assert.NoError(t, s.Stop())
	}
}

func TestAForeignDaemonIsLeftAloneUntilAdopted(t *testing.T) {
	script := writeScript(t, "")
	pid := stage.Sh(t, `"$1" start >/dev/null 2>&1; cat "$2"`, script, beside(script, "pid"))
	s := stage.Open(t, typeLSB, "script="+script)
	require.ErrorContains(t, s.Start(), "holdfast did not start it")
	require.NoError(t, s.Stop())
	require.Equal(t, sdk.Status{State: sdk.Up, Foreign: true}, s.Is())
	s.Grant.Adopt = true
	require.NoError(t, s.Start())
	assert.Equal(t, sdk.Status{State: sdk.Up}, s.Is())
	assert.Equal(t, pid, stage.Sh(t, `cat "$1"`, beside(script, "pid")))
	require.NoError(t, s.Stop())
	assert.Equal(t, sdk.Status{State: sdk.Down}, s.Is())
}

func TestAStartThatOutlivesItsCallIsAwaitedOrEnded(t *testing.T) {
	for _, resumed := range []bool{true, false} {
		script := writeScript(t, "start) echo begun; until [ -f go ]; do sleep 0.01; done; launch ;;")
		s := stage.Open(t, typeLSB, "script="+script)
		ctx, cancel := context.WithCancel(t.Context())
		go s.Driver.Start(ctx, s.Resource, sdk.Grant{LeaseDeadline: boottime.Now().Add(time.Hour)}) //nolint:errcheck // it is abandoned
		require.Eventually(t, func() bool {
			record, _ := os.ReadFile(s.Resource.Places.RunDir + "/delegated.json")
			return strings.Contains(string(record), "starter") && s.Log() != ""
		}, timeout, tick)
		cancel()
		require.NoError(t, s.ReplaceDriver())
		if resumed {
			time.AfterFunc(50*time.Millisecond, func() { _ = os.WriteFile(beside(script, "go"), nil, 0o600) })
			require.NoError(t, s.Start())
			assert.Equal(t, "begun\n", s.Log())
		}
		require.NoError(t, s.Stop())
		assert.NoDirExists(t, s.Group().Path())
	}
}

func TestValidationNamesTheKeywordAtFault(t *testing.T) {
	for _, c := range [][]string{
		{"script: \"web start\" is neither", typeLSB, "script=web start"},
		{"script: \"../web\" is neither", typeLSB, "script=../web"},
		{"script: /etc/init.d/absent is not an executable", typeLSB, "script=absent"},
		{"retcodes: ", typeLSB, "script=/bin/true", "retcodes=0:fine"},
		{"unit: getty@.service is a template", typeSystemd, "unit=getty@"},
		{"unit: \"a b\" is not the name", typeSystemd, "unit=a b"},
		{"unit: a unit of type .scope", typeSystemd, "unit=init.scope"},
		{"unit: systemd cannot be reached", typeSystemd, "unit=web"},
	} {
		assert.Contains(t, stage.Open(t, c[1], c[2:]...).Problems(true), c[0])
	}
}

func TestAReloadIsTheScriptsOwn(t *testing.T) {
	for action, failure := range map[string]string{"touch reloaded": "", "exit 3": sdk.ErrUnsupported.Error(), "exit 6": "not configured"} {
		script := writeScript(t, "reload) "+action+" ;;")
		s := stage.Open(t, typeLSB, "script="+script)
		require.NoError(t, s.Start())
		if err := s.Reread(); failure == "" {
			assert.NoError(t, err)
			assert.FileExists(t, beside(script, "reloaded"))
		} else {
			assert.ErrorContains(t, err, failure)
		}
		assert.Equal(t, sdk.Up, s.Is().State)
		require.NoError(t, s.Stop())
	}
}

func TestADaemonThatTheScriptHasRestartedByHandIsAdopted(t *testing.T) {
	script := writeScript(t, "start) sleep 7410 >/dev/null 2>&1 & echo $! >pid ;;")
	s := stage.Open(t, typeLSB, "script="+script)
	// As under an agent, so that the test's own processes belong to no service.
	s.Resource.Places.ProcessGroup = filepath.Join(s.Resource.Places.ServiceGroup(), "web.svc", s.Resource.ID)
	require.NoError(t, s.Start())
	s.Pushed(sdk.Down, func() {
		require.Eventually(t, func() bool {
			noted, _ := os.ReadFile(s.Resource.Places.RunDir + "/daemons.json")
			return strings.Contains(string(noted), `["7410"]`)
		}, timeout, tick)
		stage.Sh(t, `"$1" stop`, script)
	})
	stage.Sh(t, `setsid -w "$1" start; until grep -qxz 7410 /proc/$(cat "$2")/cmdline; do :; done`, script, beside(script, "pid"))
	adoption, err := s.Driver.Adopt(t.Context(), s.Resource)
	require.NoError(t, err)
	assert.Equal(t, map[bool]sdk.Adoption{true: sdk.Adopted, false: sdk.Unconfined}[s.Group().IsCgroup()], adoption)
	require.NoError(t, s.Stop())
	assert.Equal(t, sdk.Down, s.Is().State)
}

package app

import (
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// flagged is an app whose only state is a file.
func flagged() values {
	return values{"start": "touch $DIR/on", "stop": "rm $DIR/on", "check": "test -e $DIR/on", "stop_grace": "50ms"}
}

func TestForkingFollowsItsDaemon(t *testing.T) {
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		s := newSubject(t, root, typeForking, values{"start": "true; setsid sleep 600 &", "stop": "/bin/false"})
		assert.Equal(t, sdk.Down, s.status().State)
		require.NoError(t, s.start())
		s.replaceDriver()
		require.NoError(t, s.start())
		assert.Equal(t, sdk.Up, s.status().State)
		require.Len(t, s.pids(), 1)

		pushed := s.watch()
		require.NoError(t, syscall.Kill(s.pids()[0], syscall.SIGKILL))
		assert.Equal(t, "the daemon has exited", pushed(sdk.Down).Detail)
		require.NoError(t, s.start())
		require.NoError(t, s.stop())
		assert.Empty(t, s.pids())
		assert.Equal(t, sdk.Status{State: sdk.Down}, s.status())
	})
}

func TestForkingWithNothingToTest(t *testing.T) {
	s := newSubject(t, anyRoot(t), typeForking, values{"start": "echo ran", "stop": "test -e $DIR/allowed"})
	require.NoError(t, s.start())
	require.NoError(t, s.start())
	assert.Equal(t, "ran\n", s.read("log"))
	assert.Equal(t, sdk.NotApplicable, s.status().State)
	require.ErrorContains(t, s.stop(), "stop command exited with status 1")
	s.write("allowed", "")
	require.NoError(t, s.stop())
	assert.Equal(t, sdk.Down, s.status().State)
}

func TestAScriptServesEveryAction(t *testing.T) {
	s := newSubject(t, anyRoot(t), typeForking, values{
		"script": "sh control", "cwd": "$DIR", "start": "50", "stop": "Yes", "check": "true", "info": "true",
		"status_log": "true", "retcodes": "0:up 3:down",
	})
	s.write("control", `case $1 in
		start) echo 0 >code;; stop) echo 3 >code;; info) echo "release: 1.2";;
		status) printf 'all\nwell\n'; exit $(cat code 2>/dev/null || echo 3);; esac`)
	require.NoError(t, s.start())
	assert.Equal(t, sdk.Status{State: sdk.Up, Detail: "all well"}, s.status())
	facts, err := s.driver.Info(s.call(), s.r)
	require.NoError(t, err)
	assert.Equal(t, "1.2", facts["release"])
	s.write("code", "1")
	assert.Equal(t, sdk.Status{State: sdk.Warn, Detail: "check command exited with status 1: all well"}, s.status())
	require.NoError(t, s.stop())
	assert.Equal(t, "3\n", s.read("code"))
}

func TestAForeignAppIsLeftAloneUntilAdopted(t *testing.T) {
	s := newSubject(t, anyRoot(t), typeForking, flagged())
	s.write("on", "")
	assert.Equal(t, sdk.Status{State: sdk.Up, Foreign: true}, s.status())
	require.ErrorContains(t, s.start(), "did not start it")
	require.NoError(t, s.stop())
	require.FileExists(t, s.dir+"/on")

	adopting := grant()
	adopting.Adopt = true
	require.NoError(t, s.driver.Start(s.call(), s.r, adopting))
	assert.Equal(t, sdk.Status{State: sdk.Up}, s.status())
	require.NoError(t, s.stop())
	assert.NoFileExists(t, s.dir+"/on")
}

func TestAStandbyIsDown(t *testing.T) {
	s := newSubject(t, anyRoot(t), typeForking, values{"start": "/bin/true", "check": "true; exit 3"})
	assert.Equal(t, sdk.Status{State: sdk.Down}, s.status())

	s.r.Keywords["check"] = "/bin/true"
	for _, c := range []struct {
		id, keyword, value string
		want               sdk.State
	}{
		{"ip#1", "name", "192.0.2.1", sdk.Down}, {"ip#1", "name", "127.0.0.1", sdk.Up},
		{"fs#1", "mnt", s.dir, sdk.Down}, {"fs#1", "mnt", "/run/", sdk.Up},
	} {
		s.r.Siblings = []sdk.Resource{{ID: c.id, Keywords: values{c.keyword: c.value}}}
		assert.Equal(t, c.want, s.status().State, c)
	}
}

func TestTheCheckDecidesAStop(t *testing.T) {
	s := newSubject(t, anyRoot(t), typeForking, flagged())
	require.NoError(t, s.start())
	require.NoError(t, os.Remove(s.dir+"/on"))
	require.NoError(t, s.stop(), "the command fails, but the check says down")

	require.NoError(t, s.start())
	s.r.Keywords["stop"] = "/bin/true"
	require.ErrorContains(t, s.stop(), "does not say down")
	assert.Equal(t, sdk.Status{State: sdk.Up}, s.status())
}

func TestAFailedStartIsCleanedUp(t *testing.T) {
	s := newSubject(t, anyRoot(t), typeForking, values{"start": "sleep 600 & true; exit 5"})
	require.EqualError(t, s.start(), "start command exited with status 5")
	assert.Equal(t, sdk.Warn, s.status().State)
	require.NoError(t, s.stop())
	assert.Empty(t, s.pids())

	s.r.Keywords["start"], s.r.Keywords["start_timeout"] = "setsid sleep 600 & true; sleep 600", "3s"
	require.ErrorContains(t, s.start(), "timed out after 3s; if it stays in the foreground, set `type = simple`")
	s.await(func() bool { return len(s.pids()) == 0 })
}

func TestAStartOutlivesItsDriver(t *testing.T) {
	s := newSubject(t, anyRoot(t), typeForking, values{
		"start": "echo began; until [ -e $DIR/go ]; do sleep 0.01; done; sleep 600 &",
	})
	go s.driver.Start(s.call(), s.r, grant()) //nolint:errcheck // the driver is killed under it
	s.awaitLog("began")
	s.replaceDriver()
	s.write("go", "")
	require.NoError(t, s.start())
	s.await(func() bool { return s.status().State == sdk.Up })
	assert.Equal(t, "began\n", s.read("log"))
}

const hangingCheck = "test -e $DIR/hang || exit 0; sleep 600 & echo $! $$ >>$DIR/pids; wait"

func TestAHungCheckIsATimeoutAndNeverPilesUp(t *testing.T) {
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		s := newSubject(t, root, typeSimple, values{
			"start": "sleep 600",
			"check": "for p in $(cat $DIR/pids); do grep -qs 'State:.S' /proc/$p/status && touch $DIR/piled; done; " + hangingCheck,
		})
		require.NoError(t, s.start())
		s.write("hang", "")
		s.r.Keywords["check_timeout"] = "2s"
		var callers sync.WaitGroup
		for range 2 {
			callers.Go(func() {
				assert.Equal(t, sdk.Status{State: sdk.Warn, Detail: "check command: timed out after 2s"}, s.status())
			})
		}
		callers.Wait()
		s.awaitGone("pids")
		assert.NoFileExists(t, s.dir+"/piled")
		assert.Len(t, s.pids(), 1)
	})
}

func TestACheckDiesWithItsDriver(t *testing.T) {
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		s := newSubject(t, root, typeSimple, values{"start": "sleep 600", "check": hangingCheck})
		require.NoError(t, s.start())
		s.write("hang", "")
		go s.driver.Status(s.call(), s.r) //nolint:errcheck // the driver is killed under it
		s.await(func() bool { return strings.HasSuffix(s.read("pids"), "\n") })
		s.replaceDriver()
		s.awaitGone("pids")
		assert.Len(t, s.pids(), 1)
		require.NoError(t, s.stop())
		assert.NoDirExists(t, s.r.Places.ProcessGroup+"@check")
	})
}

package app

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestSimpleStartsAndStopsRepeatably(t *testing.T) {
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		s := newSubject(t, root, typeSimple, values{"start": "sleep 600", "stop": "echo stop $HOLDFAST_FENCING_TOKEN; exit 1"})
		assert.Equal(t, sdk.Status{State: sdk.Down}, s.status())
		require.NoError(t, s.stop())
		for range 2 {
			require.NoError(t, s.start())
			pid := s.mainPid()
			require.NoError(t, s.start())
			assert.Equal(t, []int{pid}, s.pids())
			assert.Equal(t, sdk.Status{State: sdk.Up}, s.status())
			require.NoError(t, s.stop())
			require.NoError(t, s.stop())
			assert.Empty(t, s.pids())
			assert.Equal(t, sdk.Status{State: sdk.Down}, s.status())
		}
		assert.Equal(t, "stop 7\nstop 7\n", s.read("log"))
		assert.NoDirExists(t, s.r.Places.ProcessGroup)
	})
}

func TestAnExitIsPushedThoughChildrenLinger(t *testing.T) {
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		s := newSubject(t, root, typeSimple, values{
			"start": "trap 'exit 3' USR1; setsid sleep 600 & echo up; wait", "stop_grace": "50ms",
		})
		require.NoError(t, s.start())
		pushed := s.watch()
		for round := 1; round <= 2; round++ { // the same watch follows a restart
			s.awaitLog(strings.Repeat("up\n", round))
			require.NoError(t, syscall.Kill(s.mainPid(), syscall.SIGUSR1))
			assert.Equal(t, `exited with status 3; last output: "up"`, pushed(sdk.Down).Detail)
			s.await(func() bool { return len(s.pids()) == 1 })
			require.NoError(t, s.start())
			pushed(sdk.Up)
		}
		require.NoError(t, s.stop())
		assert.Empty(t, s.pids())
	})
}

func TestStopSendsTermThenKill(t *testing.T) {
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		s := newSubject(t, root, typeSimple, values{
			"start": "trap '' TERM; setsid sleep 600 & echo up; wait", "stop_grace": "50ms",
			"stop": "sleep 600", "stop_timeout": "50ms",
		})
		require.NoError(t, s.start())
		s.awaitLog("up")
		require.NoError(t, s.stop())
		assert.Empty(t, s.pids())
	})
}

func TestKillKeywordChoosesWhoGetsTerm(t *testing.T) {
	for mode, childTold := range map[string]bool{"tree": true, "parent": false} {
		s := newSubject(t, anyRoot(t), typeSimple, values{"kill": mode, "start": `trap 'echo parent; exit' TERM
			(trap 'echo child; exit' TERM; sh -c 'echo up; exec sleep 600' & wait) & wait`})
		require.NoError(t, s.start())
		s.awaitLog("up")
		require.NoError(t, s.stop())
		assert.Contains(t, s.read("log"), "parent")
		assert.Equal(t, childTold, strings.Contains(s.read("log"), "child"), mode)
		assert.Empty(t, s.pids())
	}
}

func TestAMissingProgramFailsTheStartButNotTheStop(t *testing.T) {
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		for _, kind := range []string{typeSimple, typeForking} {
			s := newSubject(t, root, kind, values{"script": "$DIR/absent", "start": "true", "stop": "true", "check": "true"})
			assert.Equal(t, sdk.Status{State: sdk.Down}, s.status())
			require.ErrorContains(t, s.start(), "absent: no such file")
			require.NoError(t, s.stop())
		}
	})
}

func TestAReusedPidIsDownAndGetsNoSignal(t *testing.T) {
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		s := newSubject(t, root, typeSimple, values{"start": "echo $$ >$DIR/pid; exec sleep 0.05", "kill": "parent"})
		require.NoError(t, s.start())
		s.await(func() bool { return s.status().State == sdk.Down })
		s.awaitGone("pid")
		pid, err := strconv.Atoi(strings.TrimSpace(s.read("pid")))
		require.NoError(t, err)
		stranger := sandbox.StartWithPid(t, pid)
		s.replaceDriver()

		assert.Equal(t, sdk.Down, s.status().State)
		require.NoError(t, s.stop())
		require.NoError(t, stranger.Process.Signal(syscall.SIGXCPU)) // numbered after KILL and TERM
		assert.ErrorContains(t, stranger.Wait(), "CPU time")
	})
}

func TestAKilledDriverCostsNoProcessAndNoOutput(t *testing.T) {
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		s := newSubject(t, root, typeSimple, values{"start": "i=0; while :; do i=$((i+1)); echo $i; sleep 0.002; done"})
		require.NoError(t, s.start())
		pid := s.mainPid()
		for range 3 {
			s.watch()
			s.replaceDriver()
			written := len(s.read("log"))
			s.await(func() bool { return len(s.read("log")) > written })
			require.NoError(t, s.start())
			assert.Equal(t, pid, s.mainPid())
		}
		pushed := s.watch()
		require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
		assert.Regexp(t, `^has exited; last output: "\d+`, pushed(sdk.Down).Detail)
		for i, line := range strings.Fields(s.read("log")) {
			require.Equal(t, strconv.Itoa(i+1), line)
		}
	})
}

func TestAnAppIsFoundWithoutItsRecord(t *testing.T) {
	s := newSubject(t, anyRoot(t), typeSimple, values{"start": "sleep 600"})
	require.NoError(t, s.start())
	pid := s.mainPid()
	require.NoError(t, os.RemoveAll(s.r.Places.RunDir))
	s.replaceDriver()
	require.NoError(t, s.start())
	assert.Equal(t, []int{pid}, s.pids())

	pushed := s.watch()
	require.NoError(t, procgroup.Open(s.r.Places.ProcessGroup).Kill())
	pushed(sdk.Down)
}

func TestTheLogIsTrimmedWhileWatched(t *testing.T) {
	s := newSubject(t, anyRoot(t), typeSimple, values{"start": "seq 200000; exec sleep 600", "log_size": "64k"})
	require.NoError(t, s.start())
	s.watch()
	s.await(func() bool {
		kept := strings.TrimLeft(s.read("log"), "\x00")
		return strings.HasSuffix(kept, "\n200000\n") && len(kept) <= 64<<10
	})
}

func BenchmarkSimpleStartAndStop(b *testing.B) {
	for _, kind := range []sandbox.GroupKind{sandbox.CgroupV2, sandbox.CgroupV1, sandbox.WeakGroup} {
		b.Run(string(kind), func(b *testing.B) {
			s := newSubject(b, sandbox.GroupRoot(b, kind), typeSimple, values{"start": "sleep 600"})
			var starting time.Duration
			for b.Loop() {
				began := time.Now()
				require.NoError(b, s.start())
				starting += time.Since(began)
				require.NoError(b, s.stop())
			}
			b.ReportMetric(float64(starting)/float64(b.N), "ns/start")
		})
	}
}

package app

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
)

// endOnceNoted starts the app, and kills it when the driver knows its looks.
func (s *subject) endOnceNoted(argument string) {
	require.NoError(s.t, s.start())
	await := s.watch()
	s.await(func() bool {
		noted, _ := os.ReadFile(s.r.Places.RunDir + "/daemons.json")
		return strings.Contains(string(noted), `["`+argument+`"`)
	})
	require.NoError(s.t, procgroup.Open(s.r.Places.ProcessGroup).Kill())
	await(sdk.Down)
}

// byHand starts a program in a session of its own, as a daemon is.
func byHand(t *testing.T, argv ...string) procgroup.Process {
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Setsid: true}
	require.NoError(t, cmd.Start())
	process, err := procgroup.Identify(cmd.Process.Pid)
	require.NoError(t, err)
	go cmd.Wait() //nolint:errcheck // only reaps
	require.Eventually(t, func() bool {
		line, _ := os.ReadFile("/proc/" + strconv.Itoa(process.Pid) + "/cmdline") // empty until the kernel has loaded the program
		return len(line) > 0
	}, timeout, time.Millisecond)
	return process
}

func TestAProgramThatWasRestartedByHandIsAdoptedAndStopped(t *testing.T) {
	for kind, start := range map[string]string{typeSimple: "sleep 7400", typeForking: "sleep 7400 & true;"} {
		s := newSubject(t, anyRoot(t), kind, values{"start": start})
		s.endOnceNoted("7400")
		bystander := byHand(t, "sleep", "7401")
		adoption, err := s.driver.Adopt(s.call(), s.r)
		require.NoError(t, err)
		require.Equal(t, sdk.Unknowable, adoption, "without a check, the bystander may do the program's work")

		replacement := byHand(t, "sleep", "7400")
		adoption, err = s.driver.Adopt(s.call(), s.r)
		if !procgroup.Open(s.r.Places.ProcessGroup).IsCgroup() {
			require.ErrorContains(t, err, "cannot be adopted")
			require.NoError(t, replacement.Signal(syscall.SIGKILL))
			continue
		}
		require.NoError(t, err)
		assert.Equal(t, sdk.Adopted, adoption)
		assert.Equal(t, sdk.Up, s.status().State)
		require.NoError(t, s.stop())
		for process, wanted := range map[procgroup.Process]bool{replacement: false, bystander: true} {
			alive, _ := process.Alive()
			assert.Equal(t, wanted, alive)
		}
	}
}

func TestACheckTellsWhetherAnUnknownProgramHasTakenOver(t *testing.T) {
	s := newSubject(t, anyRoot(t), typeSimple, values{"start": "sleep 7404", "check": "test -e $DIR/served"})
	s.write("served", "")
	s.endOnceNoted("7404")
	_, err := s.driver.Adopt(s.call(), s.r)
	require.ErrorContains(t, err, "answers in its place")
	require.NoError(t, os.Remove(s.dir+"/served"))
	adoption, err := s.driver.Adopt(s.call(), s.r)
	require.NoError(t, err)
	assert.Equal(t, sdk.NothingToAdopt, adoption)
}

func TestOfTwoReplacementsNeitherIsAdopted(t *testing.T) {
	s := newSubject(t, anyRoot(t), typeSimple, values{"start": "sleep 7402"})
	s.endOnceNoted("7402")
	first := byHand(t, "sleep", "7402")
	byHand(t, "sleep", "7402")
	_, err := s.driver.Adopt(s.call(), s.r)
	assert.ErrorContains(t, err, "cannot tell whether sleep (pid "+strconv.Itoa(first.Pid))
}

func TestTheSameCommandInAnotherDirectoryIsNotAdopted(t *testing.T) {
	s := newSubject(t, anyRoot(t), typeSimple, values{"start": "sleep 7403", "cwd": t.TempDir()})
	s.endOnceNoted("7403")
	stranger := byHand(t, "sleep", "7403")
	_, err := s.driver.Adopt(s.call(), s.r)
	assert.ErrorContains(t, err, "cannot tell whether sleep (pid "+strconv.Itoa(stranger.Pid))
}

func TestAReloadThatEndsTheProgramSaysSo(t *testing.T) {
	s := newSubject(t, anyRoot(t), typeSimple, values{"start": "sleep 600", "reload": "SIGUSR1"})
	// The driver watches only for a moment, in which a busy machine may not get to end the program.
	var err error
	for tries := 0; err == nil && tries < 20; tries++ {
		require.NoError(t, s.start())
		err = s.driver.Reread(s.call(), s.r, grant())
		require.NoError(t, s.stop())
	}
	assert.ErrorContains(t, err, "was killed by SIGUSR1")
}

func TestAReloadIsASignalOrACommand(t *testing.T) {
	const program = "trap 'echo again' HUP; echo ready; while :; do sleep 0.05; done"
	for reload, failure := range map[string]string{
		"HUP": "", "kill -HUP $MAINPID;": "", "": sdk.ErrUnsupported.Error(),
		"echo line 7 is wrong; exit 3": "exited with status 3: line 7 is wrong",
		"echo bad $API_TOKEN; exit 3":  "exited with status 3: bad ***",
	} {
		s := newSubject(t, anyRoot(t), typeSimple, values{"start": program, "reload": reload, "environment": "API_TOKEN=hunter2"})
		require.NoError(t, s.start())
		s.awaitLog("ready")
		if err := s.driver.Reread(s.call(), s.r, grant()); failure != "" {
			assert.ErrorContains(t, err, failure)
		} else {
			require.NoError(t, err)
			s.awaitLog("again")
		}
		require.NoError(t, s.stop())
	}
}

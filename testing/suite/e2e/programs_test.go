package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// spoiled starts the agent as a careless shell might.
const spoiled = `
	#!/bin/sh
	umask 777
	echo 700 >/proc/self/oom_score_adj
	ulimit -S -n 700; ulimit -S -s 4000; ulimit -S -t 9000
	exec 7</etc/passwd
	exec env --ignore-signal=HUP,INT,TSTP --block-signal=USR1,WINCH LEAK=1 chrt -b 0 nice -n 3 ionice -c 2 -n 7 taskset -c 0 holdfast "$@"`

// inheritance prints what a process has inherited.
const inheritance = `
	#!/bin/sh
	exec grep -hE '^(Umask|Sig(Blk|Ign)|Cpus_allowed:|Max (cpu|stack|open))|^facts' /proc/self/status /proc/self/limits - <<END
	facts: $(cat /proc/$$/oom_score_adj) $(nice) $(ionice) $(chrt -p $$ | grep -o 'SCHED.*') leak=$LEAK fd=$(readlink /proc/$$/fd/7).
	END`

func TestProgramsStartAfreshAndTheirOutputIsBoundedShownAndRemoved(t *testing.T) {
	l := lab.New(t, lab.WithLongLease(lab.Config{Nodes: 1, NodeConfig: lab.NodeConfig{NoAgent: true}}))
	n := l.Node("n1")
	n.Config.AgentBinary = l.WriteFile("spoiled/holdfast", spoiled)
	if !sandbox.Privileged() { // only root can take a lowered priority back
		n.Config.AgentBinary = l.WriteFile("spoiled/holdfast", strings.Replace(spoiled, "nice -n 3 ", "", 1))
	}
	n.StartAgent()
	l.WaitMembers(n)
	logOf := func(service string) string { return filepath.Join(n.StateDir, "logs", service, "app#1.log") }
	read := func(service string) string {
		text, _ := os.ReadFile(logOf(service))
		return string(text)
	}

	script := l.WriteFile("report", inheritance)
	l.Apply("clean", fmt.Sprintf("[DEFAULT]\nnodes = n1\norchestrate = ha\n[app#1]\npre_start = %s\nstart = %[1]s\n", script))
	l.Wait("the reports of a trigger and a program", func() bool { return strings.Count(read("clean"), "facts") == 2 })
	for _, want := range []string{
		"Umask:\t0022", "SigBlk:\t0000000000000000", "SigIgn:\t0000000000000000", n.Must("grep", "Cpus_allowed:", "/proc/1/status"),
		"Max cpu time unlimited", "Max stack size 8388608", "Max open files 1024", "facts: 0 0 none: prio 0 SCHED_OTHER leak= fd=.",
	} {
		assert.Equal(t, 2, strings.Count(squeezed(read("clean")), squeezed(want)), "%s in:\n%s", want, read("clean"))
	}
	info, err := os.Stat(logOf("clean"))
	require.NoError(t, err)
	assert.EqualValues(t, 0o600, info.Mode())

	secret := l.WriteFile("secret", "hunter2")
	l.Apply("crash", "[DEFAULT]\nnodes = n1\norchestrate = ha\n[app#1]\ntype = simple\nsecrets_environment = DB="+secret+
		"\nstart = echo starting; echo the database refuses $DB; exit 3\n")
	for _, command := range [][]string{{"events"}, {"status", "crash"}, {"explain", "crash"}} {
		waitSays(l, n, `exited with status 3; last output: "starting | the database refuses ***"`, command...)
	}
	assert.NotContains(t, n.Holdfast("status", "-o", "json")+n.Holdfast("events")+n.Log(), "hunter2")
	n.Holdfast("delete", "crash")
	l.Wait("the deleted service's log to go", func() bool { return read("crash") == "" })

	// The program prints a megabyte and a name for each file that it finds.
	orders := l.Dir + "/orders"
	require.NoError(t, os.Mkdir(orders, 0o755))
	l.Apply("noisy", "[DEFAULT]\nnodes = n1\norchestrate = ha\n[app#1]\ntype = simple\nlog_size = 64k\nstart = "+l.WriteFile("noisy", `
		#!/bin/sh
		cd `+orders+`
		while sleep 0.1; do for name in *; do if rm $name 2>/dev/null; then seq 150000; echo $name; fi; done; done`))
	l.WaitUp("noisy", n)
	program := n.Process("sh", l.Dir+"/noisy")
	requireBounded := func(name string) {
		t.Helper()
		require.NoError(t, os.WriteFile(orders+"/"+name, nil, 0o644))
		l.Wait("the log to show "+name+", and be trimmed", func() bool {
			info, err := os.Stat(n.Path(fmt.Sprintf("/proc/%d/fd/1", program.PID)))
			return err == nil && strings.HasSuffix(read("noisy"), name+"\n") && info.Sys().(*syscall.Stat_t).Blocks*512 <= 80<<10
		})
	}
	agent := n.Agent()
	agent.Signal(unix.SIGUSR2)
	l.Wait("the agent to end", func() bool { return !agent.Alive() })
	requireBounded("away")
	require.NoError(t, os.RemoveAll(filepath.Join(n.StateDir, "logs")))
	requireBounded("deleted")

	require.NoError(t, os.MkdirAll(filepath.Dir(logOf("forgotten")), 0o700))
	require.NoError(t, os.WriteFile(logOf("forgotten"), []byte("of a service that was deleted meanwhile"), 0o600))
	n.StartAgent()
	l.Wait("the log of an unknown service to go", func() bool { return read("forgotten") == "" })
	waitSays(l, n, "deleted", "logs", "noisy")
	require.True(t, program.Alive())
}

func squeezed(text string) string { return strings.Join(strings.Fields(text), " ") }

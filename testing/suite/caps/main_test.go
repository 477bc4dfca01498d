// Package caps tests that the pg_* keywords bite, in real kernels.
package caps

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

const pollInterval = 100 * time.Millisecond

func TestMain(m *testing.M) { lab.Main(m) }

// host is a machine on which the service web runs.
type host struct {
	*testing.T
	run func(program string, args ...string) lab.Result
	// install puts a version of the service's file in force.
	install func(text string)
	// v1 is whether the controllers have hierarchies of their own.
	v1 bool
	// dir is for the puppets. The test sees it at the same path.
	dir string
}

// puppet notes the caps that it was born under, then runs each order that it is
// given. It waits without forking, so that it can be held to few processes.
const puppet = `
	cd "$1"
	while read -r line; do echo "$line"; done </proc/self/cgroup >$2.born
	if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
		read -r group <$2.born
		read -r most </sys/fs/cgroup${group#0::}/memory.max && echo "$most" >>$2.born
	fi
	echo $$ >$2.pid
	exec 3<>$2.orders
	while read -r order <&3; do eval "$order"; done
`

func (h host) sh(script string) string {
	h.Helper()
	result := h.run("sh", "-c", script)
	require.NoError(h, result.Err(), script)
	return strings.TrimSpace(result.Stdout)
}

func (h host) setUp() {
	require.NoError(h, os.WriteFile(h.dir+"/puppet", []byte(puppet), 0o600))
	require.NoError(h, unix.Mkfifo(h.dir+"/a.orders", 0o600))
	require.NoError(h, unix.Mkfifo(h.dir+"/b.orders", 0o600))
}

// caps are the lines of each level. The puppet a is app#1, and b is app#2 in a subset.
type caps struct{ service, subset, a, b string }

func (h host) apply(c caps) {
	h.Helper()
	start := fmt.Sprintf("type = simple\nstart = /bin/sh %[1]s/puppet %[1]s", h.dir)
	h.install(fmt.Sprintf("[DEFAULT]\nnodes = n1\norchestrate = ha\n%s\n[subset#app:w]\n%s\n[app#1]\n"+
		"%s a\n%s\n[app#2]\nsubset = w\n%s b\n%s\n",
		c.service, c.subset, start, c.a, start, c.b))
}

// The levels' groups, beneath the service's.
const (
	service = ""
	subset  = "subset#app:w"
	groupA  = "app#1"
	groupB  = "subset#app:w/app#2"
)

// waitFor waits until a script prints a text.
func (h host) waitFor(script, want string) {
	h.Helper()
	require.EventuallyWithT(h, func(c *assert.CollectT) {
		result := h.run("sh", "-c", script)
		assert.Equal(c, want, strings.TrimSpace(result.Stdout), "%s\n%s", script, result.Stderr)
	}, lab.WaitLimit, pollInterval)
}

// pids waits for both puppets.
func (h host) pids() string {
	h.Helper()
	h.waitFor(fmt.Sprintf("cd %s && read a <a.pid && read b <b.pid && kill -0 $a && kill -0 $b && echo alive", h.dir), "alive")
	return h.sh(fmt.Sprintf("cd %s; read a <a.pid; read b <b.pid; echo $a $b", h.dir))
}

// catScript prints control files of a level, which it finds by where the kernel has
// the puppet a. It starts no program, since that is slow in a guest.
func (h host) catScript(level string, files ...string) string {
	script := fmt.Sprintf("read pid <%s/a.pid; all=", h.dir)
	for _, file := range files {
		controller := ""
		if h.v1 {
			controller, _, _ = strings.Cut(file, ".")
		}
		script += fmt.Sprintf(`
			while IFS=: read -r _ names path; do case ,$names, in *,%[1]s,*) group=$path; esac; done </proc/$pid/cgroup
			while read -r line; do all="$all $line"; done <"/sys/fs/cgroup/%[1]s$group/../%[2]s/%[3]s"`, controller, level, file)
	}
	return script + "; echo $all"
}

// holds waits until a level's control files, given with spaces between them, have these values.
func (h host) holds(level, files, values string) {
	h.Helper()
	h.waitFor(h.catScript(level, strings.Fields(files)...), values)
}

// waitCounted waits until a counter of the kernel's has left 0.
func (h host) waitCounted(level, file, counter string) {
	h.Helper()
	h.waitFor(fmt.Sprintf(`%s | grep -qE '(^| )%s [1-9]' && echo counted`, h.catScript(level, file), counter), "counted")
}

func (h host) statusFile() string { return h.dir + "/status" }

func (h host) waitStatus(status int) {
	h.Helper()
	var text []byte
	require.Eventually(h, func() bool {
		text, _ = os.ReadFile(h.statusFile())
		return len(text) > 0
	}, lab.WaitLimit, pollInterval, "the puppet does not answer")
	require.Equal(h, fmt.Sprintln(status), string(text))
	require.NoError(h, os.Remove(h.statusFile()))
}

func (h host) order(puppet, command string) {
	h.Helper()
	h.sh(fmt.Sprintf("echo '%s; echo $? >%s' >%s/%s.orders", command, h.statusFile(), h.dir, puppet))
}

// requireStatus has a puppet run a command.
func (h host) requireStatus(puppet, command string, status int) {
	h.Helper()
	h.order(puppet, command)
	h.waitStatus(status)
}

const (
	// fill48M needs that much memory at once.
	fill48M = "dd if=/dev/zero of=/dev/null bs=48M count=1"
	killed  = 137
	// forkTwice has three processes besides the puppet.
	forkTwice  = `sh -c "sleep 0 | sleep 0"`
	cannotFork = 2
)

// requireThrottling spins a puppet until the kernel has held a level back.
func (h host) requireThrottling(puppet, level string) {
	h.Helper()
	h.order(puppet, "until [ -e rest ]; do :; done")
	h.waitCounted(level, "cpu.stat", "nr_throttled")
	h.sh(": >" + h.dir + "/rest")
	h.waitStatus(0)
}

// Package caps tests that the pg_* keywords bite, with real agents and kernels.
package caps

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// host is a machine with an agent, on which the service web runs.
type host struct {
	*testing.T
	lab  *lab.Lab
	name string
	run  func(program string, args ...string) lab.Result
	// v1 is whether the controllers have hierarchies of their own.
	v1 bool
	// dir is the machine's own, for the puppets.
	dir string
}

// puppet notes the caps that it was born under, then runs each order that it is
// given. It waits without forking, so that it can be held to few processes.
const puppet = `
	#!/bin/bash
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
	h.lab.WriteFile("puppet", puppet)
	h.sh(fmt.Sprintf("mkdir -p %[1]s; cd %[1]s; mkfifo a.orders b.orders", h.dir))
}

// caps are the lines of each level. The puppet a is app#1, and b is app#2 in a subset.
type caps struct{ service, subset, a, b string }

func (h host) apply(c caps) {
	h.Helper()
	start := fmt.Sprintf("type = simple\nstart = %s/puppet %s", h.lab.Dir, h.dir)
	h.lab.Apply("web", fmt.Sprintf("[DEFAULT]\nnodes = %s\norchestrate = ha\n%s\n[subset#app:w]\n%s\n[app#1]\n%s a\n%s\n[app#2]\nsubset = w\n%s b\n%s\n",
		h.name, c.service, c.subset, start, c.a, start, c.b))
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
	h.lab.WaitOK(fmt.Sprintf("`%s` to print %q", script, want), func() error {
		if result := h.run("sh", "-c", script); strings.TrimSpace(result.Stdout) != want {
			return fmt.Errorf("it prints %q", result.Stdout+result.Stderr)
		}
		return nil
	})
}

// pids waits for both puppets.
func (h host) pids() string {
	h.Helper()
	h.waitFor(fmt.Sprintf("cd %s && kill -0 $(cat a.pid) && kill -0 $(cat b.pid) && echo alive", h.dir), "alive")
	return h.sh(fmt.Sprintf("cd %s; cat a.pid b.pid", h.dir))
}

// catScript prints control files of a level, which it finds by where the kernel has the puppet a.
func (h host) catScript(level string, files ...string) string {
	script := fmt.Sprintf("read pid <%s/a.pid; echo", h.dir)
	for _, file := range files {
		controller, mount := "", ""
		if h.v1 {
			controller, _, _ = strings.Cut(file, ".")
			mount, controller = "/"+controller, `\(.*,\)*`+controller+`\(,.*\)*`
		}
		script += fmt.Sprintf(` $(cat "/sys/fs/cgroup%s$(sed -n 's|^[0-9]*:%s:/|/|p' /proc/$pid/cgroup)/../%s/%s")`, mount, controller, level, file)
	}
	return script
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

func (h host) order(puppet, command string) {
	h.Helper()
	h.sh(fmt.Sprintf("cd %s; rm -f status; echo '%s' >%s.orders", h.dir, command, puppet))
}

// requireStatus has a puppet run a command.
func (h host) requireStatus(puppet, command string, status int) {
	h.Helper()
	h.order(puppet, command+"; echo $? >status")
	h.waitFor("cat "+h.dir+"/status", strconv.Itoa(status))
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
	h.order(puppet, "until [ -e rest ]; do :; done; echo 0 >status")
	h.waitCounted(level, "cpu.stat", "nr_throttled")
	h.sh("touch " + h.dir + "/rest")
	h.waitFor("cat "+h.dir+"/status", "0")
}

func (h host) waitEvent(text string) {
	h.Helper()
	h.lab.WaitOK("an event with "+text, func() error {
		if events := h.lab.Holdfast("events"); !strings.Contains(events, text) {
			return fmt.Errorf("there are:\n%s", events)
		}
		return nil
	})
}

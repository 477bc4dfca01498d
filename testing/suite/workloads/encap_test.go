package workloads

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

const lodgers = `
[DEFAULT]
nodes = n1 n2
orchestrate = ha
recovery = restart
fencing = lease
encapnodes = box

[container#1]
type = podman
rootfs = %s/root
command = /bin/sleep 500
hostname = box
environment = FLAVOUR=mint
stop_timeout = 1s

[app#web]
encap = true
type = simple
start = /bin/false
start@encapnodes = httpd -f -p 8081 -h /www
user = www
health_http = http://localhost:8081/
blocking_pre_start = hostname > /www/index.html; true
blocking_pre_stop = echo stopping

[app#daemon]
tags = encap
start = sleep 501 & echo $! > /pid; true
stop = kill $(cat /pid); true
check = kill -0 $(cat /pid); exit $?

[task#who]
encap = true
command = echo {nodename} $(hostname) $FLAVOUR $(id -u) > /who; true
`

func TestResourcesRunInsideAContainer(t *testing.T) {
	t.Parallel()
	sandbox.NeedRoot(t, "containers")
	sandbox.NeedProgram(t, "podman")
	l := lab.New(t, lab.Config{})
	n1, n2 := l.Node("n1"), l.Node("n2")
	for _, n := range []*lab.Node{n1, n2} {
		n.Sh(stage.Podman)
		stage.Sh(t, `cd "$1"; mkdir etc www; echo www:x:77:78::/www:/bin/sh > etc/users; ln -s /etc/users etc/passwd`,
			stage.RootFS(t, n.LocalPath("root")))
	}
	inside := func(n *lab.Node, name string) string {
		text, _ := os.ReadFile(n.LocalPath("root/" + name))
		return strings.TrimSpace(string(text))
	}
	l.Apply("inn", fmt.Sprintf(lodgers, lab.Local))
	l.WaitUp("inn", n1)
	first, web, daemon := n1.Process("sleep", "500"), n1.Process("httpd"), n1.Process("sleep", "501")

	for _, kind := range []string{"mnt", "pid", "net", "uts", "ipc"} {
		assert.Equal(t, namespaceOf(n1, first, kind), namespaceOf(n1, web, kind))
		assert.NotEqual(t, namespaceOf(n1, n1.Agent(), kind), namespaceOf(n1, daemon, kind))
	}
	assert.Equal(t, statusOf(n1, first, "CapBnd"), statusOf(n1, daemon, "CapEff"))
	assert.Equal(t, "77", statusOf(n1, web, "Uid"))
	assert.Equal(t, "box", inside(n1, "www/index.html"))
	n2.Holdfast("run", "inn")
	assert.Equal(t, "box box mint 0", inside(n1, "who"))
	assert.Regexp(t, `app#web +simple, in container#1 +up`, n2.Holdfast("status", "inn"))

	n1.Holdfast("node", "restart-agent")
	l.WaitUp("inn", n1)
	require.True(t, web.Alive() && daemon.Alive(), "a new agent adopts them")

	// A child that serves a check looks like a new server, so the trigger tells of the restart.
	n1.Sh("echo old > " + lab.Local + "/root/www/index.html")
	web.Kill()
	l.Wait("the app's restart", func() bool { return inside(n1, "www/index.html") == "box" })
	web = n1.Process("httpd")
	l.WaitUp("inn", n1)
	require.True(t, first.Alive() && daemon.Alive(), "a failed app restarts alone")

	first.Kill()
	l.Wait("the container to take its apps with it", func() bool { return !web.Alive() && !daemon.Alive() })
	n1.Process("sleep", "501")
	web = n1.Process("httpd")
	l.WaitUp("inn", n1)
	var events string
	l.Wait("the events of both restarts", func() bool {
		events = n1.Holdfast("events", "--service", "inn")
		return strings.Count(events, "restarting in place") >= 2
	})
	assert.Equal(t, 2, strings.Count(events, "restarting in place"), "the container alone is blamed:\n%s", events)

	// With the agent frozen, only the guard can end what runs in the container.
	n1.Agent().Freeze()
	l.Wait("the cut", func() bool { return !web.Alive() })
	l.WaitUp("inn", n2)
	n2.Holdfast("stop", "inn")
	assert.Empty(t, n2.Processes("httpd"))
	assert.Empty(t, n2.Processes("sleep"))
}

func namespaceOf(n *lab.Node, p lab.Process, kind string) string {
	return n.Must("readlink", fmt.Sprintf("/proc/%d/ns/%s", p.PID, kind))
}

// statusOf returns the first word of a field of /proc/PID/status.
func statusOf(n *lab.Node, p lab.Process, field string) string {
	return regexp.MustCompile(field + `:\s+(\S+)`).FindStringSubmatch(n.Must("cat", fmt.Sprintf("/proc/%d/status", p.PID)))[1]
}

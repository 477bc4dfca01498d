package operations

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestRolesOfRealUsers(t *testing.T) {
	sandbox.NeedRoot(t, "other users")
	sandbox.NeedProgram(t, "setpriv")
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{
		Nodes: 1, NodeConfig: lab.NodeConfig{NoAgent: true, AgentFlags: []string{"--prioritizer-group", "7103", "--on-call-group", "7104"}},
	}))
	n := l.Node("n1")
	n.Must("mount", "--bind", l.WriteFile("group", "root:x:0:\nholdfast-read:x:7101:\nholdfast-operator:x:7102:\n"), "/etc/group")
	n.Must("mount", "--bind", l.WriteFile("passwd", "root:x:0:0::/root:/bin/sh\nduty:x:7002:7000::/:/bin/sh\n"), "/etc/passwd")
	program := l.Dir + "/holdfast" // the checkout may be in a private home
	n.Must("install", l.Binary("holdfast"), program)
	require.NoError(t, os.Chmod(n.StateDir, 0o700))
	n.StartAgent()
	l.WaitMembers(n)
	text := web(l.Binary("labserver"), n)
	l.Apply("web", text)
	l.WaitUp("web")

	const stranger, reader, operator, prioritizer, onCall, root = 0, 1, 2, 3, 4, 5
	users := [][]string{
		stranger:    {"--reuid=7000", "--regid=7000", "--clear-groups"},
		reader:      {"--reuid=7001", "--regid=7101", "--clear-groups"},
		operator:    {"--reuid=7002", "--regid=7000", "--groups=" + strings.Repeat("7999,", 100) + "7102"},
		prioritizer: {"--reuid=7003", "--regid=7000", "--groups=7101,7103"},
		onCall:      {"--reuid=7004", "--regid=7000", "--groups=7104"},
		root:        {"--reuid=0"},
	}
	as := func(user int, command ...string) lab.Result {
		return n.Run("setpriv", slices.Concat(users[user], command)...)
	}
	other := l.WriteFile("other/web.conf", text+"post_start = /bin/true\n")
	for _, c := range []struct {
		least   int
		command string
	}{
		{reader, "status"},
		{reader, "explain web"},
		{reader, "events"},
		{reader, "simulate --fail n1"},
		{operator, "simulate --apply " + l.Dir + "/web.conf"},
		{operator, "config show web"},
		{operator, "logs web"},
		{operator, "node export"},
		{operator, "stop web"},
		{operator, "start web"},
		{operator, "node freeze"},
		{operator, "node thaw"},
		{operator, "config set web monitor_action=freezestop"},
		{prioritizer, "config set web priority=1"},
		{root, "config set web monitor_action=crash"},
		{root, "config set web pre_monitor_action=/bin/true"},
		{root, "plan " + other},
		{root, "simulate --apply " + other},
		{root, "apply " + l.WriteFile("new.conf", "[DEFAULT]\nnodes = n1\n")},
		{root, "apply " + l.WriteFile("cluster.conf", "[cluster]\nname = shop\n")},
		{onCall, "clear web --assume-stopped"},
		{root, "node label n1 az=east"},
		{root, "delete new"},
		{onCall, "node restart-agent"},
	} {
		command := append([]string{program}, strings.Fields(c.command)...)
		refused := as(c.least-1, command...)
		assert.Equal(t, 1, refused.Status, c.command)
		assert.Regexp(t, "permission denied: .* needs ", refused.Stderr, c.command)
		allowed := as(c.least, command...)
		assert.NotContains(t, allowed.Stderr, "permission denied", c.command)
		if !strings.HasPrefix(c.command, "simulate") { // its status tells of the forecast
			assert.NoError(t, allowed.Err(), c.command)
		}
	}
	for _, command := range []string{"node fence n1", "node confirm-down n1", "cluster recover"} {
		assert.Contains(t, as(prioritizer, append([]string{program}, strings.Fields(command)...)...).Stderr, "the group 7104 gives it", command)
	}
	assert.Contains(t, as(reader, program, "stop", "web").Stderr, "the group holdfast-operator gives it")

	events := n.Holdfast("events", "-o", "json")
	assert.Regexp(t, `"message":"stop[^\n]*"by":"duty"`, events)
	assert.Regexp(t, `"message":"applied[^\n]*"by":"uid 7003"`, events)

	// The directory is now open to those who know a name.
	for file := range strings.SplitSeq(n.Must("find", n.StateDir, "-type", "f"), "\n") {
		assert.Error(t, as(prioritizer, "cat", file).Err(), file)
	}
}

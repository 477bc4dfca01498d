package workloads

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

const everyKind = `
[DEFAULT]
orchestrate = ha
[disk#1]
type = loop
file = /run/local/image
link = /run/volume
[fs#1]
type = ext4
dev = /run/volume
mnt = /run/data
[container#1]
type = podman
name = box
rootfs = /run/local/root
command = /bin/sleep 7501
stop_timeout = 1s
[app#agent]
type = ocf
agent = anything
params = binfile=/bin/sleep cmdline_options=7502 pidfile=/run/agent.pid
[app#plain]
type = simple
start = /bin/sleep 7503
`

// redoByHand ends all but the plain program, and starts it again as an admin would.
const redoByHand = `exec >/dev/null
export OCF_ROOT=/usr/lib/ocf OCF_RESOURCE_INSTANCE=byhand OCF_RESKEY_binfile=/bin/sleep OCF_RESKEY_cmdline_options=7502 \
	OCF_RESKEY_pidfile=/run/agent.pid
$OCF_ROOT/resource.d/heartbeat/anything stop
podman rm --force --time 0 box
umount /run/data
losetup --detach $(readlink /run/volume)
ln -sfn $(losetup --find --show /run/local/image) /run/volume
mount /run/volume /run/data
podman run --detach --name box --rootfs /run/local/root /bin/sleep 7501
setsid -w $OCF_ROOT/resource.d/heartbeat/anything start`

func TestAThawAdoptsEveryKindOfResourceAndStartsNoSecondCopy(t *testing.T) {
	t.Parallel()
	sandbox.NeedRoot(t, "containers and loop devices")
	sandbox.NeedProgram(t, "podman")
	sandbox.NeedProgram(t, "/usr/lib/ocf/resource.d/heartbeat/anything")
	l := lab.New(t, lab.WithLongLease(lab.Config{Nodes: 1}))
	n := l.Node("n1")
	n.Sh(stage.Podman)
	stage.RootFS(t, n.LocalPath("root"))
	n.Sh("mkdir -p /run/resource-agents; mkfs.ext4 -q /run/local/image 8M")
	const attached = "losetup --noheadings --output NAME --associated /run/local/image"
	t.Cleanup(func() {
		stage.Sh(t, `losetup --noheadings --output NAME --associated "$1" | xargs -r losetup --detach`, n.LocalPath("image"))
	})
	l.Apply("all", everyKind)
	l.WaitUp("all")
	sleeper := func(seconds int) lab.Process { return n.Process("sleep", fmt.Sprint(seconds)) }
	l.WaitOK("the agent's daemon to be noted", func() error {
		return n.Run("grep", "-rq", "--include=daemons.json", `\["7502"\]`, "/run/holdfast").Err()
	})

	n.Holdfast("freeze", "all")
	n.Sh(redoByHand)
	running := []lab.Process{sleeper(7501), sleeper(7502), sleeper(7503)}
	requireRunning := func() {
		t.Helper()
		for _, process := range running {
			require.True(t, process.Alive(), process.Args)
		}
		require.NotContains(t, n.Holdfast("status", "-o", "json"), `"failures"`)
	}
	n.Holdfast("thaw", "all")
	for _, id := range []string{"disk#1", "container#1", "app#agent"} {
		waitSays(l, n, id+": adopted", "events")
	}
	n.Holdfast("status", "--check")
	requireRunning()

	t.Log("a program that has no check is replaced by one that looks nothing like it")
	n.Holdfast("freeze", "all")
	running[2].Kill()
	n.Start("labserver")
	var refusal string
	for range 2 {
		refusal = n.CLI("thaw", "all").Stderr
		require.Contains(t, refusal, "no check tells whether another was started by hand")
		require.Empty(t, n.Processes("sleep", "7503"))
	}
	t.Log(refusal, n.Holdfast("status"))
	n.Process("labserver").Kill()
	n.Holdfast(strings.Fields(regexp.MustCompile("`holdfast (restart .*?)`").FindStringSubmatch(refusal)[1])...)
	running[2] = sleeper(7503)
	n.Holdfast("thaw", "all")
	requireRunning()

	n.Holdfast("stop", "all")
	require.Empty(t, n.Processes("sleep"))
	require.Empty(t, n.Sh(attached))
}

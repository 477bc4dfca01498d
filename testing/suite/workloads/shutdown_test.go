package workloads

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

// shutdownUnits puts the packaged unit under a node's systemd, with less time to stop than
// the service takes. Each program adds its name to /run/out/stops when it has stopped.
const shutdownUnits = `
mkdir -p /run/units/holdfast.service.d /run/out /run/programs
cp "$1" /run/units/
cp "$2" "$2"-driver-app "$2"-driver-script "$2"-driver-container /run/programs/
cat >/run/units/holdfast.service.d/lab.conf <<EOF
[Service]
ExecStart=
ExecStart=/run/programs/holdfast agent --node $3 --listen $4 --cgroup-root /holdfast --state-dir /run/state
StateDirectory=
EnvironmentFile=/run/environment
StandardOutput=append:/run/local/agent.log
TimeoutStopSec=6s
EOF
env | grep -E '^(CONSUL|HOLDFAST)_' >/run/environment
cat >/run/out/program <<'EOF'
trap 'sleep $2; echo $1 >>$(dirname $0)/stops; exit' TERM
touch $(dirname $0)/$1.ready
while :; do sleep 1; done
EOF
printf '[Service]\nExecStart=/bin/sh /run/out/program unit 0\n' >/run/units/web.service
cat >/run/units/blk-availability.service <<EOF
[Unit]
DefaultDependencies=no
Conflicts=shutdown.target
Before=shutdown.target
[Service]
ExecStart=/bin/sh /run/out/program disks 0
EOF
sed -i '/^cgroups/s/.*/pids_limit = 0/; s/"cgroupfs"/"systemd"/; s/"crun"/"runc"/' /etc/containers/containers.conf
`

const shutdownService = `
[DEFAULT]
orchestrate = ha
[container#1]
type = podman
rootfs = /run/root
volume_mounts = /run/out:/out
command = /bin/sh /out/program container 0
[app#1]
type = systemd
unit = web
[app#2]
type = simple
start = /bin/sh /run/out/program app 8
`

func TestAtShutdownSystemdLeavesUnitsScopesAndDisksToTheHandover(t *testing.T) {
	sandbox.NeedRoot(t, "systemd and containers")
	sandbox.NeedProgram(t, "systemctl")
	sandbox.NeedProgram(t, "podman")
	t.Parallel()
	l := lab.New(t, lab.Config{Nodes: 1, NodeConfig: lab.NodeConfig{NoAgent: true}})
	n := l.Nodes()[0]
	t.Cleanup(func() {
		if log, _ := os.ReadFile(n.LocalPath("agent.log")); t.Failed() {
			t.Logf("%s", log)
		}
	})
	n.Sh(stage.Podman)
	stage.RootFS(t, n.Path("/run/root"))
	n.Sh("ln -s busybox /run/root/bin/dirname")
	unit, err := os.ReadFile("../../../packaging/holdfast.service")
	require.NoError(t, err)
	n.Must("sh", "-ec", shutdownUnits, "sh",
		l.WriteFile("holdfast.service", string(unit)), l.Binary("holdfast"), n.Name, n.IP+":"+lab.AgentPort)
	// A container engine makes namespaces and mounts.
	n.Start("sh", "-c", strings.Replace(stage.Systemd, ",-sys_admin", "", 1))
	run := func(script string) lab.Result {
		return n.Run("env", "SYSTEMCTL_FORCE_BUS=1", "HOLDFAST_STATE_DIR=/run/state", "sh", "-ec", script)
	}
	await := func(script string) { l.WaitOK(script, func() error { return run(script).Err() }) }
	await("systemctl start blk-availability holdfast")
	await("/run/programs/holdfast apply " + l.WriteFile("web.conf", shutdownService))
	await("cd /run/out; ls app.ready unit.ready container.ready disks.ready")
	require.Contains(t, run("systemctl list-units --type scope").Stdout, "libpod-conmon-")

	// This ends the units as a shutdown does, and no more.
	require.NoError(t, run("systemctl start --no-block --job-mode replace-irreversibly shutdown.target").Err())
	await("grep -q disks /run/out/stops")
	require.Equal(t, []string{"app", "unit", "container", "disks"}, strings.Fields(n.Sh("cat /run/out/stops")))
	log, err := os.ReadFile(n.LocalPath("agent.log"))
	require.NoError(t, err)
	require.Contains(t, string(log), "stopped: service=web")
	require.NotContains(t, string(log), "agent: killed")
}

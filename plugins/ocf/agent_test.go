package ocf

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

func TestMain(m *testing.M) { stage.Main(m, Serve) }

func needStockAgents(t *testing.T) { sandbox.NeedProgram(t, agentDir+"/heartbeat/Dummy") }

// puppet is an agent that gives, for each action, the exit status that it is told.
type puppet struct {
	t   *testing.T
	dir string
}

func newPuppet(t *testing.T) puppet {
	p := puppet{t, t.TempDir()}
	require.NoError(t, os.WriteFile(p.dir+"/puppet", []byte(`#!/bin/sh
cd "$(dirname "$0")"
env >"$1.env"
[ "$1" != meta-data ] || exec cat <<EOF
a warning comes first
<?xml version="1.0" encoding="ISO-8859-1"?>
<resource-agent name="puppet"><longdesc>R&D</longdesc>
<parameters>
<parameter name="text"/>
<parameter name="key" required="1"/>
<parameter name="port" required="1"><content type="integer" default="80"/></parameter>
<parameter name="mode"><content type="select"><option value="a"/><option value="b"/></content></parameter>
<parameter name="quick"><deprecated/><content type="boolean"/></parameter>
</parameters>
<actions><action name="stop" timeout="45s"/><action name="monitor" timeout="2min"/><action name="promote"/></actions>
</resource-agent>
EOF
echo "ocf-exit-reason:an earlier reason" >&2
echo "ocf-exit-reason:the reason of $1" >&2
exit "$(cat "$1")"`), 0o755))
	p.answers("start", 0)
	p.answers("stop", 0)
	p.answers("monitor", exitNotRunning)
	return p
}

func (p puppet) answers(action string, code int) {
	require.NoError(p.t, os.WriteFile(filepath.Join(p.dir, action), []byte(strconv.Itoa(code)), 0o644))
}

func (p puppet) saw(action string) string {
	return stage.Sh(p.t, `cat "$1"`, p.dir+"/"+action+".env") + "\n"
}

func (p puppet) open(group string, pairs ...string) stage.Subject {
	return stage.Open(p.t, group+".ocf", append([]string{"agent=" + p.dir + "/puppet", "stop_grace=1ms"}, pairs...)...)
}

func TestStockAgentsConformInEachPosition(t *testing.T) {
	needStockAgents(t)
	sandbox.NeedRoot(t, "a loop device")
	dir := t.TempDir()
	stage.Sh(t, `ip link add eth0 up type veth peer name eth1; ip link set eth1 up; ip address add 10.1.0.1/24 dev eth0
		mkfs.ext4 -q "$1" 8M`, dir+"/image")
	disk, err := sandbox.AttachLoop(dir + "/image")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, disk.Close()) })
	for _, sample := range []conformance.Sample{
		stage.Sample("ip.ocf", "agent=IPaddr2", "params=ip=10.1.0.100 cidr_netmask=24 arp_bg=true"),
		stage.Sample("disk.ocf", "agent=heartbeat:Dummy"),
		stage.Sample("fs.ocf", "agent=ocf:heartbeat:Filesystem", "params=fstype=ext4 device="+disk.Path()+" directory="+dir+"/mnt"),
		stage.Sample("app.ocf", "agent=symlink", "params=target=/etc link="+dir+"/link"),
	} {
		t.Run(sample.Type, func(t *testing.T) {
			t.Parallel()
			conformance.Test(t, stage.Self, sample)
			stage.StopWithoutRunDir(t, conformance.Open(t, stage.Self, sample), sdk.Up)
		})
	}
}

func TestMonitorsExitStatusGivesTheState(t *testing.T) {
	p := newPuppet(t)
	standby, owner := p.open("app"), p.open("app")
	require.NoError(t, owner.Start())
	for code, want := range map[int][2]sdk.State{
		0: {sdk.Up, sdk.Up}, 190: {sdk.Up, sdk.Up}, 7: {sdk.Down, sdk.Down},
		1: {sdk.Warn, sdk.Warn}, 8: {sdk.Warn, sdk.Warn}, 9: {sdk.Warn, sdk.Warn},
		2: {sdk.Down, sdk.Warn}, 5: {sdk.Down, sdk.Warn}, 6: {sdk.Down, sdk.Warn}, 42: {sdk.Warn, sdk.Warn},
	} {
		p.answers("monitor", code)
		probed, checked := standby.Is(), owner.Is()
		assert.Equal(t, want, [2]sdk.State{probed.State, checked.State}, code)
		assert.Equal(t, want[0] != sdk.Down, probed.Foreign, code)
		if code != 0 {
			assert.Regexp(t, fmt.Sprintf("^puppet monitor exited with status %d.*: the reason of monitor$", code), checked.Detail)
		}
	}
}

func TestTheAgentGetsItsEnvironment(t *testing.T) {
	p := newPuppet(t)
	require.NoError(t, os.WriteFile(p.dir+"/key", []byte("s3cret\n"), 0o600))
	s := p.open("app", `params=text='a $(b) "c"'`,
		"secrets_environment=OCF_RESKEY_key="+p.dir+"/key", "check_level=10", "start_timeout=7s", "unpromoted=true")
	assert.Empty(t, s.Problems(true))
	require.NoError(t, s.Start())
	for _, variable := range []string{
		`OCF_RESKEY_text=a $(b) "c"`, "OCF_RESKEY_key=s3cret", "OCF_ROOT=/usr/lib/ocf", "OCF_RESOURCE_INSTANCE=conformance_app_1",
		"OCF_RESOURCE_TYPE=puppet", "OCF_RESKEY_CRM_meta_timeout=7000", "HOLDFAST_FENCING_TOKEN=1", "HA_debug=0",
	} {
		assert.Contains(t, p.saw("start"), variable+"\n")
	}
	assert.Contains(t, p.saw("monitor"), "OCF_RESKEY_CRM_meta_interval=0\n")
	s.Is()
	assert.Contains(t, p.saw("monitor"), "OCF_RESKEY_CRM_meta_interval=10000\n")
	assert.Contains(t, p.saw("monitor"), "OCF_CHECK_LEVEL=10\n")
	require.NoError(t, s.Stop())
	assert.Contains(t, p.saw("stop"), "OCF_RESKEY_CRM_meta_timeout=45000\n")
}

func TestAStartThatIsRefusedGivesItsReasonAndFencesNobody(t *testing.T) {
	p := newPuppet(t)
	for _, action := range []string{"start", "stop", "monitor"} {
		p.answers(action, exitNotConfigured)
	}
	s := p.open("fs")
	require.EqualError(t, s.Start(), "puppet start exited with status 6 (wrong parameters for any node): the reason of start")
	assert.NoError(t, s.Stop())
}

func TestAFailedStopIsForgivenOnlyForAnAppThatIsGone(t *testing.T) {
	for _, c := range []struct {
		group         string
		stop, monitor int
		stopped       bool
	}{
		{"app", exitFailed, exitNotRunning, true}, {"app", exitFailed, exitSuccess, false}, {"app", exitNotInstalled, exitNotInstalled, false},
		{"disk", exitFailed, exitNotRunning, false}, {"disk", exitNotRunning, exitNotRunning, true}, {"disk", exitSuccess, exitSuccess, false},
	} {
		p := newPuppet(t)
		s := p.open(c.group)
		require.NoError(t, s.Start())
		p.answers("stop", c.stop)
		p.answers("monitor", c.monitor)
		assert.Equal(t, c.stopped, s.Stop() == nil, c)
	}
}

func TestAReloadNeedsAnAgentThatOffersOne(t *testing.T) {
	assert.ErrorIs(t, newPuppet(t).open("app").Reread(), sdk.ErrUnsupported)
	needStockAgents(t)
	s := stage.Open(t, "app.ocf", "agent=Dummy")
	require.NoError(t, s.Start())
	assert.NoError(t, s.Reread())
	require.NoError(t, s.Stop())
}

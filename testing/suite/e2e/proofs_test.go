package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/consul"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestADiskThatATriggerMountsWaitsForMoreThanTheLease(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{})
	owner := follower(l)
	heir := l.Except(owner)[0]
	disk, web := l.AddDisk("data"), newService(l, "web", 0)
	web.more = fmt.Sprintf("blocking_pre_start = mkdir -p %s && mount %s %[1]s\nblocking_post_stop = umount %[1]s", web.mount(), disk.Path)
	l.Observe(lab.Mounted(disk))
	probe := web.run(first(l, owner)...)

	owner.Agent().Freeze()
	waitSays(l, heir, "nothing can prove that it is off", "status")
	require.True(t, disk.MountedOn(owner))
	web.requireNowhere(t, l.Except(owner)...)

	owner.PowerOff()
	l.WaitOK("the loss to be confirmed", func() error { return heir.CLI("node", "confirm-down", owner.Name).Err() })
	probe.WaitFor(heir)
}

// dummyDevice is a section for fence_dummy, and the file that is its power.
func dummyDevice(t *testing.T, l *lab.Lab, target *lab.Node, state string) (section, power string) {
	sandbox.NeedProgram(t, "fence_dummy")
	power = l.Dir + "/power"
	require.NoError(t, os.WriteFile(power, []byte(state), 0o600))
	return fmt.Sprintf("[fence#a]\nagent = fence_dummy\nnodes = %s\noption.status_file = %s\n", target, power), power
}

func TestADeviceThatCalledALiveMemberOffProvesNothing(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{})
	owner := follower(l)
	heir := l.Except(owner)[0]
	section, power := dummyDevice(t, l, owner, "off")
	l.Apply("cluster", section)
	web := newService(l, "web", 0)
	web.general = "stonith = true"
	probe := web.run(first(l, owner)...)
	complaint := "has called " + owner.Name + " off while that was running"
	waitSays(l, heir, complaint, "status")
	require.Equal(t, 1, heir.CLI("node", "fence", owner.Name, "--test").Status)
	for _, n := range l.Except(owner) {
		n.Holdfast("node", "restart-agent")
	}

	owner.PowerOff()
	waitSays(l, heir, "fencing failed: fence#a: it "+complaint, "status")
	require.Equal(t, 1, heir.CLI("node", "fence", owner.Name, "--test").Status, "that it is right by chance clears nothing")
	require.Equal(t, 1, heir.CLI("node", "fence", owner.Name).Status)
	web.requireNowhere(t, l.Except(owner)...)

	t.Log("once repaired, it is tested when the node joins")
	require.NoError(t, os.WriteFile(power, []byte("on"), 0o600))
	owner.PowerOn()
	waitSays(l, heir, "can fence "+owner.Name+" again", "events")
	l.WaitUp("web", owner)
	owner.PowerOff()
	probe.WaitFor(heir)
}

func TestAFabricDeviceFreesOnlyWhatAsksForIt(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{})
	owner := follower(l)
	heir := l.Except(owner)[0]
	section, port := dummyDevice(t, l, owner, "on")
	l.Apply("cluster", section+"fabric = true\npower_on = true")
	db, web := newService(l, "db", 0), newService(l, "web", 1)
	db.disk, db.general, web.general = l.AddDisk("db"), "fencing = fabric", "fencing = watchdog"
	probe := db.run(first(l, owner)...)
	web.run(first(l, owner)...)
	require.Contains(t, heir.CLI("node", "fence", owner.Name).Stderr, "would leave it running")

	owner.PowerOff()
	probe.WaitFor(heir)
	waitSays(l, heir, "its fabric device would leave it running", "status")
	heir.Holdfast("node", "fence", owner.Name)
	web.requireNowhere(t, l.Except(owner)...)
	state, err := os.ReadFile(port)
	require.NoError(t, err)
	require.Equal(t, "off", string(state))
}

func TestAStoredSecretOptionIsReportedAndItsDeviceStillFences(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{})
	owner := follower(l)
	heir := l.Except(owner)[0]
	section, _ := dummyDevice(t, l, owner, "on")
	section += "option.token = hunter2\n"
	require.Contains(t, heir.CLI("apply", l.WriteFile("cluster.conf", section)).Err().Error(), "set secret_file.token")
	_, err := heir.Consul().KV().Put(&api.KVPair{Key: consul.DefaultPrefix + string(kv.SettingsKey), Value: []byte(section)}, nil)
	require.NoError(t, err)
	for _, n := range l.Nodes() {
		n.Holdfast("node", "restart-agent")
	}
	waitSays(l, heir, "set secret_file.token", "doctor")
	web := newService(l, "web", 0)
	web.general = "stonith = true"
	probe := web.run(first(l, owner)...)

	owner.PowerOff()
	probe.WaitFor(heir)
	require.NotContains(t, heir.Log()+heir.Holdfast("events")+heir.CLI("doctor").Stdout, "hunter2")
}

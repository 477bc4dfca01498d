package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

func fencedLab(t *testing.T) *lab.Lab {
	l := lab.New(t, lab.Config{BMC: true})
	l.Apply("cluster", l.FenceConfig())
	return l
}

func TestAFenceDeviceCarriesADiskAcrossALoss(t *testing.T) {
	t.Parallel()
	for name, strike := range map[string]func(*lab.Node){
		"already off": (*lab.Node).PowerOff,
		"frozen with the disk mounted": func(n *lab.Node) {
			n.Guard().Freeze()
			n.Agent().Freeze()
		},
		"cut off": (*lab.Node).Isolate,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := fencedLab(t)
			owner := follower(l)
			heir := l.Except(owner)[0]
			db := newService(l, "db", 0)
			db.disk, db.general = l.AddDisk("db"), "stonith = true"
			probe := db.run(first(l, owner)...)
			db.write("acknowledged")

			strike(owner)
			probe.WaitFor(heir)
			t.Logf("the client's gap: %s", probe.LongestGap())
			require.False(t, owner.IsOn())
			db.requireRecord(t, "acknowledged")

			// It boots, perhaps still cut off, and neither fences nor starts anything.
			undisturbed := db.undisturbed(t, heir)
			boots := strings.Count(owner.Log(), "the agent is running")
			owner.PowerOn()
			l.Wait("its agent to start", func() bool { return strings.Count(owner.Log(), "the agent is running") > boots })
			l.Heal()
			l.WaitMembers(l.Nodes()...)
			heir.Holdfast("clear", "db")
			undisturbed()
			events := heir.Holdfast("events")
			require.Equal(t, 1, strings.Count(events, "fenced "), events)
			for _, text := range []string{events, heir.Log(), heir.Holdfast("status", "-o", "json"), heir.Holdfast("config", "show", "cluster")} {
				require.NotContains(t, text, owner.BMC.Password)
			}
		})
	}
}

func TestADeadFenceDeviceIsShownAndRetried(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{BMC: true})
	owner := follower(l)
	heir := l.Except(owner)[0]
	// The short timeout is only for the dead device: a busy machine may need longer for the live one.
	setTimeout := func(timeout string) {
		heir.Holdfast("apply", l.WriteFile("cluster.conf", l.FenceConfig("timeout = "+timeout, "check_interval = 5s")))
	}
	setTimeout("30s")
	db := newService(l, "db", 0)
	db.disk = l.AddDisk("db")
	probe := db.run(first(l, owner)...)
	heir.Holdfast("node", "fence", owner.Name, "--test")

	setTimeout("4s")
	owner.BMC.Stop()
	require.Equal(t, 1, heir.CLI("node", "fence", owner.Name, "--test").Status)
	waitSays(l, heir, "fence#ipmi", "status")
	owner.PowerOff()
	waitSays(l, heir, "fencing failed", "status")
	db.requireNowhere(t, l.Except(owner)...)

	setTimeout("30s")
	owner.BMC.Start()
	probe.WaitFor(heir)
}

func TestAnOperatorFencesALiveNode(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{BMC: true})
	owner := follower(l)
	heir, third := l.Except(owner)[0], l.Except(owner)[1]
	l.Apply("cluster", l.FenceConfig("nodes = "+owner.Name, "power_on = true")+fmt.Sprintf("[stonith#%s]\ncmd = /bin/true\n", third))
	db := newService(l, "db", 0)
	db.disk = l.AddDisk("db")
	probe := db.run(first(l, owner)...)

	lying := heir.CLI("node", "fence", third.Name)
	require.Equal(t, 1, lying.Status)
	require.Contains(t, lying.Stderr, "still running")

	heir.Holdfast("node", "fence", owner.Name)
	probe.WaitFor(heir, owner)
	l.WaitMembers(l.Nodes()...)
}

func TestAFailedStopHandsTheRestOverAndFencesTheNode(t *testing.T) {
	t.Parallel()
	l := fencedLab(t)
	owner := follower(l)
	heir := l.Except(owner)[0]
	stuck, web := newService(l, "stuck", 0), newService(l, "web", 1)
	stuck.more = fmt.Sprintf("blocking_pre_stop@%s = /bin/false\n", owner)
	stuckProbe, webProbe := stuck.run(first(l, owner)...), web.run(first(l, owner)...)

	heir.Holdfast("switch", "stuck", "--no-wait")
	webProbe.WaitFor(heir)
	stuckProbe.WaitFor(heir)
	require.False(t, owner.IsOn())
	require.Regexp(t, `(?s)web: stopped.*evicted.*fenced `+owner.Name, heir.Holdfast("events"))
}

func TestAFailedResourceSetsOffItsMonitorAction(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	owner := follower(l)
	heir := l.Except(owner)[0]
	callouts := l.Dir + "/callouts"
	web := newService(l, "web", 0)
	withAction := func(action string) {
		web.general = fmt.Sprintf("restart = 0\nmonitor_action = %s\npre_monitor_action = /bin/sh -c 'echo called >>%s'", action, callouts)
	}
	withAction("freezestop")
	probe := web.run(first(l, owner)...)

	web.process(owner).Kill()
	probe.WaitFor(heir)
	called, err := os.ReadFile(callouts)
	require.NoError(t, err)
	require.Equal(t, "called\n", string(called))
	require.Equal(t, 1, heir.CLI("switch", "web", "--to", owner.Name).Status)
	heir.Holdfast("thaw", "web")
	heir.Holdfast("switch", "web", "--to", owner.Name)

	// A lab node shares its kernel, so it cannot crash, and falls back.
	withAction("crash switch")
	l.Apply("web", web.text(first(l, owner)...))
	heir.Holdfast("clear", "web")
	web.process(owner).Kill()
	probe.WaitFor(heir)
	owner.WaitLog("crash failed")
}

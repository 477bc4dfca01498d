// Package watchdog tests resets of a whole machine, in a guest.
package watchdog

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// machine is a member with a kernel, a clock and a watchdog of its own.
type machine struct {
	*guest.Guest
	lab      *lab.Lab
	holdfast string
}

const machineState = guest.Persistent + "/holdfast"

func (m machine) startAgent(flags ...string) {
	m.Start(m.holdfast, append([]string{
		"agent", "--node", m.Name, "--listen", m.IP + ":" + lab.AgentPort, "--consul", m.lab.Node("n1").IP + ":8500",
		"--watchdog", "/dev/watchdog", "--watchdog-timeout", "8s",
		"--lease", "8s", // its processor is emulated
	}, flags...)...)
}

func (m machine) joins() int { return strings.Count(m.LogOf("holdfast"), "joined in epoch") }

// comeBack waits for the next reset, and for the agent to join after it.
func (m machine) comeBack(t *testing.T, resets int, cause guest.Cause) {
	t.Helper()
	require.Equal(t, cause, m.WaitResets(resets)[resets-1])
	before := m.joins()
	m.startAgent()
	m.Wait("the agent to join", func() bool { return m.joins() > before })
}

func (m machine) signal(signal, role string) {
	m.Sh(fmt.Sprintf(`for p in /proc/[0-9]*; do if tr '\0' ' ' <$p/cmdline | grep -q '^[^ ]*%s'; then kill -%s ${p#/proc/}; fi; done`,
		role, signal))
}

func TestARealWatchdogRebootAndCrash(t *testing.T) {
	l := lab.New(t, lab.Config{Nodes: 2})
	n1, n2 := l.Node("n1"), l.Node("n2")
	m := machine{
		guest.Boot(t, guest.Config{Name: "vm", Lab: l, Env: []string{"HOLDFAST_STATE_DIR=" + machineState}}), l, guest.Install(t, l, "ip", "app"),
	}
	n1.Holdfast("node", "allow", "vm", m.Must(m.holdfast, "node", "key"))
	m.Sh("sync")
	m.startAgent()
	const ip = "10.77.0.100"
	stuck := l.Dir + "/stuck"
	apply := func(general string) {
		l.Apply("web", `
			[DEFAULT]
			nodes = vm n1
			orchestrate = ha
			recovery = restart
			restart = 0
			fencing = watchdog
			`+general+`
			[ip#1]
			name = `+ip+`
			[app#1]
			type = simple
			start = `+l.Binary("labserver")+`
			blocking_pre_stop@vm = /usr/bin/test ! -e `+stuck)
	}
	statusSays := func(text string) {
		l.Wait("the status to say "+text, func() bool { return strings.Contains(n1.CLI("status").Stdout, text) })
	}
	runsOn := func(name string) {
		l.WaitOK("web to answer from "+name, func() error {
			answer, err := l.Client().Get("http://" + ip + ":8080/")
			if err == nil && !strings.HasPrefix(answer, name+" ") {
				return fmt.Errorf("the answer is %q", answer)
			}
			return err
		})
	}
	moveBack := func() {
		n1.Holdfast("clear", "web")
		n1.Holdfast("switch", "web", "--to", "vm")
	}
	cutOff := func() {
		for _, n := range l.Nodes() {
			n.Sh("ip route add blackhole " + m.IP)
		}
	}
	heal := func() {
		for _, n := range l.Nodes() {
			n.Sh("ip route del blackhole " + m.IP)
		}
	}
	m.Wait("the agent to join", func() bool { return m.joins() == 1 })
	apply("")
	runsOn("vm")

	t.Log("steps of the wall clock change nothing")
	for _, step := range []string{"+1 hour", "-2 hours", "+1 hour"} {
		m.Must("date", "-s", step)
		n2.Holdfast("clear", "web")
	}
	require.NotRegexp(t, "lease has ended|stopping", m.LogOf("holdfast"))

	t.Log("a node that stops cleanly is not reset")
	cutOff()
	runsOn("n1")
	require.Contains(t, n1.Holdfast("events"), "the watchdog of vm")
	heal()
	m.Wait("the agent to join", func() bool { return m.joins() == 2 })
	require.Empty(t, m.Resets())

	t.Log("one that cannot stop is reset before the takeover, and says why")
	moveBack()
	require.NoError(t, os.WriteFile(stuck, nil, 0o600))
	cutOff()
	runsOn("n1")
	require.Len(t, m.Resets(), 1)
	heal()
	require.NoError(t, os.Remove(stuck))
	m.comeBack(t, 1, guest.Watchdog)
	statusSays("its watchdog fired")

	for i, cause := range []guest.Cause{guest.Reboot, guest.Crash} {
		t.Log("monitor_action =", cause)
		apply("monitor_action = " + string(cause))
		moveBack()
		m.Start("sh", "-c", "kill -9 $(pidof labserver)")
		m.comeBack(t, 2+i, cause)
		runsOn("n1")
		statusSays("monitor_action " + string(cause) + " of web")
		require.Equal(t, 1, n1.CLI("switch", "web", "--to", "vm").Status, "the failure rules the node out")
	}

	t.Log("an agent that leaves disarms the watchdog")
	m.signal("TERM", "holdfast agent")
	m.Wait("the watchdog to be disarmed", func() bool { return m.Sh("cat /sys/class/watchdog/watchdog0/state") == "inactive" })
}

// Package upgrade runs a cluster of the last release, and replaces it by this build, one node after another.
package upgrade

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const (
	address = "10.77.0.100"
	gateway = "fe80::1"
)

func TestMain(m *testing.M) {
	_, _ = lab.BuildReleased(context.Background()) // the test reports a failure
	lab.Main(m)
}

// story is a lab in which each node has binaries of its own.
type story struct {
	*lab.Lab
	t                       *testing.T
	n1, n2, n3              *lab.Node
	released, current, bins string
	probe                   *lab.Probe
}

func newStory(t *testing.T) *story {
	sandbox.NeedProgram(t, "rsync")
	sandbox.NeedRoot(t, "rsync's daemon")
	released, err := lab.BuildReleased(t.Context())
	if err != nil {
		sandbox.Lack(t, "a build of the last release: "+err.Error())
	}
	s := &story{t: t, released: released, current: filepath.Dir(sandbox.NeedProgram(t, "holdfast")), bins: t.TempDir()}
	for _, node := range []string{"n1", "n2", "n3"} {
		s.install(s.released, node)
	}
	dispatch := fmt.Sprintf("#!/bin/sh\nexec %s/\"$(uname -n)\"/holdfast \"$@\"\n", s.bins)
	require.NoError(t, os.WriteFile(s.bins+"/holdfast", []byte(dispatch), 0o755))
	t.Setenv("PATH", s.bins+":"+os.Getenv("PATH"))
	s.Lab = lab.New(t, lab.Config{})
	s.n1, s.n2, s.n3 = s.Node("n1"), s.Node("n2"), s.Node("n3")
	return s
}

// install replaces a node's binaries as a package does. The manual's driver is only ever the released one.
func (s *story) install(from, node string) {
	const script = `cd "$1"; for f in holdfast holdfast-driver-app holdfast-driver-ip holdfast-driver-sync holdfast-driver-link; do
		if [ -e "$f" ]; then install -D "$f" "$2/new"; mv "$2/new" "$2/$f"; fi; done`
	output, err := exec.CommandContext(s.t.Context(), "sh", "-ec", script, "sh", from, s.bins+"/"+node).CombinedOutput()
	require.NoError(s.t, err, string(output))
}

func (s *story) upgrade(n *lab.Node) {
	s.install(s.current, n.Name)
	n.Holdfast("node", "restart-agent")
}

func (s *story) refuses(n *lab.Node, why string, args ...string) {
	s.t.Helper()
	require.ErrorContains(s.t, n.CLI(args...).Err(), why)
}

func (s *story) useNewKeyword(n *lab.Node) error {
	return n.CLI("apply", s.WriteFile("later.conf", "[DEFAULT]\nsnapshot_pause = 5s")).Err()
}

// useAnotherLink applies a service that has the gateway's address on another interface of n1.
func (s *story) useAnotherLink(n *lab.Node) error {
	return n.CLI("apply", s.WriteFile("other.conf", "[DEFAULT]\nnodes = n1\norchestrate = ha\n[ip#1]\ndev = lo\nname = "+gateway)).Err()
}

// serves waits until a client gets its answers from the node, and checks the resource of the manual's driver there.
func (s *story) serves(n *lab.Node) {
	s.t.Helper()
	s.WaitUp("web", n)
	s.probe.WaitFor(n)
	require.Equal(s.t, "/etc", n.Must("readlink", "/run/link"))
}

func read(n *lab.Node, service string) string {
	text, _ := os.ReadFile(n.LocalPath(service + "/file"))
	return strings.TrimSpace(string(text))
}

func write(n *lab.Node, service, text string) {
	n.Sh(fmt.Sprintf("mkdir -p %[1]s/%[2]s; echo %[3]s > %[1]s/%[2]s/file", lab.Local, service, text))
}

// applySynced leaves a service on a node that is not its first choice, which 0.1.0 would start it on again.
func (s *story) applySynced(name, seconds string, owner *lab.Node) {
	write(s.n1, name, "first")
	s.Apply(name, fmt.Sprintf(`[DEFAULT]
		nodes = n1 n2 n3
		orchestrate = ha
		sync_schedule = @0
		[app#1]
		type = simple
		start = sleep %s
		[sync#1]
		src = %[2]s/
		dst = %[2]s/`, seconds, lab.Local+"/"+name))
	s.WaitUp(name, s.n1)
	s.n1.Holdfast("sync", name)
	s.n1.Holdfast("switch", name, "--to", owner.Name)
}

func TestRollingUpgradeFromTheRelease(t *testing.T) {
	s := newStory(t)
	for _, step := range []struct {
		what string
		play func()
	}{
		{"the release runs and stores services", s.startOnTheRelease},
		{"a node is upgraded, rolled back and upgraded", s.upgradeTheFirst},
		{"services move between the builds", s.moveWhileMixed},
		{"synced services move among the upgraded nodes only", s.keepDataOffTheOld},
		{"the last node is upgraded under its service", s.upgradeTheLast},
		{"the release cannot come back", s.refuseTheRelease},
	} {
		t.Log(step.what)
		step.play()
	}
}

func (s *story) startOnTheRelease() {
	s.Apply("web", fmt.Sprintf(`[DEFAULT]
		nodes = n1 n2 n3
		orchestrate = ha
		fencing = lease
		[ip#1]
		name = %s
		[ip#2]
		name = %s
		dev = eth0
		[app#1]
		type = simple
		start = %s -listen :8080
		[app#2]
		type = link
		path = /run/link
		target = /etc`, address, gateway, s.Binary("labserver")))
	s.applySynced("data", "600", s.n3)
	write(s.n3, "data", "unsent")
	write(s.n2, "data", "diverged")
	s.applySynced("resting", "601", s.n2)
	write(s.n2, "resting", "newest")
	s.n1.Holdfast("stop", "resting")
	s.probe = s.ProbeHTTP("http://" + address + ":8080/")
	s.Observe(lab.Address(address), lab.Address(gateway))
	s.Observe(lab.Running("labserver"))
	s.serves(s.n1)
}

func (s *story) upgradeTheFirst() {
	t, n2 := s.t, s.n2
	s.upgrade(n2)
	n2.StopAgent()
	s.install(s.released, "n2")
	n2.StartAgent()
	s.WaitMembers(s.Nodes()...) // by name, as the agent of n2 may still be the script that dispatches it
	s.upgrade(n2)

	s.Wait("only n2 to be up to date", func() bool {
		return regexp.MustCompile(`n1 .*outdated.*\nn2 +up +\d.*\nn3 .*outdated`).MatchString(n2.Holdfast("node", "list"))
	})
	require.Contains(t, n2.CLI("doctor").Stdout, "n3 keeps the cluster at feature level 1")
	require.ErrorContains(t, s.useNewKeyword(n2), "needs feature level 2, and the cluster is at 1; upgrade holdfast on n1, n3")
	require.ErrorContains(t, s.useAnotherLink(n2), "both claim address fe80::1,")
	s.refuses(n2, "upgrade holdfast on n1, n3", "purge", "resting", "--yes")
	s.refuses(n2, "upgrade holdfast on n1, n3", "switch", "data", "--to", "n2")
}

func (s *story) moveWhileMixed() {
	n1, n2, n3 := s.n1, s.n2, s.n3
	n2.Holdfast("stop", "web")
	n2.Holdfast("start", "web")
	s.serves(n1)
	n3.Holdfast("switch", "web", "--to", "n2")
	s.serves(n2)

	n2.PowerOff()
	s.serves(n1)
	n2.PowerOn()
	s.WaitMembers(n1, n2, n3)
	n2.WaitStatus("n2 to have looked at web", func(status lab.Status) bool { return !strings.Contains(string(status.Raw), `"undef"`) })
	n1.PowerOff()
	s.serves(n2)
}

func (s *story) keepDataOffTheOld() {
	t, n1, n2, n3 := s.t, s.n1, s.n2, s.n3
	program := n3.Process("sleep", "600")
	s.upgrade(n3)
	s.Wait("only n1 to hold the cluster back", func() bool {
		err := s.useNewKeyword(n3)
		require.Error(t, err)
		return strings.Contains(err.Error(), "upgrade holdfast on n1; n1 is down")
	})
	s.Wait("the first sync", func() bool { return read(s.n2, "data") == "unsent" })
	require.Equal(t, "diverged", s.n2.Sh("cat "+lab.Local+"/.holdfast-sync.*/set-aside-*/file"))
	require.True(t, program.Alive())

	n1.PowerOn()
	s.WaitMembers(n1, s.n2, n3)
	s.Wait("data to be kept from n1", func() bool { return strings.Contains(n3.Holdfast("events"), "kept from n1 until") })
	n3.Holdfast("stop", "data")
	s.refuses(n3, "a start on n1, whose copy of the data may be old", "start", "data", "--to", "n1")
	n3.Holdfast("start", "data")
	s.WaitUp("data", n2) // n1 is the service's first choice throughout

	write(n2, "data", "switched")
	s.refuses(n3, "a move with a last sync to or from an outdated node", "switch", "data", "--to", "n1")
	n3.Holdfast("switch", "data")
	s.WaitUp("data", n3)
	require.Equal(t, "switched", read(n3, "data"))

	write(n3, "data", "synced")
	s.WaitOK("a sync", func() error { return n3.CLI("sync", "data").Err() })
	n3.PowerOff()
	s.WaitUp("data", n2)
	require.Equal(t, "synced", read(n2, "data"))
	n3.PowerOn()
	s.WaitMembers(n1, n2, n3)
	require.Equal(t, "first", read(n1, "data"))
}

func (s *story) upgradeTheLast() {
	t, n1 := s.t, s.n1
	s.n2.Holdfast("switch", "web", "--to", "n1")
	s.serves(n1)
	program, holders := n1.Process("labserver"), s.Observe(lab.Address(address), lab.Address(gateway))
	s.probe.Reset()
	s.upgrade(n1)
	s.WaitOK("the new keyword to be taken", func() error { return s.useNewKeyword(s.n2) })
	s.serves(n1)
	require.True(t, program.Alive())
	s.WaitOK("an address on another link to be taken", func() error { return s.useAnotherLink(s.n2) })
	s.WaitUp("other", n1)
	n1.Holdfast("delete", "other")
	require.Len(t, holders.History(), 2, "the addresses have stayed")
	require.Len(t, s.probe.Turns(), 1)
	require.NotContains(t, n1.Holdfast("node", "list"), "outdated")

	n1.Holdfast("start", "resting")
	s.WaitUp("resting", s.n2)
	s.Wait("the newest copies to spread", func() bool { return read(n1, "resting") == "newest" && read(n1, "data") == "synced" })

	// The kernel has taken over what the release started.
	guard, agent := n1.Guard(), n1.Agent()
	guard.Freeze()
	agent.Freeze()
	s.serves(s.n2)
	require.False(t, program.Alive())
}

func (s *story) refuseTheRelease() {
	t, n1 := s.t, s.n1
	n1.PowerOff()
	s.install(s.released, "n1")
	n1.PowerOn()
	n1.WaitStatus("the reason", func(status lab.Status) bool {
		return strings.Contains(string(status.Raw), "a later release of holdfast")
	})
	require.Error(t, n1.CLI("cluster", "recover").Err(), "which is what the release advises")
	require.Equal(t, "down", s.n2.Status().Node("n1").State)
	s.n2.Holdfast("switch", "web", "--to", "n3")
	s.serves(s.n3)
}

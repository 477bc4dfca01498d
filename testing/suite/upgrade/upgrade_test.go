// Package upgrade runs a cluster of the last release, and replaces it by this build.
package upgrade

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// released is the commit of 0.1.0.
const released = "166b33c"

func TestMain(m *testing.M) { lab.Main(m) }

func sh(t *testing.T, script string, args ...string) {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), "sh", append([]string{"-ec", script, "sh"}, args...)...).CombinedOutput()
	require.NoError(t, err, string(output))
}

// installReleased puts the release ahead of this build on the nodes' PATH, and returns what replaces it.
func installReleased(t *testing.T) (upgrade func()) {
	checkout, err := lab.Checkout()
	require.NoError(t, err)
	if exec.CommandContext(t.Context(), sandbox.NeedProgram(t, "git"), "-C", checkout, "cat-file", "-e", released).Run() != nil {
		sandbox.Lack(t, "the commit "+released+" in git's history")
	}
	current, built, bin := filepath.Dir(sandbox.NeedProgram(t, "holdfast")), checkout+"/.tools/release-"+released, t.TempDir()
	if _, err := os.Stat(built); err != nil {
		sh(t, `git -C "$1" archive "$2" | tar -x -C "$3"; cd "$3"
			CGO_ENABLED=0 go build -buildvcs=false -ldflags '-s -w' -o "$4.new/" ./cmd/...; mv "$4.new" "$4"`, checkout, released, t.TempDir(), built)
	}
	install := func(from string) {
		sh(t, `cd "$1"; for f in holdfast*; do install -m 755 "$f" "$2/new"; mv "$2/new" "$2/$f"; done`, from, bin)
	}
	install(built)
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	return func() { install(current) }
}

func TestWhatTheReleaseStartedAndStoredIsAdopted(t *testing.T) {
	sandbox.NeedProgram(t, "rsync")
	sandbox.NeedRoot(t, "rsync's daemon")
	upgrade := installReleased(t)
	l := lab.New(t, lab.Config{})
	n1, n2, n3 := l.Node("n1"), l.Node("n2"), l.Node("n3")
	read := func(n *lab.Node, service string) string {
		text, _ := os.ReadFile(n.LocalPath(service + "/file"))
		return strings.TrimSpace(string(text))
	}
	write := func(n *lab.Node, service, text string) {
		n.Sh(fmt.Sprintf("mkdir -p %[1]s/%[2]s; echo %[3]s > %[1]s/%[2]s/file", lab.Local, service, text))
	}
	apply := func(name, resources string) {
		write(n1, name, "first")
		l.Apply(name, fmt.Sprintf("[DEFAULT]\nnodes = n1 n2 n3\norchestrate = ha\nsync_schedule = @0\n%s\n[sync#1]\nsrc = %[2]s/\ndst = %[2]s/\n",
			resources, lab.Local+"/"+name))
		l.WaitUp(name, n1)
		n1.Holdfast("sync", name)
	}
	apply("web", "[ip#1]\nname = 10.77.0.100\n[app#1]\ntype = simple\nstart = "+l.Binary("labserver")+" -listen :8080")
	write(n1, "web", "unsent")
	write(n3, "web", "diverged")
	apply("resting", "[app#1]\ntype = simple\nstart = sleep 600")
	n1.Holdfast("switch", "resting", "--to", "n2")
	write(n2, "resting", "newest")
	n1.Holdfast("stop", "resting")
	program := n1.Process("labserver")
	address := l.Observe(lab.Address("10.77.0.100"))
	l.Observe(lab.Running("labserver"))

	upgrade()
	for _, n := range []*lab.Node{n2, n1, n3} {
		n.Holdfast("node", "restart-agent")
	}
	l.Wait("the first sync", func() bool { return read(n2, "web") == "unsent" && read(n3, "web") == "unsent" })
	require.True(t, program.Alive())
	require.Len(t, address.History(), 1, "the address has stayed")
	require.Equal(t, "diverged", n3.Sh("cat "+lab.Local+"/.holdfast-sync.*/set-aside-*/file"))

	n1.Holdfast("start", "resting")
	l.WaitUp("resting", n2)
	l.Wait("the newest copy to spread", func() bool { return read(n1, "resting") == "newest" })

	// The kernel has taken over what the release started.
	guard, agent := n1.Guard(), n1.Agent()
	guard.Freeze()
	agent.Freeze()
	l.WaitUp("web", n2, n3)
	require.False(t, program.Alive())
}

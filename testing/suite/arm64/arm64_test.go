// Package arm64 runs the arm64 build in emulated machines.
package arm64

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const webIP = "10.77.0.100"

// build puts the tarball and labserver in a directory. An emulated processor would take long to decompress.
func build(t *testing.T, dir string) {
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", `FORMATS=tar scripts/dist.sh "$0" arm64
		gzip --decompress "$0"/*.tar.gz
		GOARCH=arm64 go build -o "$0" ./testing/cmd/labserver`, dir)
	var err error
	cmd.Dir, err = lab.Checkout()
	require.NoError(t, err)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=-trimpath -buildvcs=false")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// Two guests run the service. Consul and the witness that two nodes need run beside them, on the host's processor.
func TestTheARM64BuildUnderEmulation(t *testing.T) {
	l := lab.New(t, lab.Config{Nodes: 1, NodeConfig: lab.NodeConfig{AgentFlags: []string{"--witness", "--lease", "30s"}}})
	build(t, l.Dir)
	var guests []*guest.Guest
	for _, name := range []string{"one", "two"} {
		g := guest.New(t, guest.Config{Name: name, Lab: l, ARM64: true, MemoryMiB: 1536})
		g.PowerOn()
		guests = append(guests, g)
	}
	one, two := guests[0], guests[1]
	for _, g := range guests {
		g.WaitReady()
		require.Equal(t, "aarch64", g.Sh("uname -m"))
		g.Sh("cd " + l.Dir + "; tar -C / -xf holdfast_*_linux_arm64.tar; cp labserver /usr/bin/")
		// An agent launches every driver that it finds, which takes an emulated processor too long.
		g.Sh("ls /usr/bin/holdfast-driver-* | grep -v -e -ip$ -e -app$ | xargs rm")
		// The processors are emulated, hence the long lease.
		g.Sh(fmt.Sprintf(`printf 'listen = %s:%s\nconsul = %s:8500\nlease = 30s\n' >>/etc/holdfast/agent.conf`,
			g.IP, lab.AgentPort, l.Node("n1").IP))
		l.Holdfast("node", "allow", g.Name, g.Must("holdfast", "node", "key"))
		// On a busy host an agent may give up on its guard's start.
		g.Start("sh", "-c", "until holdfast agent --config /etc/holdfast/agent.conf; do sleep 1; done")
		g.WaitLog("sh", "joined in epoch")
	}
	servedBy := func(g *guest.Guest) {
		t.Helper()
		require.Eventually(t, func() bool {
			answer, err := l.Client().Get("http://" + webIP + ":8080")
			return err == nil && strings.HasPrefix(answer, g.Name+" ")
		}, guest.WaitLimit, 250*time.Millisecond, "%s is to answer", g)
	}
	one.Must("holdfast", "apply", l.WriteFile("web.conf",
		"[DEFAULT]\nnodes = one two\norchestrate = ha\n[ip#1]\nname = "+webIP+"\n[app#1]\ntype = simple\nstart = /usr/bin/labserver"))
	servedBy(one)
	const holds = "ip address | grep -c " + webIP + "/; pidof labserver | wc -w"

	t.Log("A planned move leaves nothing behind.")
	two.Must("holdfast", "switch", "web", "--to", "two")
	servedBy(two)
	require.Equal(t, "1\n1\n", two.Run("sh", "-c", holds).Stdout)
	require.Equal(t, "0\n0\n", one.Run("sh", "-c", holds).Stdout)

	t.Log("With the agent and its guard frozen, the kernel gives the service up before the other node takes it.")
	two.Sh("kill -STOP $(pidof holdfast)")
	servedBy(one)
	require.Equal(t, "0\n", two.Run("sh", "-c", "pidof labserver | wc -w").Stdout)
	two.Sh("kill -CONT $(pidof holdfast)")

	t.Log("A loss of power fails it over.")
	two.Wait("two to join again", func() bool { return strings.Count(two.LogOf("sh"), "joined in epoch") > 1 })
	one.PowerOff()
	servedBy(two)
	for _, g := range guests {
		require.NotRegexp(t, `panic|SIGSEGV|SIGILL`, g.LogOf("sh"))
	}
	t.Log(two.LogOf("sh"))
}

package operations

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

// overlay gives a node a root to throw away, and dpkg a database there.
const overlay = `
for dir in usr etc var; do
	mkdir -p /run/overlay/$dir/upper /run/overlay/$dir/work
	mount -t overlay overlay -o lowerdir=/$dir,upperdir=/run/overlay/$dir/upper,workdir=/run/overlay/$dir/work /$dir
done
mkdir -p /run/dpkg/info /run/dpkg/updates /run/units
touch /run/dpkg/status
`

// installedNode runs the package's programs, under its own systemd.
type installedNode struct{ *lab.Node }

func (n installedNode) run(script string) lab.Result {
	return n.Run("env", "-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "SYSTEMCTL_FORCE_BUS=1", "sh", "-ec", script)
}

func (n installedNode) must(t *testing.T, script string) string {
	t.Helper()
	result := n.run(script)
	require.NoError(t, result.Err(), script)
	return strings.TrimSpace(result.Stdout)
}

func (n installedNode) waitSays(l *lab.Lab, script, text string) {
	l.WaitOK(script+" on "+n.Name, func() error {
		result := n.run(script)
		return contains(result.Stdout+result.Stderr, text)
	})
}

// packager has the commands for one format of packages. install takes the file, and also replaces the installed package.
type packager struct{ format, program, install, verify, remove string }

func TestThePackagesUnderSystemd(t *testing.T) {
	t.Parallel()
	const dpkg, rpm = "dpkg --admindir /run/dpkg ", "rpm --dbpath /run/rpm "
	packagers := []packager{{"deb", "dpkg", dpkg + "--force-unsafe-io --install", dpkg + "--verify holdfast", dpkg + "--remove holdfast"}}
	if sandbox.Slow() {
		packagers = append(packagers,
			packager{"rpm", "rpm", rpm + "--upgrade --replacepkgs", rpm + "--verify holdfast", rpm + "--erase holdfast"})
	}
	for _, p := range packagers {
		t.Run(p.format, func(t *testing.T) { runFromPackage(t, p) })
	}
}

func runFromPackage(t *testing.T, p packager) {
	sandbox.NeedRoot(t, "overlay mounts and systemd")
	for _, program := range []string{"nfpm", p.program, "systemctl", "dbus-daemon", "man"} {
		sandbox.NeedProgram(t, program)
	}
	dist := t.TempDir()
	sh(t, `GOFLAGS="$GOFLAGS -buildvcs=false" FORMATS=$4 "$1/scripts/dist.sh" "$2" "$3"`,
		checkout(t), dist, runtime.GOARCH, p.format)
	install := p.install + " " + dist + "/*." + p.format

	l := lab.New(t, lab.Config{NodeConfig: lab.NodeConfig{NoAgent: true}})
	order := leaderLast(l)
	nodes := make([]installedNode, len(order))
	var installing sync.WaitGroup
	for i, n := range order {
		nodes[i] = installedNode{n}
		installing.Go(func() {
			assert.NoError(t, nodes[i].run(fmt.Sprintf(`%s%s
				cp %s /usr/local/bin/
				printf 'node = %s\r\n  \r\nListen = %s:7420\r\nallow-open-consul = yes\r\n' >>/etc/holdfast/agent.conf
				ln -s /usr/lib/systemd/system/holdfast.service /run/units/
				mkdir /run/units/holdfast.service.d
				printf '[Service]\nStandardOutput=append:/run/local/agent.log\n' >/run/units/holdfast.service.d/log.conf`,
				overlay, install, l.Binary("labserver"), n.Name, n.IP)).Err())
		})
	}
	if installing.Wait(); t.Failed() {
		return
	}
	t.Cleanup(func() {
		for _, n := range nodes {
			if log, _ := os.ReadFile(n.LocalPath("agent.log")); t.Failed() {
				t.Logf("%s:\n%s", n, log)
			}
		}
	})
	first, second := nodes[0], nodes[1]
	for _, n := range nodes {
		n.Start("sh", "-c", stage.Systemd)
	}
	for _, n := range nodes {
		n.waitSays(l, "systemctl show holdfast -p LoadState", "=loaded")
		if n != first {
			first.must(t, "holdfast node allow "+n.Name+" "+n.must(t, "holdfast node key"))
		}
		n.must(t, "systemctl start holdfast; holdfast status") // it answers once it is started
		n.waitSays(l, "holdfast status -o json", `"member": true`)
	}
	l.Observe(lab.Address(webIP))
	first.must(t, "holdfast apply "+l.WriteFile("web.conf", web("/usr/local/bin/labserver", order...)))
	probe := l.Probe(webEndpoint)
	probe.WaitFor(first.Node)

	t.Log("The manual and the completions are there, and the groups give roles.")
	assert.Regexp(t, `node restart-agent`, first.must(t, "man --warnings holdfast"))
	assert.Equal(t, "web", first.must(t, `bash -c '. /usr/share/bash-completion/completions/holdfast
		COMP_WORDS=(holdfast switch w) COMP_CWORD=2; _holdfast holdfast; echo "${COMPREPLY[@]}"'`))
	first.must(t, "setpriv --reuid 7001 --regid holdfast-read --clear-groups holdfast status")

	t.Log("A slip in the file is refused, and the agent runs on.")
	refused := first.run("echo 'laese = 15s' >>/etc/holdfast/agent.conf; holdfast node restart-agent")
	assert.Regexp(t, `/etc/holdfast/agent.conf:\d+: laese: unknown setting`, refused.Stderr)
	first.must(t, "sed -i s/laese/lease/ /etc/holdfast/agent.conf")

	t.Log("An upgrade, a restart and a crash all spare the service and the guard.")
	server, observer := first.Process("labserver"), l.Observe(lab.Address(webIP))
	const mainPID = "systemctl show holdfast -p MainPID"
	before := first.must(t, mainPID)
	first.must(t, install)
	first.waitSays(l, "holdfast node list -o json", `"lease": "15s"`)
	assert.Equal(t, before, first.must(t, mainPID), "the agent is executed in place")
	guard := first.Guard() // that of the new binary
	first.must(t, "systemctl restart holdfast")
	assert.NotEqual(t, before, first.must(t, mainPID))
	first.waitSays(l, "holdfast status -o json", `"member": true`)
	first.Agent().Kill()
	l.Wait("systemd to have an agent of its own again", func() bool {
		state := first.must(t, "systemctl show holdfast -p NRestarts -p SubState")
		return !strings.Contains(state, "NRestarts=0") && strings.Contains(state, "SubState=running")
	})
	first.waitSays(l, "holdfast status -o json", `"member": true`)
	assert.True(t, server.Alive() && guard.Alive())
	for _, sighting := range observer.History() {
		assert.Equal(t, []*lab.Node{first.Node}, sighting.Holders)
	}

	t.Log("A stop hands the service over, and a loss of power fails it over.")
	first.must(t, "systemctl stop holdfast")
	probe.WaitFor(second.Node)
	assert.Equal(t, "Result=success", first.must(t, "systemctl show holdfast -p Result"))
	first.must(t, "systemctl start holdfast")
	first.waitSays(l, "holdfast status -o json", `"member": true`)
	second.PowerOff()
	probe.WaitFor(first.Node, nodes[2].Node)

	t.Log("The upgrade has kept agent.conf, the only file that differs from the package's. A removal hands the service over.")
	assert.Regexp(t, `^\S+ +c /etc/holdfast/agent.conf\n$`, first.run(p.verify).Stdout)
	first.must(t, p.remove)
	probe.WaitFor(nodes[2].Node)
	assert.Empty(t, first.Processes("holdfast", "agent"))
}

func TestAnInstallFromAGitURL(t *testing.T) {
	sandbox.NeedProgram(t, "git")
	if _, err := os.Stat(checkout(t) + "/.git"); err != nil {
		sandbox.Lack(t, "a git repository")
	}
	t.Parallel()
	// The sandbox's /run is private. Paths that never change let Go build and link only what has.
	const clone = "/run/holdfast-clone"
	bin := t.TempDir()
	sh(t, `git -c safe.directory='*' clone --quiet --depth 1 "file://$1" "$2"; cd "$2"
		CGO_ENABLED=0 GOBIN="$1/.tools/go-install" go install -buildvcs=false -ldflags '-s -w' ./cmd/...
		cp "$1"/.tools/go-install/* "$3"
		cd /; rm -rf "$2"`, checkout(t), clone, bin)
	for name := range strings.FieldsSeq(sh(t, `ls "$1"`, bin)) {
		assert.Regexp(t, `^holdfast(-driver-[a-z]+)?$`, name)
	}

	l := lab.New(t, lab.Config{NodeConfig: lab.NodeConfig{NoAgent: true}})
	nodes := leaderLast(l)
	server := l.Dir + "/labserver"
	sh(t, `cp "$1" "$2"`, l.Binary("labserver"), server)
	for _, n := range nodes {
		n.Start("sh", "-ec", `mount -t tmpfs gone "$1"; shift; exec "$@"`, "sh", checkout(t),
			bin+"/holdfast", "agent", "--node", n.Name, "--listen", n.IP+":"+lab.AgentPort)
		if n != nodes[0] {
			nodes[0].Must(bin+"/holdfast", "node", "allow", n.Name, n.Must(bin+"/holdfast", "node", "key"))
		}
		installedNode{n}.waitSays(l, bin+"/holdfast status -o json --state-dir "+n.StateDir, `"member": true`)
	}
	l.Observe(lab.Address(webIP))
	nodes[0].Must(bin+"/holdfast", "apply", l.WriteFile("web.conf", web(server, nodes...)))
	probe := l.Probe(webEndpoint)
	probe.WaitFor(nodes[0])
	nodes[0].PowerOff()
	probe.WaitFor(nodes[1])
}

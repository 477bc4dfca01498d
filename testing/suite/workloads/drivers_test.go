package workloads

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/manual"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

// ownDriverDirs gives each node a directory of drivers of its own.
var ownDriverDirs = lab.Config{NodeConfig: lab.NodeConfig{AgentFlags: []string{"--driver-dir", lab.Local + "/drivers"}}}

func install(n *lab.Node, binary, name string) {
	n.Must("sh", "-ec", `mkdir -p -m 755 "$0"; install -m 755 "$1" "$0/.new"; mv "$0/.new" "$0/holdfast-driver-$2"`,
		lab.Local+"/drivers", binary, name)
}

// buildGuidesDriver follows the guide in a module of its own, which also runs the conformance kit.
func buildGuidesDriver(t *testing.T, guide manual.Page) string {
	checkout, err := lab.Checkout()
	require.NoError(t, err)
	sources := guide.Blocks("go")
	dir := t.TempDir()
	assert.Less(t, strings.Count(sources[0], "\n"), 100)
	require.NoError(t, os.WriteFile(dir+"/main.go", []byte(sources[0]), 0o644))
	require.NoError(t, os.WriteFile(dir+"/main_test.go", []byte(sources[1]), 0o644))
	// The sandbox has no network, so modules come from the cache and their sums from the checkout.
	output := stage.Sh(t,
		`cd "$1"; cp "$2/go.sum" .; export HOLDFAST_SOURCE="$2" GOPROXY=off GOFLAGS= CGO_ENABLED=0; `+guide.Block("sh"), dir, checkout)
	assert.Contains(t, output, "passed  adoption after a kill")
	assert.Contains(t, output, "The driver passes.")
	return dir + "/holdfast-driver-link"
}

func TestTheGuidesDriverRunsWhereItIsInstalled(t *testing.T) {
	guide := manual.Read(t, "writing-a-driver.md")
	binary := buildGuidesDriver(t, guide)
	l := lab.New(t, lab.WithLongLease(ownDriverDirs))
	n1, n2, n3 := l.Node("n1"), l.Node("n2"), l.Node("n3")
	linked := lab.Claim{Name: "the link", HeldBy: func(n *lab.Node) bool {
		_, err := os.Readlink(n.Path("/run/maintenance"))
		return err == nil
	}}
	l.Observe(linked)

	install(n3, binary, "link")
	install(n2, l.WriteFile("future", "#!/bin/sh\necho '1|99|unix|/run/none|grpc'\nexec sleep 600\n"), "link")
	waitSays(l, n3, "type = link", "driver", "show", "link")
	n3.Holdfast("apply", l.WriteFile("web.conf", highlyAvailable(l, n1)+guide.Block("ini")))
	l.WaitUp("web", n3)
	require.Equal(t, []*lab.Node{n3}, l.Holders(linked))
	waitSays(l, n3, "does not speak driver protocol 1", "explain", "web")
	explained := n3.Holdfast("explain", "web")
	assert.Regexp(t, `n1.*no driver is installed for app resources of type "link"`, explained)
	assert.Regexp(t, `n2.*does not speak driver protocol 1`, explained)
	assert.Equal(t, 1, n3.CLI("switch", "web", "--to", "n2").Status)
	require.Equal(t, []*lab.Node{n3}, l.Holders(linked))

	install(n2, binary, "link")
	l.WaitOK("n2 to take the service, now that it has the driver", func() error { return n3.CLI("switch", "web", "--to", "n2").Err() })
	require.Equal(t, []*lab.Node{n2}, l.Holders(linked))
}

func TestAnothersSyncDriverStartsBetweenAddressAndFileSystem(t *testing.T) {
	binary := buildGuidesDriver(t,
		manual.Read(t, "writing-a-driver.md", `Group: "app"`, `Group: "sync"`, "sdk.StageApp", "sdk.StageDiskSync"))
	config := ownDriverDirs
	config.Nodes = 1
	l := lab.New(t, lab.WithLongLease(config))
	n1 := l.Node("n1")
	install(n1, binary, "link")
	waitSays(l, n1, "type = link", "driver", "show", "link")

	// Each of the others notes whether the link is there when it starts and stops.
	note := l.WriteFile("note", "test -L /run/replica && echo $1 with >>/run/order || echo $1 without >>/run/order\n")
	l.Apply("web", fmt.Sprintf(`
		[DEFAULT]
		orchestrate = ha
		[fs#1]
		type = flag
		pre_start = /bin/sh %[1]s fs
		post_stop = /bin/sh %[1]s fs
		[sync#1]
		type = link
		path = /run/replica
		target = /etc
		[ip#1]
		name = %[2]s
		post_start = /bin/sh %[1]s ip
		pre_stop = /bin/sh %[1]s ip
		`, note, floatingIP))
	l.WaitUp("web")
	n1.Holdfast("stop", "web")
	assert.Equal(t, "ip without\nfs with\nfs with\nip without", n1.Sh("cat /run/order"))
}

func TestADriverIsUpgradedUnderItsResources(t *testing.T) {
	newer := t.TempDir() + "/app"
	stage.Sh(t, `CGO_ENABLED=0 go build -buildvcs=false -ldflags '-s -w -X github.com/holdfast-ha/holdfast/plugins/app.version=9.9.9' \
		-o "$1" ../../../cmd/holdfast-driver-app`, newer)
	config := ownDriverDirs
	config.Nodes = 1
	l := lab.New(t, lab.WithLongLease(config))
	n1 := l.Node("n1")
	install(n1, l.Binary("holdfast-driver-app"), "app")
	l.Apply("web", "[DEFAULT]\norchestrate = ha\nrecovery = restart\n[app#1]\ntype = simple\nstart = "+l.Binary("labserver"))
	l.WaitUp("web")
	server, older := n1.Process("labserver"), n1.Driver("app")

	install(n1, newer, "app")
	waitSays(l, n1, "9.9.9", "driver", "list")
	l.Wait("the older driver to end", func() bool { return !older.Alive() })
	l.WaitUp("web")
	require.True(t, server.Alive())

	// The new driver watches what the old one started.
	server.Kill()
	require.NotEqual(t, server.PID, n1.Process("labserver").PID)
}

func TestTheKitsCommandReportsAFailure(t *testing.T) {
	const run = `status=0; holdfast driver test "$@" || status=$?; echo "status $status"`
	app := stage.Sh(t, "command -v holdfast-driver-app")
	assert.Regexp(t, `(?s)The schema is sound.*status 0`, stage.Sh(t, run, app))
	assert.Regexp(t, `(?s)failed  sample: app.simple has no keyword bogus.*status 1`,
		stage.Sh(t, run, app, "type=simple", "start=x", "bogus=x"))
	assert.Regexp(t, `(?s)"passed": false.*"check": "handshake".*status 1`, stage.Sh(t, run, "/bin/true", "-o", "json"))
	assert.Regexp(t, `(?s)is not KEYWORD=VALUE.*status 2`, stage.Sh(t, run, app, "simple"))
}

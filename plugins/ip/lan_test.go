package ip

import (
	"context"
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

const (
	nodeMAC  = "02:00:00:00:00:01"
	staleMAC = "02:00:00:00:00:99"
	timeout  = 30 * time.Second
	tick     = 10 * time.Millisecond
)

var testDriver = &driver{}

// lan is this node's eth0, wired to the eth0 of the network namespace "peer".
type lan struct {
	*testing.T
	shared string
	// vip is the floating address, in the family under test.
	vip, bits string
}

func newLAN(t *testing.T) lan {
	sandbox.NeedProgram(t, "ip")
	l := lan{T: t, shared: t.TempDir(), vip: "10.1.0.100", bits: "24"}
	l.ip("netns add peer")
	t.Cleanup(func() {
		l.ip("link del eth0")
		l.ip("netns del peer")
	})
	l.plug()
	return l
}

func (l lan) plug() {
	l.ip("link add eth0 address " + nodeMAC + " up type veth peer name eth0 netns peer")
	l.ip("-n peer link set eth0 up")
	l.ip("addr add 10.1.0.1/24 dev eth0")
	l.ip("addr add fd01::1/64 dev eth0 nodad")
	l.ip("-n peer addr add 10.1.0.2/24 dev eth0")
	l.ip("-n peer addr add fd01::2/64 dev eth0 nodad")
	require.Eventually(l, func() bool {
		return strings.Contains(l.ip("link show eth0"), "state UP") && strings.Contains(l.ip("-n peer link show eth0"), "state UP")
	}, timeout, tick)
}

func bothFamilies(t *testing.T, test func(l lan)) {
	t.Run("IPv4", func(t *testing.T) { test(newLAN(t)) })
	t.Run("IPv6", func(t *testing.T) { test(newLAN(t).inIPv6()) })
}

func (l lan) inIPv6() lan {
	l.vip, l.bits = "fd01::100", "64"
	return l
}

func (l lan) ip(command string) string {
	l.Helper()
	out, err := exec.CommandContext(context.WithoutCancel(l.Context()), "ip", strings.Fields(command)...).CombinedOutput()
	assert.NoError(l, err, "ip %s: %s", command, out)
	return string(out)
}

// byHand adds the floating address here, or with "-n peer" on the neighbour.
func (l lan) byHand(where string) {
	command := where + " addr add " + l.vip + "/" + l.bits + " dev eth0"
	if netip.MustParseAddr(l.vip).Is6() {
		command += " nodad"
	}
	l.ip(command)
}

func (l lan) shown() string { return l.ip("-o addr show to " + l.vip) }

// resource fills in the defaults, as the agent does.
func resource(pairs ...string) sdk.Resource {
	r := sdk.Resource{Service: "web", ID: "ip#1", Type: "host", Keywords: map[string]string{}}
	for _, k := range keywords {
		r.Keywords[k.Name] = k.Default
	}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		r.Keywords[name] = value
	}
	return r
}

func (l lan) resource(pairs ...string) sdk.Resource {
	r := resource(append([]string{"name=" + l.vip}, pairs...)...)
	r.Places = sdk.Places{SharedRunDir: l.shared, RunDir: l.TempDir()}
	return r
}

func firstStart() sdk.Grant { return sdk.Grant{LeaseDeadline: boottime.Now().Add(time.Hour)} }

func handover() sdk.Grant {
	grant := firstStart()
	grant.Handover = true
	return grant
}

func (l lan) start(r sdk.Resource) sdk.Resource {
	l.Helper()
	require.NoError(l, testDriver.Start(l.Context(), r, handover()))
	return r
}

func (l lan) status(r sdk.Resource) sdk.Status {
	l.Helper()
	status, err := testDriver.Status(l.Context(), r)
	require.NoError(l, err)
	return status
}

// watch returns the count of reported changes, once the watch is under way.
func (l lan) watch(r sdk.Resource) *atomic.Int32 {
	var changes atomic.Int32
	ended := make(chan error)
	go func() { ended <- testDriver.Watch(l.Context(), r, func() { changes.Add(1) }) }()
	l.Cleanup(func() { assert.NoError(l, <-ended) })
	l.awaitChanges(&changes, 1)
	return &changes
}

func (l lan) awaitChanges(changes *atomic.Int32, count int32) {
	l.Helper()
	require.Eventually(l, func() bool { return changes.Load() >= count }, timeout, tick)
}

func (l lan) poisonCache() {
	l.ip("-n peer neigh replace " + l.vip + " dev eth0 nud stale lladdr " + staleMAC)
}

func (l lan) awaitCorrectCache() {
	l.Helper()
	require.Eventually(l, func() bool { return strings.Contains(l.ip("-n peer neigh show "+l.vip), nodeMAC) }, timeout, tick)
}

func (l lan) requireBindable() {
	l.Helper()
	listener, err := new(net.ListenConfig).Listen(l.Context(), "tcp", net.JoinHostPort(l.vip, "0"))
	require.NoError(l, err)
	require.NoError(l, listener.Close())
}

package peer

import (
	"context"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestPingGivesOnlyWhatAnotherHostHas(t *testing.T) {
	sandbox.NeedProgram(t, "ip")
	for _, command := range []string{
		"netns add other", "link add eth0 up type veth peer name eth0 netns other", "-n other link set eth0 up",
		"addr add 10.1.0.1/24 dev eth0", "addr add fd01::1/64 dev eth0 nodad",
		"-n other addr add 10.1.0.2/24 dev eth0", "-n other addr add fd01::2/64 dev eth0 nodad",
		// fe80::1 is the other host's on eth0, and this one's on eth1. Nobody has it on eth3.
		"link add eth1 up type veth peer name eth2", "link set eth2 up", "addr add fe80::1/64 dev eth1 nodad",
		"-n other addr add fe80::1/64 dev eth0 nodad", "link add eth3 up type veth peer name eth3 netns other", "-n other link set eth3 up",
	} {
		output, err := exec.CommandContext(t.Context(), "ip", strings.Fields(command)...).CombinedOutput()
		require.NoError(t, err, string(output))
	}
	var asked []netip.Addr
	for text := range strings.FieldsSeq("10.1.0.2 fd01::2 fe80::1%eth0 fe80::1%eth1 fe80::1%eth3 fe80::1%absent " +
		"10.1.0.1 fd01::1 127.0.0.2 10.1.0.3 fd01::3") {
		asked = append(asked, netip.MustParseAddr(text))
	}
	require.Eventually(t, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		return slices.Equal(asked[:3], slices.SortedFunc(slices.Values(Ping(ctx, asked)), netip.Addr.Compare))
	}, 30*time.Second, time.Millisecond)
}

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
	} {
		output, err := exec.CommandContext(t.Context(), "ip", strings.Fields(command)...).CombinedOutput()
		require.NoError(t, err, string(output))
	}
	var asked []netip.Addr
	for text := range strings.FieldsSeq("10.1.0.2 fd01::2 10.1.0.1 fd01::1 127.0.0.2 10.1.0.3 fd01::3") {
		asked = append(asked, netip.MustParseAddr(text))
	}
	require.Eventually(t, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		return slices.Equal(asked[:2], Ping(ctx, asked))
	}, 30*time.Second, time.Millisecond)
}

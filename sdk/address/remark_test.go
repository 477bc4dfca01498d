package address

import (
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
)

func TestACutNeedsNoMarkerAndSparesWhatHoldfastCannotHaveRaised(t *testing.T) {
	n := newNode(t)
	permanent, leased := n.addByHand("10.1.0.1/24"), n.marker("10.1.0.2/24").request()
	leased.ValidLft, leased.PreferedLft = 3600, 3600
	require.NoError(t, netlink.AddrAdd(n.link, leased))
	raised := []netip.Addr{n.raise("10.1.0.3/24"), n.raise("fd00::3/64")}
	require.NoError(t, os.RemoveAll(n.dir))
	for _, addr := range raised {
		require.NoError(t, Cut(n.dir, addr))
		assert.Nil(t, n.find(addr))
	}
	for _, addr := range []netip.Addr{permanent, netip.MustParseAddr("10.1.0.2")} {
		require.NoError(t, Cut(n.dir, addr))
		assert.NotNil(t, n.find(addr))
	}
}

func TestAnAddressThatIsMarkedAnewIsProlongedAgain(t *testing.T) {
	n := newNode(t)
	permanent, addr := n.addByHand("10.1.0.1/24"), n.raise("10.1.0.3/24")
	require.NoError(t, os.RemoveAll(n.dir))
	require.NoError(t, Remark(t.Context(), n.dir, permanent, web, ""))
	require.NoError(t, Remark(t.Context(), n.dir, addr, web, ""))
	markers, err := Markers(n.dir)
	require.NoError(t, err)
	require.Len(t, markers, 1)
	require.NoError(t, Prolong(n.dir, addr, in(time.Hour)))
	assert.Greater(t, n.find(addr).ValidLft, 3000)
}

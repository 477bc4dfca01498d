package address

import (
	"context"
	"net"
	"net/netip"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

var web = Owner{Service: "web", Resource: "ip#1"}

type node struct {
	*testing.T
	dir  string
	link netlink.Link
}

func newNode(t *testing.T) node {
	link := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "eth0", Flags: net.FlagUp, TxQLen: -1}, PeerName: "peer0"}
	require.NoError(t, netlink.LinkAdd(link))
	t.Cleanup(func() { _ = netlink.LinkDel(link) })
	require.NoError(t, netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "peer0"}}))
	require.NoError(t, os.WriteFile("/proc/sys/net/ipv4/conf/all/promote_secondaries", []byte("0"), 0))
	require.NoError(t, os.WriteFile("/proc/sys/net/ipv4/conf/eth0/promote_secondaries", []byte("0"), 0))
	return node{t, t.TempDir(), link}
}

func in(d time.Duration) boottime.Time { return boottime.Now().Add(d) }

func (n node) marker(prefix string) Marker {
	return Marker{Owner: web, Prefix: netip.MustParsePrefix(prefix), Link: "eth0", LinkIndex: n.link.Attrs().Index}
}

func (n node) raise(prefix string) netip.Addr {
	require.NoError(n, Raise(n.Context(), n.dir, n.marker(prefix), in(time.Minute), false))
	return netip.MustParsePrefix(prefix).Addr()
}

func (n node) addByHand(prefix string) netip.Addr {
	request := n.marker(prefix).request()
	request.Flags = unix.IFA_F_NODAD
	require.NoError(n, netlink.AddrAdd(n.link, request))
	return netip.MustParsePrefix(prefix).Addr()
}

func (n node) find(addr netip.Addr) *netlink.Addr {
	listed, err := netlink.AddrList(n.link, netlink.FAMILY_ALL)
	for err != nil {
		require.ErrorIs(n, err, netlink.ErrDumpInterrupted)
		listed, err = netlink.AddrList(n.link, netlink.FAMILY_ALL)
	}
	for _, a := range listed {
		if a.IP.Equal(addr.AsSlice()) {
			return &a
		}
	}
	return nil
}

func bothFamilies(t *testing.T, test func(n node, prefix string)) {
	t.Run("IPv4", func(t *testing.T) { test(newNode(t), "10.1.0.100/24") })
	t.Run("IPv6", func(t *testing.T) { test(newNode(t), "fd01::100/64") })
}

func TestCutLeavesTheMarkerAndProlongBringsNothingBack(t *testing.T) {
	bothFamilies(t, func(n node, prefix string) {
		addr := n.raise(prefix)
		require.NotNil(n, n.find(addr))
		require.NoError(n, Cut(n.dir, addr))
		require.NoError(n, Cut(n.dir, addr))
		require.NoError(n, Prolong(n.dir, addr, in(time.Hour)))
		assert.Nil(n, n.find(addr))
		markers, err := Markers(n.dir)
		require.NoError(n, err)
		assert.Equal(n, []Marker{n.marker(prefix)}, markers)

		require.NoError(n, netlink.LinkDel(n.link))
		require.NoError(n, Lower(n.Context(), n.dir, addr, web))
		assert.NoFileExists(n, markerPath(n.dir, addr))
	})
}

func TestForeignAddressIsLeftAloneUntilAdopted(t *testing.T) {
	bothFamilies(t, func(n node, prefix string) {
		addr := n.addByHand(prefix)
		require.ErrorIs(n, Raise(n.Context(), n.dir, n.marker(prefix), in(time.Minute), false), ErrForeign)
		require.NoError(n, Prolong(n.dir, addr, in(time.Minute)))
		require.NoError(n, Cut(n.dir, addr))
		require.NoError(n, Lower(n.Context(), n.dir, addr, web))
		assert.NotZero(n, n.find(addr).Flags&unix.IFA_F_PERMANENT)

		require.NoError(n, Raise(n.Context(), n.dir, n.marker(prefix), in(time.Minute), true))
		assert.Zero(n, n.find(addr).Flags&unix.IFA_F_PERMANENT)
		require.NoError(n, Cut(n.dir, addr))
		assert.Nil(n, n.find(addr))
	})
}

func TestAnotherResourceCanNeitherTakeNorLowerAnAddress(t *testing.T) {
	n := newNode(t)
	addr := n.raise("10.1.0.100/24")
	other := n.marker("10.1.0.100/24")
	other.Service = "db"
	require.ErrorContains(t, Raise(t.Context(), n.dir, other, in(time.Minute), true), "in use by ip#1 of web")
	require.NoError(t, Lower(t.Context(), n.dir, addr, other.Owner))
	assert.NotNil(t, n.find(addr))
}

func TestProlongFollowsTheDeadlineAndKeepsLabelAndFlags(t *testing.T) {
	bothFamilies(t, func(n node, prefix string) {
		marker := n.marker(prefix)
		marker.Label = "eth0:7"
		addr := marker.Prefix.Addr()
		require.NoError(n, Raise(n.Context(), n.dir, marker, in(time.Minute), false))
		before := n.find(addr)
		for _, lease := range []time.Duration{time.Hour, 100 * time.Second} {
			require.NoError(n, Prolong(n.dir, addr, in(lease)))
			after := n.find(addr)
			assert.InDelta(n, lease.Seconds(), after.ValidLft, 3)
			assert.Equal(n, before.Label, after.Label)
			assert.Equal(n, before.Flags, after.Flags)
		}
	})
}

func TestProlongKeepsTheExpiryWithinASecondAfterTheDeadline(t *testing.T) {
	n := newNode(t)
	marker, deadline := n.marker("10.1.0.100/24"), in(time.Minute)
	addr := marker.Prefix.Addr()
	require.NoError(t, Raise(t.Context(), n.dir, marker, deadline, false))
	expiries := map[boottime.Time]bool{}
	for range 40 {
		deadline = deadline.Add(100 * time.Millisecond)
		require.NoError(t, Prolong(n.dir, addr, deadline))
		file, err := tryLock(markerPath(n.dir, addr), false)
		require.NoError(t, err)
		expiry, err := file.expiry()
		require.NoError(t, err)
		require.NoError(t, file.Close())
		require.GreaterOrEqual(t, expiry, deadline)
		require.LessOrEqual(t, expiry.Sub(deadline), time.Second)
		expiries[expiry] = true
	}
	assert.LessOrEqual(t, len(expiries), 10)
}

func TestFrozenDriverHoldsUpNeitherCutNorProlong(t *testing.T) {
	n := newNode(t)
	addr := n.raise("10.1.0.100/24")
	file, err := tryLock(markerPath(n.dir, addr), false)
	require.NoError(t, err)
	defer file.Close()
	require.NoError(t, Prolong(n.dir, addr, in(time.Hour)))
	assert.Less(t, n.find(addr).ValidLft, 100)
	require.NoError(t, Cut(n.dir, addr))
	assert.Nil(t, n.find(addr))

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, Lower(ctx, n.dir, addr, web), context.DeadlineExceeded)
}

func TestProlongNeverUndoesAConcurrentLower(t *testing.T) {
	n := newNode(t)
	for range 100 {
		addr := n.raise("10.1.0.100/24")
		var guard sync.WaitGroup
		guard.Go(func() {
			for i := range 3 {
				assert.NoError(t, Prolong(n.dir, addr, in(time.Duration(i+1)*time.Hour)))
			}
		})
		require.NoError(t, Lower(t.Context(), n.dir, addr, web))
		guard.Wait()
		require.Nil(t, n.find(addr))
	}
}

func TestCutSparesTheSubnetsOtherAddresses(t *testing.T) {
	n := newNode(t)
	first, second := n.raise("10.1.0.100/24"), n.addByHand("10.1.0.101/24")
	require.NoError(t, os.WriteFile("/proc/sys/net/ipv4/conf/eth0/promote_secondaries", []byte("0"), 0))
	require.NoError(t, Cut(n.dir, first))
	assert.NotNil(t, n.find(second))
}

func TestAddressExpiresAloneAndSparesTheNodesOwn(t *testing.T) {
	n := newNode(t)
	own6 := n.addByHand("fd01::1/64")
	v4, v6 := n.raise("10.1.0.100/24"), n.raise("fd01::100/64")
	own4 := n.addByHand("10.1.0.1/24")
	routes, err := netlink.RouteGet(net.ParseIP("fd01::101"))
	require.NoError(t, err)
	assert.Equal(t, own6.String(), routes[0].Src.String(), "the node's connections come from its own address")

	for _, addr := range []netip.Addr{v4, v6} {
		require.NoError(t, Prolong(n.dir, addr, in(time.Second-Grace)))
	}
	require.Eventually(t, func() bool { return n.find(v4) == nil && n.find(v6) == nil }, 30*time.Second, 20*time.Millisecond)
	assert.NotNil(t, n.find(own4))
	_, err = netlink.RouteGet(net.ParseIP("fd01::102"))
	assert.NoError(t, err, "the route to the subnet is the node's, and stays")
}

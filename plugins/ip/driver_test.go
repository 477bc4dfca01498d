package ip

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/address"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// inPeer runs f on a thread in the neighbour's namespace. The thread ends with it.
func (l lan) inPeer(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		home, _ := netns.Get()
		defer home.Close()
		peer, err := netns.GetFromName("peer")
		defer peer.Close() //nolint:staticcheck // harmless after a failure
		if assert.NoError(l, err) && assert.NoError(l, netns.Set(peer)) {
			f()
			// The main thread would be parked instead, and /proc/self would follow it.
			assert.NoError(l, netns.Set(home))
		}
	}()
	<-done
}

// raiseQuietly stands for a start whose announcements have all been sent.
func (l lan) raiseQuietly() sdk.Resource {
	r, addr := l.resource(), netip.MustParseAddr(l.vip)
	entries, err := address.List(addr)
	require.NoError(l, err)
	marker, err := locate(r, addr, entries)
	require.NoError(l, err)
	require.NoError(l, address.Raise(l.Context(), l.shared, marker, firstStart().LeaseDeadline, false))
	_, err = awaitUsable(l.Context(), r, addr)
	require.NoError(l, err)
	return r
}

func TestAddressServesANeighbourFromStartToStop(t *testing.T) {
	bothFamilies(t, func(l lan) {
		r := l.resource()
		assert.Equal(l, sdk.Status{State: sdk.Down}, l.status(r))
		for range 2 {
			require.NoError(l, testDriver.Start(l.Context(), r, firstStart()))
		}
		assert.Equal(l, sdk.Status{State: sdk.Up}, l.status(r))
		assert.Contains(l, l.shown(), l.vip+"/"+l.bits)
		assert.NotContains(l, l.shown(), "forever")

		server, err := new(net.ListenConfig).Listen(l.Context(), "tcp", net.JoinHostPort(l.vip, "0"))
		require.NoError(l, err)
		defer server.Close()
		l.inPeer(func() {
			if client, err := (&net.Dialer{Timeout: timeout}).DialContext(l.Context(), "tcp", server.Addr().String()); assert.NoError(l, err) {
				_ = client.Close()
			}
		})

		for range 2 {
			require.NoError(l, testDriver.Stop(l.Context(), r))
		}
		assert.Empty(l, l.shown())
		assert.Equal(l, sdk.Status{State: sdk.Down}, l.status(r))
	})
}

func TestKeywordsShapeTheAddress(t *testing.T) {
	l := newLAN(t)
	for keywords, want := range map[string]string{
		"":                                "/24 brd 10.1.0.255 scope global secondary dynamic eth0:1",
		"alias=false":                     `dynamic eth0\`,
		"dev=eth0:web":                    "eth0:web",
		"netmask=32":                      "10.1.0.100/32",
		"dev=eth0 netmask=255.255.0.0":    "10.1.0.100/16",
		"name=::ffff:10.1.0.100 dev=eth0": "10.1.0.100/24",
	} {
		r := l.start(l.resource(strings.Fields(keywords)...))
		assert.Contains(t, l.shown(), want, keywords)
		require.NoError(t, testDriver.Stop(t.Context(), r))
		require.Empty(t, l.shown(), keywords)
	}
}

func TestAddressOfAnotherHostIsRefusedExceptAtAHandover(t *testing.T) {
	bothFamilies(t, func(l lan) {
		l.byHand("-n peer")
		r := l.resource()
		require.ErrorContains(l, testDriver.Start(l.Context(), r, firstStart()), "duplicate address: the host at")
		assert.Empty(l, l.shown())
		l.start(r)
		l.requireBindable()
	})
}

func TestNodesOwnAddressIsForeignUntilAdopted(t *testing.T) {
	bothFamilies(t, func(l lan) {
		l.byHand("")
		r := l.resource()
		status := l.status(r)
		assert.Equal(l, sdk.Up, status.State)
		assert.True(l, status.Foreign)
		require.ErrorIs(l, testDriver.Start(l.Context(), r, handover()), address.ErrForeign)
		require.NoError(l, testDriver.Stop(l.Context(), r))
		assert.Contains(l, l.shown(), "forever")

		grant := firstStart()
		grant.Adopt = true
		require.NoError(l, testDriver.Start(l.Context(), r, grant))
		assert.Equal(l, sdk.Status{State: sdk.Up}, l.status(r))
		require.NoError(l, testDriver.Stop(l.Context(), r))
		assert.Empty(l, l.shown())
	})
}

func TestAddressOfAnotherServiceIsDownForThisOne(t *testing.T) {
	l := newLAN(t)
	l.start(l.resource())
	other := l.resource()
	other.Service = "db"
	assert.Equal(t, sdk.Status{State: sdk.Down, Detail: "10.1.0.100 is in use by ip#1 of web"}, l.status(other))
	require.ErrorContains(t, testDriver.Start(t.Context(), other, handover()), "in use by ip#1 of web")
	require.NoError(t, testDriver.Stop(t.Context(), other))
	assert.NotEmpty(t, l.shown())
}

func TestALossOfCarrierIsReported(t *testing.T) {
	bothFamilies(t, func(l lan) {
		r := l.start(l.resource())
		changes := l.watch(r)
		l.ip("-n peer link set eth0 down")
		l.awaitChanges(changes, 2)
		assert.Equal(l, sdk.Status{State: sdk.Warn, Detail: "eth0 has no carrier", Condition: "eth0 has no carrier"}, l.status(r))

		require.NoError(l, testDriver.Stop(l.Context(), r))
		require.EqualError(l, testDriver.Start(l.Context(), r, firstStart()), "eth0 has no carrier")
		require.NoError(l, testDriver.Start(l.Context(), l.resource("check_carrier=false"), firstStart()))
		l.requireBindable()
	})
}

func TestAnnouncementIsRepeatedAfterStart(t *testing.T) {
	bothFamilies(t, func(l lan) {
		l.poisonCache()
		l.start(l.resource())
		l.awaitCorrectCache()
		l.poisonCache()
		l.awaitCorrectCache()
	})
}

func TestAnnouncementsEndWithOwnership(t *testing.T) {
	l := newLAN(t)
	r := l.raiseQuietly()
	require.NoError(t, address.Cut(l.shared, netip.MustParseAddr(l.vip)))
	l.poisonCache()
	repeatAnnouncement(t.Context(), r, netip.MustParseAddr(l.vip))
	assert.Contains(t, l.ip("-n peer neigh show "+l.vip), staleMAC)
}

func TestAnnouncedAgainAfterAConflict(t *testing.T) {
	bothFamilies(t, func(l lan) {
		l.watch(l.raiseQuietly())
		l.poisonCache()
		l.inPeer(func() {
			if link, err := netlink.LinkByName("eth0"); assert.NoError(l, err) {
				announce(l.Context(), netip.MustParseAddr(l.vip), link.Attrs())
			}
		})
		l.awaitCorrectCache()
	})
}

func TestAnnouncedAgainWhenTheLinkReturns(t *testing.T) {
	bothFamilies(t, func(l lan) {
		changes := l.watch(l.raiseQuietly())
		l.ip("-n peer link set eth0 down")
		l.awaitChanges(changes, 2)
		l.ip("-n peer link set eth0 up")
		l.ip("-n peer addr replace fd01::2/64 dev eth0 nodad")
		l.awaitChanges(changes, 3)
		l.poisonCache()
		l.awaitCorrectCache()
	})
}

func TestStoppingTheFirstAddressOfASubnetSparesTheSecond(t *testing.T) {
	l := newLAN(t)
	for _, scope := range []string{"all", "eth0"} {
		require.NoError(t, os.WriteFile("/proc/sys/net/ipv4/conf/"+scope+"/promote_secondaries", []byte("0"), 0))
	}
	first := l.start(l.resource("name=10.2.0.1", "dev=eth0", "netmask=24"))
	second := l.resource("name=10.2.0.2", "dev=eth0", "netmask=24")
	second.Service = "db"
	l.start(second)
	require.NoError(t, testDriver.Stop(t.Context(), first))
	assert.Equal(t, sdk.Status{State: sdk.Up}, l.status(second))
}

func TestIPv6IsBindableAsSoonAsStartReturns(t *testing.T) {
	l := newLAN(t).inIPv6()
	for range 20 {
		r := l.start(l.resource())
		l.requireBindable()
		require.NoError(t, testDriver.Stop(t.Context(), r))
	}
}

func TestFailedDuplicateDetectionIsNeverUp(t *testing.T) {
	l := newLAN(t).inIPv6()
	l.byHand("-n peer")
	l.ip("addr add fd01::100/64 dev eth0")
	require.Eventually(t, func() bool { return strings.Contains(l.shown(), "dadfailed") }, timeout, tick)
	r, grant := l.resource(), firstStart()
	assert.Equal(t, sdk.Warn, l.status(r).State)
	assert.Contains(t, l.status(r).Detail, "dadfailed")

	grant.Adopt = true
	require.ErrorContains(t, testDriver.Start(t.Context(), r, grant), "dadfailed")
}

func TestDeletionIsSeenAtOnceButRenewalsAreNot(t *testing.T) {
	bothFamilies(t, func(l lan) {
		r := l.start(l.resource())
		changes := l.watch(r)
		for i := range 5 {
			require.NoError(l, address.Prolong(l.shared, netip.MustParseAddr(l.vip), boottime.Now().Add(time.Duration(i+1)*time.Minute)))
		}
		l.ip("addr flush dev eth0")
		l.awaitChanges(changes, 2)
		status := l.status(r)
		assert.Equal(l, sdk.Down, status.State)
		assert.Equal(l, l.vip+" is gone from eth0", status.Detail)
		assert.Contains(l, status.Condition, "no interface is on a subnet", "the node's own address has gone too")
		assert.EqualValues(l, 2, changes.Load())

		l.ip("link del eth0")
		l.plug()
		l.start(r)
		l.awaitChanges(changes, 3)
		l.ip("-n peer link set eth0 down")
		l.awaitChanges(changes, 4)
	})
}

// overlay replaces a file of /etc within the sandbox, and returns the stand-in.
func overlay(t *testing.T, path, text string) string {
	file := filepath.Join(t.TempDir(), filepath.Base(path))
	require.NoError(t, os.WriteFile(file, []byte(text), 0o644))
	require.NoError(t, unix.Mount(file, path, "", unix.MS_BIND, ""))
	t.Cleanup(func() { _ = unix.Unmount(path, unix.MNT_DETACH) })
	return file
}

func TestDNSNameKeepsItsAddressWhileHeld(t *testing.T) {
	l := newLAN(t)
	overlay(t, "/etc/resolv.conf", "nameserver 127.0.0.1\n") // where nothing listens
	hosts := overlay(t, "/etc/hosts", "10.1.0.100 vip.test\nfd01::100 vip.test\n10.1.0.7 two.test\n10.1.0.8 two.test\n")
	r := l.resource("name=vip.test")
	cuts := []sdk.Cut{{Address: netip.MustParseAddr(l.vip)}}
	assert.Equal(t, cuts, testDriver.Validate(t.Context(), r, true).Cuts)
	assert.Contains(t, testDriver.Validate(t.Context(), l.resource("name=two.test"), true).Problems[0].Message, "several addresses")
	l.start(r)

	require.NoError(t, os.WriteFile(hosts, []byte("10.1.0.9 other.test\n"), 0o644))
	require.Eventually(t, func() bool { // the resolver rereads the file every five seconds
		_, err := net.DefaultResolver.LookupHost(t.Context(), "vip.test")
		return err != nil
	}, timeout, 10*tick)
	held := l.resource("name=vip.test") // with no last answer to go by
	assert.Equal(t, cuts, testDriver.Validate(t.Context(), held, true).Cuts)
	assert.Equal(t, sdk.Status{State: sdk.Up}, l.status(held))
	require.NoError(t, testDriver.Stop(t.Context(), held))
	assert.Empty(t, l.shown())
	assert.Equal(t, sdk.Down, l.status(held).State)
	assert.Equal(t, "name", testDriver.Validate(t.Context(), held, true).Problems[0].Keyword)

	v := testDriver.Validate(t.Context(), r, true)
	assert.Equal(t, cuts, v.Cuts)
	assert.False(t, v.Failed(), "the last answer outlasts an outage")
}

func BenchmarkHandover(b *testing.B) {
	link := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "eth0", Flags: net.FlagUp, TxQLen: -1}, PeerName: "peer0"}
	require.NoError(b, netlink.LinkAdd(link))
	defer func() { _ = netlink.LinkDel(link) }()
	require.NoError(b, netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "peer0"}}))
	for _, name := range []string{"10.1.0.100", "fd01::100"} {
		b.Run(name, func(b *testing.B) {
			r := resource("name="+name, "dev=eth0", "netmask=24")
			r.Places.SharedRunDir = "/run/benchmark"
			for b.Loop() {
				require.NoError(b, testDriver.Start(b.Context(), r, handover()))
				require.NoError(b, testDriver.Stop(b.Context(), r))
			}
		})
	}
}

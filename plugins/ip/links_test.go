package ip

import (
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/address"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// twoLinks adds an eth1 to the neighbour, and returns a resource for fe80::1 on each link.
func twoLinks(t *testing.T) (l lan, first, second sdk.Resource) {
	l = newLAN(t)
	l.vip = "fe80::1"
	l.ip("link add eth1 up type veth peer name eth1 netns peer")
	t.Cleanup(func() { l.ip("link del eth1") })
	l.ip("-n peer link set eth1 up")
	l.ip("-n peer addr add fe80::2/64 dev eth0 nodad")
	l.ip("-n peer addr add fe80::2/64 dev eth1 nodad")
	require.Eventually(l, func() bool { return strings.Contains(l.ip("link show eth1"), "state UP") }, timeout, tick)
	first, second = l.resource("dev=eth0"), l.resource("dev=eth1")
	second.Service = "db"
	return l, first, second
}

func TestALinkLocalAddressIsAnotherOnEachLink(t *testing.T) {
	l, first, second := twoLinks(t)
	v := testDriver.Validate(t.Context(), second, true)
	assert.Empty(t, problems(v))
	assert.Equal(t, []sdk.Claim{"address:fe80::1", "address:fe80::1%eth1"}, v.Claims)

	l.start(first)
	require.FileExists(t, l.shared+"/addresses/fe80::1", "where a guard of 0.1.0 looks")
	assert.Equal(t, sdk.Status{State: sdk.Down}, l.status(second))
	require.NoError(t, testDriver.Start(t.Context(), second, firstStart()))
	assert.Equal(t, sdk.Status{State: sdk.Up}, l.status(second))
	rival := l.resource("dev=eth1")
	require.ErrorContains(t, testDriver.Start(t.Context(), rival, handover()), "fe80::1%eth1 is in use by ip#1 of db")

	require.NoError(t, address.Cut(l.shared, netip.MustParseAddr("fe80::1%eth1")))
	assert.Equal(t, sdk.Down, l.status(second).State)
	assert.Equal(t, sdk.Status{State: sdk.Up}, l.status(first))

	l.start(second)
	require.NoError(t, os.RemoveAll(l.shared))
	first.Started, second.Started = true, true
	require.NoError(t, testDriver.Stop(t.Context(), first))
	assert.NotContains(t, l.shown(), "eth0")
	assert.Equal(t, sdk.Status{State: sdk.Up}, l.status(second))

	require.NoError(t, address.Cut(l.shared, netip.MustParseAddr(l.vip)))
	assert.Empty(t, l.shown(), "a record without a zone still cuts it")
}

func TestALinkLocalAddressThatWasRaisedWithoutAZoneIsKnown(t *testing.T) {
	l, first, second := twoLinks(t)
	link, err := net.InterfaceByName("eth0")
	require.NoError(t, err)
	old := address.Marker{Owner: ownerOf(first), Name: l.vip, Prefix: netip.MustParsePrefix("fe80::1/64"), Link: "eth0", LinkIndex: link.Index}
	require.NoError(t, address.Raise(t.Context(), l.shared, old, firstStart().LeaseDeadline, false))
	require.FileExists(t, l.shared+"/addresses/fe80::1")
	l.start(second)
	assert.Equal(t, sdk.Status{State: sdk.Up}, l.status(l.start(first)))
	require.NoError(t, testDriver.Stop(t.Context(), first))
	assert.NotContains(t, l.shown(), "eth0")
	assert.Equal(t, sdk.Status{State: sdk.Up}, l.status(second))
}

func TestTheFilterSilencesALinkLocalAddressOnlyOnItsLink(t *testing.T) {
	l, first, second := twoLinks(t)
	l.start(first)
	l.start(second)
	listener, err := new(net.ListenConfig).Listen(l.Context(), "tcp", ":0")
	require.NoError(t, err)
	defer listener.Close()
	reached := func(link string) func() bool {
		index, _, _ := strings.Cut(l.ip("-n peer link show "+link), ":")
		return func() bool { return l.reaches("fe80::1%"+index, listener) }
	}
	require.Eventually(t, reached("eth0"), timeout, tick)
	filter := address.Filter{Table: "test"}
	defer filter.Close()
	require.NoError(t, filter.Set([]netip.Addr{netip.MustParseAddr("fe80::1%eth0")}, boottime.Now()))
	assert.False(t, reached("eth0")())
	require.Eventually(t, reached("eth1"), 5*time.Second, tick, "before the filter lapses")
	require.NoError(t, filter.Set(nil, 0))
}

func TestAGatewaysAdvertisementsSayThatItIsARouter(t *testing.T) {
	l := newLAN(t).inIPv6()
	for _, forwarding := range []string{"1", "0"} {
		require.NoError(t, os.WriteFile("/proc/sys/net/ipv6/conf/eth0/forwarding", []byte(forwarding), 0))
		l.poisonCache()
		r := l.start(l.resource())
		l.awaitCorrectCache()
		assert.Equal(t, forwarding == "1", strings.Contains(l.ip("-n peer neigh show "+l.vip), "router"))
		require.NoError(t, testDriver.Stop(t.Context(), r))
	}
}

func TestTheNodesOwnAddressBecomesTheSourceAgain(t *testing.T) {
	l := newLAN(t)
	l.ip("route add default via 10.1.0.2")
	web, db := l.start(l.resource()), l.resource("name=10.1.0.101")
	db.Service = "db"
	l.start(db)
	l.ip("route add 10.7.0.0/16 via 10.1.0.2 src 10.1.0.100")
	l.ip("addr del 10.1.0.1/24 dev eth0")
	l.ip("addr add 10.1.0.1/24 dev eth0")
	require.Contains(t, l.ip("route get 10.1.0.2"), "src 10.1.0.100 ")

	addrs := []netip.Addr{netip.MustParseAddr("10.1.0.101"), netip.MustParseAddr("10.1.0.100")}
	require.NoError(t, address.ProlongAll(l.shared, addrs, boottime.Now().Add(time.Minute)))
	assert.Contains(t, l.ip("route get 10.1.0.2"), "src 10.1.0.1 ")
	assert.Contains(t, l.ip("route get 10.8.0.1"), "src 10.1.0.1 ")
	assert.Contains(t, l.ip("route get 10.7.0.1"), "src 10.1.0.100 ", "had the address been away, its route would have gone")
	assert.Equal(t, 1, strings.Count(l.shown(), "inet "), l.shown())
	assert.Contains(t, l.shown(), "secondary dynamic eth0:1")
	for _, r := range []sdk.Resource{web, db} {
		assert.Equal(t, sdk.Status{State: sdk.Up}, l.status(r))
	}
}

func TestARoutedAddressHasARouteThatImprovesWithEachStart(t *testing.T) {
	for vip, family := range map[string]string{"10.9.0.1": "-4", "fd09::1": "-6"} {
		t.Run(vip, func(t *testing.T) {
			l := newLAN(t)
			l.vip = vip
			r, grant, addr := l.resource("dev=lo"), firstStart(), netip.MustParseAddr(vip)
			routes := func() string { return l.ip(family + " route show proto 104") }
			assert.Empty(t, problems(testDriver.Validate(t.Context(), r, true)))
			for _, metric := range []string{"16000000", "15999999"} {
				require.NoError(t, testDriver.Start(t.Context(), r, grant))
				l.requireBindable()
				require.NoError(t, os.RemoveAll(l.shared))
				r.Started = true
				grant.Note = l.status(r).Note
				require.NoError(t, address.Prolong(l.shared, addr, boottime.Now().Add(time.Minute)))
				assert.Regexp(t, "^"+vip+" dev lo .*metric "+metric+" [^\n]*\n$", routes())
				assert.Contains(t, l.shown(), "metric "+metric)
				require.NoError(t, testDriver.Stop(t.Context(), r))
				assert.Empty(t, l.shown()+routes())
			}

			l.start(r)
			require.NoError(t, address.Cut(l.shared, addr))
			assert.Empty(t, l.shown()+routes())
			if addr.Is6() { // on any link but lo, as on a dummy one
				link, err := net.InterfaceByName("eth0")
				require.NoError(t, err)
				marker := address.Marker{Owner: ownerOf(r), Prefix: netip.PrefixFrom(addr, 128), LinkIndex: link.Index, Metric: 7}
				require.NoError(t, address.Raise(t.Context(), l.shared, marker, grant.LeaseDeadline, false))
				require.NoError(t, address.Prolong(l.shared, addr, boottime.Now().Add(time.Minute)))
				assert.Regexp(t, `metric 7 expires \d\dsec`, routes())
			} else {
				require.NoError(t, testDriver.Start(t.Context(), r, sdk.Grant{LeaseDeadline: boottime.Now()}))
				require.Eventually(t, func() bool { return l.shown()+routes() == "" }, timeout, 10*tick)
			}
		})
	}
}

package ip

import (
	"context"
	"net"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netns"

	"github.com/holdfast-ha/holdfast/sdk/address"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// reaches reports whether the neighbour can connect.
func (l lan) reaches(host string, listener net.Listener) bool {
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	outcome := make(chan bool)
	go func() {
		runtime.LockOSThread() // the thread ends with the goroutine
		peer, err := netns.GetFromName("peer")
		if err != nil || netns.Set(peer) != nil {
			panic("cannot enter the neighbour's network")
		}
		defer peer.Close()
		ctx, cancel := context.WithTimeout(l.Context(), 300*time.Millisecond)
		defer cancel()
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(host, port))
		if err == nil {
			_ = conn.Close()
		}
		outcome <- err == nil
	}()
	return <-outcome
}

func TestAnAddressFallsSilentAtTheDeadlineThoughItIsStillThere(t *testing.T) {
	require.NoError(t, address.CanFilter())
	bothFamilies(t, func(l lan) {
		l.byHand("")
		listener, err := new(net.ListenConfig).Listen(l.Context(), "tcp", ":0")
		require.NoError(l, err)
		defer listener.Close()
		reached := func() bool { return l.reaches(l.vip, listener) }
		filter, addrs := address.Filter{Table: "test"}, []netip.Addr{netip.MustParseAddr(l.vip)}
		defer filter.Close()
		require.NoError(l, filter.Set(addrs, boottime.Now().Add(time.Hour)))
		require.Eventually(l, reached, timeout, tick)

		// A firewall's reload takes the tables away, and the next deadline brings them back.
		firewall := &nftables.Conn{}
		firewall.FlushRuleset()
		require.NoError(l, firewall.Flush())
		require.NoError(l, filter.Set([]netip.Addr{netip.MustParseAddr("10.1.0.1")}, boottime.Now().Add(time.Hour)))
		require.NoError(l, filter.Set(addrs, boottime.Now().Add(100*time.Millisecond)))
		time.Sleep(150 * time.Millisecond)
		require.False(l, reached())
		l.ip("-n peer neigh flush all")
		require.False(l, reached())
		require.False(l, strings.Contains(l.ip("-n peer neigh show "+l.vip), nodeMAC), "it answers the neighbour's question")
		require.Eventually(l, func() bool { return l.reaches("10.1.0.1", listener) }, timeout, tick, "the node's own address")

		require.NoError(l, filter.Set(addrs, boottime.Now().Add(time.Hour)))
		require.Eventually(l, reached, timeout, tick)
		require.NoError(l, filter.Set(nil, 0))
		tables, err := firewall.ListTables()
		require.NoError(l, err)
		require.Empty(l, tables)
	})
}

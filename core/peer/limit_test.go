package peer

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

func TestTooManyConnectionsLeaveRoomForAMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var allowed AllowList
		allowed.Set([]*cluster.Allowed{{Node: "n1", Key: "key"}})
		l, member := newLimits(nil, &allowed), netip.MustParseAddr("10.0.0.1")
		l.addresses["key"] = member
		admitted := func(from netip.Addr) (count int) {
			for range 1000 {
				if l.admit(from) {
					count++
				}
			}
			return count
		}
		strangers := 0
		for host := range byte(20) {
			strangers += admitted(netip.AddrFrom4([4]byte{10, 0, 1, host}))
		}
		require.Equal(t, 2*strangerConnections, strangers)
		require.Equal(t, 2*connectionsPerAddress, admitted(member))
		time.Sleep(time.Second)
		require.Equal(t, connectionsPerAddress, admitted(member))
	})
}

func TestAnOverfullPortHangsUpAndRefusesCalls(t *testing.T) {
	defer func(shipped int) { callsPerKey = shipped }(callsPerKey)
	callsPerKey = 5
	n1, n2 := start(t, "n1"), start(t, "n2")
	list := []*cluster.Allowed{{Node: "n1", Key: n1.key.Public()}, {Node: "n2", Key: n2.key.Public()}}
	n1.allowed.Set(list)
	n2.allowed.Set(list)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	const callers = 16
	ended := make(chan error, callers)
	calling, enough := context.WithCancel(ctx)
	for range callers {
		go func() {
			var err error
			for err == nil {
				_, err = n1.Inquire(calling, n2.member, "n1")
			}
			ended <- err
		}()
	}
	require.Equal(t, codes.ResourceExhausted, status.Code(<-ended))
	enough()

	// A connection that is taken waits for the handshake, for longer than this loop needs.
	closed := make(chan struct{}, 4*connectionsPerAddress)
	for range cap(closed) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", n2.member.Address)
		require.NoError(t, err)
		defer conn.Close()
		require.NoError(t, conn.SetReadDeadline(time.Now().Add(handshakeTimeout/2)))
		go func() {
			if _, err := conn.Read(make([]byte, 1)); errors.Is(err, io.EOF) {
				closed <- struct{}{}
			}
		}()
	}
	select {
	case <-closed:
	case <-ctx.Done():
		t.Fatal("every connection was taken")
	}
}

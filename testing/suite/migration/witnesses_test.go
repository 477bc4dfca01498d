package migration

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

// The witnesses are told of events, so they miss no gap however short, and
// accuse no machine that is merely slow.

// witnessAddress returns a function that reports whether the kernel has removed
// the service's address from the node since. It can be asked once.
func witnessAddress(t *testing.T, n *lab.Node) (removed func() bool) {
	t.Helper()
	require.True(t, n.HasAddress(serviceIP))
	updates, done := make(chan netlink.AddrUpdate, 1024), make(chan struct{})
	require.NoError(t, n.InNetwork(func() error { return netlink.AddrSubscribe(updates, done) }))
	return func() (removed bool) {
		t.Helper()
		defer close(done)
		// Events come in order, so this one follows all that count.
		const last = "192.0.2.1"
		n.AddAddress(last + "/32")
		n.RemoveAddress(last + "/32")
		for update := range updates {
			switch update.LinkAddress.IP.String() {
			case last:
				return removed
			case serviceIP:
				removed = removed || !update.NewAddr
			}
		}
		require.FailNow(t, "the kernel's account of the addresses broke off")
		return removed
	}
}

// witnessMount is [witnessAddress] for a mount. Its watch does not keep the mount busy.
func witnessMount(t *testing.T, n *lab.Node, point string) (unmounted func() bool) {
	t.Helper()
	entry := func() string { return n.Run("findmnt", "--noheadings", "--output", "ID,SOURCE,OPTIONS", point).Stdout }
	before := entry()
	require.NotEmpty(t, before)
	events, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	require.NoError(t, err)
	_, err = unix.InotifyAddWatch(events, n.Path(point), unix.IN_UNMOUNT)
	require.NoError(t, err)
	return func() bool {
		defer unix.Close(events)
		_, err := unix.Read(events, make([]byte, 4096))
		return !errors.Is(err, unix.EAGAIN) || entry() != before
	}
}

// witnessClient sends the service one datagram after another, and repeats none.
// The function that it returns ends that, and fails unless the node answered them all.
func witnessClient(t *testing.T, l *lab.Lab, n *lab.Node) (requireAllAnswered func()) {
	t.Helper()
	probe := l.Probe(endpoint)
	probe.WaitFor(n)
	probe.Stop()
	var conn *net.UDPConn
	require.NoError(t, l.Client().InNetwork(func() (err error) {
		conn, err = net.ListenUDP("udp4", nil)
		return err
	}))
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, ask(conn, n))
	var ending atomic.Bool
	verdict, answered := make(chan error, 1), 1
	go func() {
		for last := false; !last; answered++ {
			time.Sleep(2 * time.Millisecond)
			last = ending.Load()
			if err := ask(conn, n); err != nil {
				verdict <- fmt.Errorf("after %d answers: %w", answered, err)
				return
			}
		}
		verdict <- nil
	}()
	return func() {
		t.Helper()
		ending.Store(true)
		require.NoError(t, <-verdict)
		t.Logf("all %d datagrams were answered", answered)
	}
}

func ask(conn *net.UDPConn, n *lab.Node) error {
	if err := conn.SetDeadline(time.Now().Add(lab.WaitLimit)); err != nil {
		return err
	}
	if _, err := conn.WriteToUDPAddrPort([]byte("?"), netip.MustParseAddrPort(endpoint)); err != nil {
		return err
	}
	answer := make([]byte, 256)
	size, err := conn.Read(answer)
	if err == nil && !strings.HasPrefix(string(answer[:size]), n.Name+" ") {
		return fmt.Errorf("the answer %q is not from %s", answer[:size], n)
	}
	return err
}

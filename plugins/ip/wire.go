package ip

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/mdlayher/packet"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

const (
	macLength = 6

	probeCount    = 3
	probeInterval = 100 * time.Millisecond
)

// announcementPauses spread the repeats over five seconds, in case some are lost.
var announcementPauses = []time.Duration{
	50 * time.Millisecond, 150 * time.Millisecond, 300 * time.Millisecond, 500 * time.Millisecond,
	time.Second, time.Second, 2 * time.Second,
}

// wire talks to a link's other hosts about one address.
type wire struct {
	dialect
	conn *packet.Conn
	link *netlink.LinkAttrs
}

func hasNeighbours(link *netlink.LinkAttrs) bool {
	return len(link.HardwareAddr) == macLength && link.RawFlags&(unix.IFF_NOARP|unix.IFF_LOOPBACK) == 0
}

func openWire(link *netlink.LinkAttrs, addr netip.Addr) (wire, error) {
	w := wire{dialect: dialectOf(addr, link.Name), link: link}
	filter, err := filterFor(w.claimFields())
	if err != nil {
		return w, err
	}
	w.conn, err = packet.Listen(&net.Interface{Index: link.Index}, packet.Datagram, w.etherType(), &packet.Config{Filter: filter})
	if err != nil {
		return w, fmt.Errorf("opening a packet socket on %s: %w", link.Name, err)
	}
	return w, nil
}

// close does not wait, as the kernel takes many milliseconds over a packet socket.
func (w wire) close() { go w.conn.Close() }

func (w wire) send(datagrams ...datagram) error {
	for _, d := range datagrams {
		if _, err := w.conn.WriteTo(d.payload, &packet.Addr{HardwareAddr: d.to}); err != nil {
			return fmt.Errorf("sending on %s: %w", w.link.Name, err)
		}
	}
	return nil
}

func (w wire) ask() error {
	question, err := w.question(w.link.HardwareAddr)
	if err != nil {
		return err
	}
	return w.send(question)
}

// nextRival waits for another host to claim the address.
func (w wire) nextRival() (net.HardwareAddr, error) {
	for {
		_, from, err := w.conn.ReadFrom(make([]byte, 1))
		if errors.Is(err, unix.ENETDOWN) { // the socket works again when the link does
			continue
		} else if err != nil {
			return nil, err
		}
		if sender, ok := from.(*packet.Addr); ok && !isLocal(sender.HardwareAddr) {
			return sender.HardwareAddr, nil
		}
	}
}

// isLocal recognises the node's own packets, which a second interface on the same
// network hears, and may answer.
func isLocal(mac net.HardwareAddr) bool {
	links, _ := net.Interfaces()
	return slices.ContainsFunc(links, func(link net.Interface) bool { return bytes.Equal(link.HardwareAddr, mac) })
}

// probe fails if another host answers for an address. For IPv6 it stands in for
// the kernel's duplicate detection, which takes up to two seconds.
func probe(ctx context.Context, link *netlink.LinkAttrs, addr netip.Addr) error {
	if !hasNeighbours(link) || !hasCarrier(link) {
		return nil
	}
	w, err := openWire(link, addr)
	if err != nil {
		return err
	}
	defer w.close()
	for range probeCount {
		if err := errors.Join(ctx.Err(), w.ask(), w.conn.SetReadDeadline(time.Now().Add(probeInterval))); err != nil {
			return err
		}
		if rival, err := w.nextRival(); err == nil {
			return fmt.Errorf("duplicate address: the host at %s answers for %s on %s", rival, addr, link.Name)
		} else if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
	return nil
}

// announce tells the neighbours once. The address works without it, only later.
func announce(ctx context.Context, addr netip.Addr, link *netlink.LinkAttrs) {
	if !hasNeighbours(link) || !hasCarrier(link) {
		return
	}
	w, err := openWire(link, addr)
	if err == nil {
		defer w.close()
		var claims []datagram
		if claims, err = w.claims(link.HardwareAddr); err == nil {
			err = w.send(claims...)
		}
	}
	if err != nil {
		sdk.Logger(ctx).Warn("cannot announce the address", "address", addr, "error", err)
	}
}

// repeatAnnouncement goes on only while the address is r's.
func repeatAnnouncement(ctx context.Context, r sdk.Resource, addr netip.Addr) {
	for _, pause := range announcementPauses {
		if sleep.For(ctx, pause) != nil {
			return
		}
		found, _ := look(r, addr)
		if found.link == nil {
			return
		}
		if found.State == sdk.Up {
			announce(ctx, addr, found.link)
		}
	}
}

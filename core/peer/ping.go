package peer

import (
	"bytes"
	"context"
	"crypto/rand"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

// Ping returns the addresses at which another host answers before ctx ends. Unlike
// ARP, which switches answer for hosts long gone, that takes a kernel that has the address.
func Ping(ctx context.Context, addrs []netip.Addr) []netip.Addr {
	own, _ := net.InterfaceAddrs() // at worst this node answers itself
	var v4, v6 []netip.Addr
	for _, addr := range addrs {
		own := own
		if addr.Zone() != "" {
			own, _ = (&net.Interface{Index: linkOf(addr.Zone())}).Addrs()
		}
		switch {
		case addr.IsLoopback(), slices.ContainsFunc(own, func(a net.Addr) bool {
			network, ok := a.(*net.IPNet)
			return ok && network.IP.Equal(addr.AsSlice())
		}):
		case addr.Is4():
			v4 = append(v4, addr)
		default:
			v6 = append(v6, addr)
		}
	}
	var both sync.WaitGroup
	both.Go(func() { v4 = echo(ctx, "ip4:icmp", ipv4.ICMPTypeEcho, ipv4.ICMPTypeEchoReply, v4) })
	both.Go(func() { v6 = echo(ctx, "ip6:ipv6-icmp", ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply, v6) })
	both.Wait()
	return append(v4, v6...)
}

// echo takes an address that cannot be asked for a silent one.
func echo(ctx context.Context, network string, request, reply icmp.Type, addrs []netip.Addr) (answered []netip.Addr) {
	if len(addrs) == 0 {
		return nil
	}
	conn, err := new(net.ListenConfig).ListenPacket(ctx, network, "")
	if err != nil {
		return nil
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	nonce := []byte(rand.Text())
	packet, _ := (&icmp.Message{Type: request, Body: &icmp.Echo{ID: int(nonce[0])<<8 | int(nonce[1]), Data: nonce}}).Marshal(nil)
	go func() {
		for _, addr := range addrs {
			// Without its link, a link-local address would be asked for on any.
			if link := linkOf(addr.Zone()); link != 0 {
				_, _ = conn.WriteTo(packet, &net.IPAddr{IP: addr.AsSlice(), Zone: strconv.Itoa(link)})
			} else if addr.Zone() == "" {
				_, _ = conn.WriteTo(packet, &net.IPAddr{IP: addr.AsSlice()})
			}
		}
	}()
	for buffer := make([]byte, 256); len(answered) < len(addrs); {
		n, from, err := conn.ReadFrom(buffer)
		if err != nil {
			break
		}
		message, err := icmp.ParseMessage(reply.Protocol(), buffer[:n])
		if err != nil || message.Type != reply {
			continue
		}
		if body, ok := message.Body.(*icmp.Echo); !ok || !bytes.Equal(body.Data, nonce) {
			continue
		}
		sender := from.(*net.IPAddr)
		for _, addr := range addrs {
			if sender.IP.Equal(addr.AsSlice()) && !slices.Contains(answered, addr) &&
				(addr.Zone() == "" || linkOf(addr.Zone()) == linkOf(sender.Zone)) {
				answered = append(answered, addr)
			}
		}
	}
	return answered
}

// linkOf returns the index of the interface that a zone names, or 0.
func linkOf(zone string) int {
	if zone != "" {
		if link, err := netlink.LinkByName(zone); err == nil {
			return link.Attrs().Index
		}
	}
	return 0
}

package address

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const briefSeconds = 120

// Entry is an address as the kernel lists it.
type Entry struct {
	Prefix    netip.Prefix
	LinkIndex int
	Label     string
	// Flags are the kernel's IFA_F_* bits.
	Flags int

	pointToPoint bool
	// brief is a lifetime as short as a lease gives, and shorter than is usual with DHCP.
	brief bool
}

// List returns the node's addresses of the same family as like. If that has a zone,
// the same address on other links is left out.
func List(like netip.Addr) ([]Entry, error) {
	family := netlink.FAMILY_V6
	if like.Is4() {
		family = netlink.FAMILY_V4
	}
	const attempts = 100
	listed, err := netlink.AddrList(nil, family)
	for i := 1; i < attempts && errors.Is(err, netlink.ErrDumpInterrupted); i++ {
		listed, err = netlink.AddrList(nil, family)
	}
	if err != nil {
		return nil, fmt.Errorf("listing addresses: %w", err)
	}
	entries := make([]Entry, len(listed))
	for i, a := range listed {
		addr, _ := netip.AddrFromSlice(a.IP)
		bits, _ := a.Mask.Size()
		entries[i] = Entry{
			Prefix: netip.PrefixFrom(addr.Unmap(), bits), LinkIndex: a.LinkIndex,
			Label: a.Label, Flags: a.Flags, pointToPoint: a.Peer != nil, brief: a.ValidLft >= 0 && a.ValidLft <= briefSeconds,
		}
	}
	if like.Zone() != "" && isPerLink(like) {
		link := linkIndex(like.Zone())
		entries = slices.DeleteFunc(entries, func(e Entry) bool { return e.Prefix.Addr() == like.WithZone("") && e.LinkIndex != link })
	}
	return entries, nil
}

// linkIndex returns 0 if there is no such link.
func linkIndex(name string) int {
	if link, err := netlink.LinkByName(name); err == nil {
		return link.Attrs().Index
	}
	return 0
}

func (m Marker) device() netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: m.LinkIndex, Name: m.Link}}
}

func (m Marker) request() *netlink.Addr {
	addr := m.Prefix.Addr()
	return &netlink.Addr{IPNet: &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(m.Prefix.Bits(), addr.BitLen())}}
}

// remove deletes the address even if its neighbours could not be protected:
// two holders of one address are the greater harm.
func (m Marker) remove() error {
	_ = m.promoteSecondaries()
	m.removeRoutes() // first, as the kernel tells no routing daemon of those that go with an address
	err := netlink.AddrDel(m.device(), m.request())
	if m.Prefix.Addr().Is4() {
		_ = netlink.AddrDel(m.device(), m.standInRequest()) // only a guard that died at the wrong moment leaves one
	}
	if err == nil || errors.Is(err, unix.EADDRNOTAVAIL) || errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ENXIO) {
		return nil
	}
	return fmt.Errorf("removing %s from %s: %w", m.Prefix, m.Link, err)
}

// promoteSecondaries keeps the kernel from removing a subnet's other IPv4
// addresses with its first. The setting stays, since an address may also expire.
func (m Marker) promoteSecondaries() error {
	if !m.Prefix.Addr().Is4() {
		return nil
	}
	setting, _ := os.ReadFile(filepath.Join("/proc/sys/net/ipv4/conf", m.Link, "promote_secondaries"))
	if string(setting) == "1\n" {
		return nil
	}
	// Through netlink, because /proc/sys is read-only in containers and hardened units.
	const devconfPromoteSecondaries = 20
	link := nl.NewIfInfomsg(unix.AF_UNSPEC)
	link.Index = int32(m.LinkIndex)
	spec := nl.NewRtAttr(unix.IFLA_AF_SPEC, nil)
	spec.AddRtAttr(unix.AF_INET, nil).AddRtAttr(unix.IFLA_INET_CONF, nil).AddRtAttr(devconfPromoteSecondaries, nl.Uint32Attr(1))
	request := nl.NewNetlinkRequest(unix.RTM_SETLINK, unix.NLM_F_ACK)
	request.AddData(link)
	request.AddData(spec)
	if _, err := request.Execute(unix.NETLINK_ROUTE, 0); err != nil {
		return fmt.Errorf("setting promote_secondaries on %s: %w", m.Link, err)
	}
	return nil
}

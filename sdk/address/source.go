package address

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

// The kernel starts IPv4 connections from the first address of a subnet. That is a floating
// one once the node's own has been removed and put back, as by a network manager's restart.

// standInLabel marks the copy of an address that keeps it on the node while it is moved back in the list.
const standInLabel = "holdfast"

func (m Marker) standIn() Marker {
	m.Prefix, m.Label = netip.PrefixFrom(m.Prefix.Addr(), m.Prefix.Addr().BitLen()), standInLabel
	return m
}

func (m Marker) standInRequest() *netlink.Addr {
	request := m.standIn().request()
	request.Label = standInLabel
	return request
}

// outranksNode reports whether the address is listed before all those that the node has in its subnet.
func (m Marker) outranksNode(sharedRunDir string, entries []Entry) bool {
	at := slices.IndexFunc(entries, m.Covers)
	if !m.Prefix.Addr().Is4() || at < 0 {
		return false
	}
	return at < slices.IndexFunc(entries, func(e Entry) bool {
		return e.LinkIndex == m.LinkIndex && m.Prefix.Contains(e.Prefix.Addr()) && !m.isFloating(sharedRunDir, e)
	})
}

// moveBack adds the address anew, which puts it last. Its connections and traffic go on meanwhile.
func (m Marker) moveBack(request *netlink.Addr) error {
	standIn := m.standInRequest()
	standIn.ValidLft, standIn.PreferedLft = request.ValidLft, request.PreferedLft
	if err := errors.Join(m.promoteSecondaries(), netlink.AddrReplace(m.device(), standIn)); err != nil {
		return errors.Join(err, netlink.AddrReplace(m.device(), request))
	}
	_ = netlink.AddrDel(m.device(), m.request()) // if it stays, it is renewed
	return errors.Join(netlink.AddrReplace(m.device(), request), netlink.AddrDel(m.device(), standIn))
}

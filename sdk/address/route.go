package address

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// RouteProtocol marks the host routes by which a routing daemon learns of routed addresses and their metrics.
const RouteProtocol = 104

// setRouted adds or renews an address that has a metric, and its route. The library can give
// an address no metric, and a route no lifetime.
func (m Marker) setRouted(lifetime time.Duration) error {
	addr, seconds := m.Prefix.Addr(), uint32(lifetime/time.Second)
	header := nl.NewIfAddrmsg(nl.GetIPFamily(addr.AsSlice()))
	header.Index, header.Prefixlen = uint32(m.LinkIndex), uint8(m.Prefix.Bits())
	request := nl.NewNetlinkRequest(unix.RTM_NEWADDR, unix.NLM_F_CREATE|unix.NLM_F_REPLACE|unix.NLM_F_ACK)
	request.AddData(header)
	life := nl.IfaCacheInfo{IfaCacheinfo: unix.IfaCacheinfo{Valid: seconds}}
	// The host scope in IPv4, like no preferred lifetime in IPv6, keeps the node's own connections off the address.
	if addr.Is4() {
		header.Scope, life.Prefered = unix.RT_SCOPE_HOST, seconds //nolint:misspell // the kernel's name
	} else {
		request.AddData(nl.NewRtAttr(unix.IFA_FLAGS, nl.Uint32Attr(unix.IFA_F_NODAD|unix.IFA_F_NOPREFIXROUTE)))
	}
	if m.Label != "" {
		request.AddData(nl.NewRtAttr(unix.IFA_LABEL, nl.ZeroTerminated(m.Label)))
	}
	request.AddData(nl.NewRtAttr(unix.IFA_LOCAL, addr.AsSlice()))
	request.AddData(nl.NewRtAttr(unix.IFA_CACHEINFO, life.Serialize()))
	request.AddData(nl.NewRtAttr(unix.IFA_RT_PRIORITY, nl.Uint32Attr(m.Metric)))
	if _, err := request.Execute(unix.NETLINK_ROUTE, 0); err != nil {
		return err
	}

	// The kernel ends an IPv4 route with its source address. An IPv6 route needs a lifetime, which a repeated request renews.
	// On lo the kernel ignores that.
	request = m.routeRequest(unix.RTM_NEWROUTE, unix.NLM_F_CREATE)
	request.AddData(nl.NewRtAttr(unix.RTA_PRIORITY, nl.Uint32Attr(m.Metric)))
	if addr.Is4() {
		request.AddData(nl.NewRtAttr(unix.RTA_PREFSRC, addr.AsSlice()))
	} else {
		request.AddData(nl.NewRtAttr(unix.RTA_EXPIRES, nl.Uint32Attr(seconds)))
	}
	if _, err := request.Execute(unix.NETLINK_ROUTE, 0); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("adding its route: %w", err)
	}
	return nil
}

func (m Marker) routeRequest(kind, flags int) *nl.NetlinkRequest {
	addr, header := m.Prefix.Addr(), nl.NewRtMsg()
	header.Family, header.Dst_len = uint8(nl.GetIPFamily(addr.AsSlice())), uint8(addr.BitLen())
	header.Protocol, header.Scope = RouteProtocol, unix.RT_SCOPE_LINK
	request := nl.NewNetlinkRequest(kind, flags|unix.NLM_F_ACK)
	request.AddData(header)
	request.AddData(nl.NewRtAttr(unix.RTA_DST, addr.AsSlice()))
	request.AddData(nl.NewRtAttr(unix.RTA_OIF, nl.Uint32Attr(uint32(m.LinkIndex))))
	return request
}

// removeRoutes removes the address's routes of any metric.
func (m Marker) removeRoutes() {
	for m.Prefix.IsSingleIP() {
		if _, err := m.routeRequest(unix.RTM_DELROUTE, 0).Execute(unix.NETLINK_ROUTE, 0); err != nil {
			return // none is left, or the kernel will end it
		}
	}
}

// metricOf returns that of an address's route, or 0 if it has none.
func metricOf(prefix netip.Prefix) uint32 {
	if !prefix.IsSingleIP() {
		return 0
	}
	ip := prefix.Addr().AsSlice()
	like := &netlink.Route{Protocol: RouteProtocol, Dst: &net.IPNet{IP: ip, Mask: net.CIDRMask(prefix.Bits(), prefix.Bits())}}
	routes, _ := netlink.RouteListFiltered(nl.GetIPFamily(ip), like, netlink.RT_FILTER_PROTOCOL|netlink.RT_FILTER_DST)
	if len(routes) == 0 {
		return 0
	}
	return uint32(routes[0].Priority)
}

package ip

import (
	"net/netip"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// firstMetric fits the 24 bits that OSPF and FRR give a metric.
const firstMetric = 16_000_000

// isRouted reports whether other hosts can reach an address on this link only by a route to the node.
func isRouted(link netlink.Link, addr netip.Addr) bool {
	return (link.Attrs().RawFlags&unix.IFF_LOOPBACK != 0 || link.Type() == "dummy") && addr.IsGlobalUnicast()
}

// nextMetric is one less than that of the last start on any node, so that routers prefer the
// new owner while they still have the old one's route. A fencing token would not fit.
func nextMetric(note string) uint32 {
	last, err := strconv.ParseUint(note, 10, 24)
	if err != nil || last <= 1 {
		return firstMetric
	}
	return uint32(last - 1)
}

func metricNote(metric uint32) string {
	if metric == 0 {
		return ""
	}
	return strconv.FormatUint(uint64(metric), 10)
}

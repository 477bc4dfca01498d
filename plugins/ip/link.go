package ip

import (
	"errors"
	"net/netip"
	"slices"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/address"
)

const linkLocalBits = 64

// locate decides where on this node an address goes.
func locate(r sdk.Resource, addr netip.Addr, entries []address.Entry) (address.Marker, error) {
	marker := address.Marker{Owner: ownerOf(r), Name: r.String("name"), Zone: addr.Zone()}
	bits, err := parseNetmask(r.String("netmask"), addr)
	if err != nil {
		return marker, err
	}
	name, label, err := parseDev(r.String("dev"))
	if err != nil {
		return marker, err
	}
	subnets := subnetsHolding(addr, entries)
	link, err := chooseLink(name, addr, subnets)
	if err != nil {
		return marker, err
	}
	marker.Link, marker.LinkIndex = link.Attrs().Name, link.Attrs().Index
	if bits == 0 {
		i := slices.IndexFunc(subnets, func(e address.Entry) bool { return e.LinkIndex == marker.LinkIndex })
		switch {
		case i >= 0:
			bits = subnets[i].Prefix.Bits()
		case isRouted(link, addr):
			bits = addr.BitLen()
		case addr.Zone() != "":
			bits = linkLocalBits // the link gets its own only with a carrier
		default:
			return marker, faultIn("netmask", "%s is on no subnet that holds %s: set netmask", marker.Link, addr)
		}
	}
	if marker.Prefix = netip.PrefixFrom(addr, bits); isRouted(link, addr) && marker.Prefix.IsSingleIP() {
		marker.Metric = firstMetric
	}
	if addr.Is4() {
		if marker.Label = label; label == "" && r.Bool("alias") {
			marker.Label = freeLabel(marker.Link, entries)
		}
	}
	return marker, checkHostPart(marker.Prefix)
}

// onLink gives a link-local address the zone that tells it from the same on other links.
func onLink(r sdk.Resource, addr netip.Addr) netip.Addr {
	if link, _, _ := parseDev(r.String("dev")); addr.IsLinkLocalUnicast() {
		return addr.WithZone(link)
	}
	return addr
}

// subnetsHolding returns the narrowest first.
func subnetsHolding(addr netip.Addr, entries []address.Entry) []address.Entry {
	subnets := slices.DeleteFunc(slices.Clone(entries), func(e address.Entry) bool { return !e.Prefix.Contains(addr.WithZone("")) })
	slices.SortStableFunc(subnets, func(a, b address.Entry) int { return b.Prefix.Bits() - a.Prefix.Bits() })
	return subnets
}

func chooseLink(name string, addr netip.Addr, subnets []address.Entry) (netlink.Link, error) {
	if name != "" {
		link, err := netlink.LinkByName(name)
		if errors.As(err, &netlink.LinkNotFoundError{}) {
			return nil, faultIn("dev", "this node has no interface %s", name)
		}
		return link, err
	}
	if len(subnets) == 0 {
		return nil, faultIn("dev", "no interface is on a subnet that holds %s: set dev and netmask, or dev = lo in a routed network", addr)
	}
	best := subnets[0]
	for _, e := range subnets {
		if e.Prefix.Bits() == best.Prefix.Bits() && e.LinkIndex != best.LinkIndex {
			return nil, faultIn("dev", "several interfaces are on %s: set dev", best.Prefix.Masked())
		}
	}
	return netlink.LinkByIndex(best.LinkIndex)
}

// freeLabel returns nothing where the link's name leaves no room for a number.
func freeLabel(link string, entries []address.Entry) string {
	taken := make(map[string]bool, len(entries))
	for _, e := range entries {
		taken[e.Label] = true
	}
	for n := 1; ; n++ {
		label := link + ":" + strconv.Itoa(n)
		if len(label) >= unix.IFNAMSIZ {
			return ""
		}
		if !taken[label] {
			return label
		}
	}
}

// linkCondition says why the node has no link for an address that it does not hold, if it has none.
func linkCondition(r sdk.Resource, addr netip.Addr) string {
	name, _, _ := parseDev(r.String("dev")) // validated
	var entries []address.Entry
	if name == "" {
		var err error
		if entries, err = list(addr); err != nil {
			return ""
		}
	}
	switch link, err := chooseLink(name, addr, subnetsHolding(addr, entries)); {
	case err == nil:
		return linkFault(r, link.Attrs())
	case errors.As(err, &keywordError{}):
		return err.Error()
	}
	return ""
}

// linkFault says why a link cannot serve r, if it cannot.
func linkFault(r sdk.Resource, link *netlink.LinkAttrs) string {
	switch {
	case link.RawFlags&unix.IFF_UP == 0:
		return link.Name + " is down"
	case r.Bool("check_carrier") && !hasCarrier(link):
		return link.Name + " has no carrier"
	}
	return ""
}

func hasCarrier(link *netlink.LinkAttrs) bool { return link.RawFlags&unix.IFF_LOWER_UP != 0 }

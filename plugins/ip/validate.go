package ip

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/address"
)

// keywordError is a fault that lies in one keyword.
type keywordError struct{ keyword, message string }

func (e keywordError) Error() string { return e.message }

func faultIn(keyword, format string, args ...any) error {
	return keywordError{keyword, fmt.Sprintf(format, args...)}
}

// report records err, if any.
func report(v *sdk.Validation, err error) {
	if err != nil {
		var fault keywordError
		errors.As(err, &fault)
		v.Errorf(fault.keyword, "%v", err)
	}
}

func (*driver) Validate(ctx context.Context, r sdk.Resource, onNode bool) sdk.Validation {
	v := sdk.Validation{Contained: true}
	addr, err := parseName(r.String("name"))
	report(&v, err)
	if err == nil && !addr.IsValid() {
		v.Claims = append(v.Claims, sdk.Claim("hostname:"+strings.ToLower(strings.TrimSuffix(r.String("name"), "."))))
		if onNode {
			addr, err = refreshAddress(ctx, r, &v)
			report(&v, err)
		}
	}
	addr = onLink(r, addr)
	link := addr.Zone()
	if addr.IsLoopback() {
		v.Warnf("name", "%s is a loopback address, which no other host can reach", addr)
	}
	bits, err := parseNetmask(r.String("netmask"), addr)
	report(&v, err)
	dev, label, err := parseDev(r.String("dev"))
	report(&v, err)
	if dev == "lo" && addr.IsGlobalUnicast() && bits != 0 && bits != addr.BitLen() {
		v.Warnf("netmask", "on lo this takes the whole subnet for the node, and gives the address no route to announce: leave it out")
	}
	if label != "" && addr.Is6() {
		v.Warnf("dev", "the label %s has no effect: only IPv4 addresses have labels", label)
	}
	warnOfIdleKeywords(&v, r)
	if onNode && !v.Failed() {
		entries, err := list(addr)
		var marker address.Marker
		if err == nil {
			marker, err = locate(r, addr, entries)
		}
		report(&v, err)
		link = cmp.Or(link, marker.Link)
		if err := address.CanFilter(); err != nil {
			v.Contained = false
			v.Warnf("name", "a failover needs a watchdog or a fence device, as the kernel cannot end this address with the lease: %v", err)
		}
	}
	if addr.IsValid() {
		v.Claims = append(v.Claims, sdk.AddressClaimsOn(addr, link)...)
		v.Cuts = []sdk.Cut{{Address: addr.WithZone("")}} // an agent of 0.1.0 would restart the address for a zone
	}
	return v
}

func warnOfIdleKeywords(v *sdk.Validation, r sdk.Resource) {
	for _, name := range []string{"gateway", "network", "expose"} {
		if r.Has(name) {
			v.Warnf(name, "has no effect: holdfast only adds the address to the interface")
		}
	}
	if r.Duration("wait_dns") > 0 {
		v.Warnf("wait_dns", "has no effect: holdfast publishes no DNS records to wait for")
	}
}

// The last label starts with a letter, so that a mistyped address is no host name.
var hostName = regexp.MustCompile(`(?i)^([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z][a-z0-9_-]{0,62}\.?$`)

// parseName returns the zero address for a DNS name.
func parseName(name string) (netip.Addr, error) {
	if addr, err := netip.ParseAddr(name); err == nil {
		return usable(addr)
	}
	if prefix, err := netip.ParsePrefix(name); err == nil {
		return netip.Addr{}, faultIn("name", "write name = %s and netmask = %d instead of %s", prefix.Addr(), prefix.Bits(), name)
	}
	if len(name) > 254 || !hostName.MatchString(name) {
		return netip.Addr{}, faultIn("name", "%q is neither an IP address nor a DNS name", name)
	}
	return netip.Addr{}, nil
}

func usable(addr netip.Addr) (netip.Addr, error) {
	if addr.Zone() != "" {
		return netip.Addr{}, faultIn("name", "name the interface in dev, not in %s", addr)
	}
	if addr = addr.Unmap(); !addr.IsGlobalUnicast() && !addr.IsLinkLocalUnicast() && !addr.IsLoopback() {
		return netip.Addr{}, faultIn("name", "%s is not an address that can move between nodes", addr)
	}
	return addr, nil
}

// parseNetmask returns 0 for no mask. addr is zero while a DNS name is unresolved.
func parseNetmask(netmask string, addr netip.Addr) (int, error) {
	if netmask == "" {
		return 0, nil
	}
	bits, _ := strconv.Atoi(netmask)
	if dotted, err := netip.ParseAddr(netmask); err == nil && dotted.Is4() && !addr.Is6() {
		bits, _ = net.IPMask(dotted.AsSlice()).Size()
	}
	switch {
	case !addr.Is4() && (bits < 1 || bits > 128):
		return 0, faultIn("netmask", "%q is not a prefix length from 1 to 128", netmask)
	case addr.Is4() && (bits < 1 || bits > 32):
		return 0, faultIn("netmask", "%q is neither a prefix length from 1 to 32 nor a mask such as 255.255.255.0", netmask)
	}
	return bits, checkHostPart(netip.PrefixFrom(addr, bits))
}

func checkHostPart(p netip.Prefix) error {
	if p.Addr().Is4() && p.Bits() < 31 && (p.Addr() == p.Masked().Addr() || !p.Contains(p.Addr().Next())) {
		return faultIn("name", "%s is the network or broadcast address of %s", p.Addr(), p.Masked())
	}
	return nil
}

func parseDev(dev string) (link, label string, err error) {
	link, _, labelled := strings.Cut(dev, ":")
	if len(dev) >= unix.IFNAMSIZ || strings.ContainsAny(dev, "/ \t\n") || labelled && link == "" {
		return "", "", faultIn("dev", "%q is not an interface name: at most 15 characters, with no space or slash", dev)
	}
	if labelled {
		label = dev
	}
	return link, label, nil
}

package sdk

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Validation is a driver's judgement of one resource.
type Validation struct {
	// Problems found on the node rule that node out; others refuse the file.
	Problems []Problem
	// Claims are what no other service in the cluster may hold meanwhile.
	Claims []Claim
	// Cuts are what the guard removes when the node's lease ends.
	Cuts []Cut
	// Contained says that the cuts are all it takes to make the resource
	// harmless. Otherwise a failover needs a watchdog or a fence device.
	Contained bool
	// Reserves says that a start locks every earlier owner out of the resource's disks before it uses
	// them. The lease is then proof enough for it, while [Status.Reservation] says [ReservationHeld].
	Reserves bool
	// Replication marks a promotable resource, whose driver is a [Promoter].
	Replication Replication
	// OrderKey orders resources within a set, ahead of their ids.
	OrderKey string
	// DataDir is where the started resource shows its data, if provisioning makes
	// that empty. Snapshots save it, and `restore_from` fills it.
	DataDir string
	// StartProvisions says that a start too makes DataDir, empty, if it is missing.
	StartProvisions bool
	// Devices are the block devices, images and volume groups (/dev/GROUP) that only this
	// service may use, by path or by tag. Before each start and provisioning the agent finds
	// what they stand for, and claims that. By default they are those among the Claims.
	Devices []string
	// Destroys are the devices, files and directories that Unprovision would destroy on this
	// node, and the mount points of those devices. It is refused while another service names any.
	Destroys []string
	// Overwrites are the directories whose contents Receive replaces. It is refused
	// while another service keeps its data in one.
	Overwrites []string
	// DataPaths are the files and directories that the resource keeps data in but does not
	// provide. A snapshot fails if it would leave one out, and another service's sync if it would replace one.
	DataPaths []string
	// OnlyReads says that the resource writes nothing to its DataPaths, so that such a sync may fill them.
	OnlyReads bool
}

// Problem is a fault in a resource, or a warning about it.
type Problem struct {
	// Keyword is the one at fault, by its canonical name, if there is one.
	Keyword string
	Message string
	Warning bool
}

// Errorf records a fault in a keyword.
func (v *Validation) Errorf(keyword, format string, args ...any) {
	v.Problems = append(v.Problems, Problem{Keyword: keyword, Message: fmt.Sprintf(format, args...)})
}

// Warnf records something that the user should know, but that works.
func (v *Validation) Warnf(keyword, format string, args ...any) {
	v.Problems = append(v.Problems, Problem{Keyword: keyword, Message: fmt.Sprintf(format, args...), Warning: true})
}

// Failed reports whether any problem is more than a warning.
func (v *Validation) Failed() bool {
	return slices.ContainsFunc(v.Problems, func(p Problem) bool { return !p.Warning })
}

// Claim names something that only one service may hold, as KIND:NAME. Drivers
// that mean the same thing must spell it alike.
type Claim string

// AddressClaim claims an IP address on every link. An IPv4-mapped one is its IPv4 address.
func AddressClaim(addr netip.Addr) Claim {
	return Claim("address:" + addr.Unmap().WithZone("").String())
}

// AddressClaimsOn is [AddressClaim] and, for an IPv6 link-local address, a claim of it on one interface.
// Where all members know of such claims, the agent keeps only the narrower, and confines the address's [Cut] to that interface.
func AddressClaimsOn(addr netip.Addr, link string) []Claim {
	if addr = addr.Unmap(); addr.Is4() || !addr.IsLinkLocalUnicast() || link == "" {
		return []Claim{AddressClaim(addr)}
	}
	return []Claim{AddressClaim(addr), Claim("address:" + addr.WithZone(link).String())}
}

// OnAllLinks returns the claim that covers a link-local address on every link, and any other claim as it is.
func (c Claim) OnAllLinks() Claim {
	if plain, _, zoned := strings.Cut(string(c), "%"); zoned && strings.HasPrefix(plain, "address:") {
		return Claim(plain)
	}
	return c
}

// Address returns the address of an [AddressClaim].
func (c Claim) Address() (netip.Addr, bool) {
	text, found := strings.CutPrefix(string(c), "address:")
	addr, err := netip.ParseAddr(text)
	return addr, found && err == nil
}

// DeviceClaim claims a block device by a name that holds on every node.
func DeviceClaim(name string) Claim { return Claim("device:" + name) }

// Cut is one thing for the guard to remove. Exactly one field is set.
type Cut struct {
	// Address is one raised through package address.
	Address netip.Addr `json:"address,omitzero"`
	// ProcessGroup is a path that package procgroup opens.
	ProcessGroup string `json:"process_group,omitempty"`
}

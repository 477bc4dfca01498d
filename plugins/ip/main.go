// Package ip moves IPv4 and IPv6 addresses between nodes.
package ip

import (
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

// Serve is the body of holdfast-driver-ip.
func Serve() { sdk.Serve(&driver{}) }

type driver struct {
	events kernelEvents
}

func (*driver) Describe() sdk.Description {
	return sdk.Description{
		Name:    "ip",
		Version: "0.2.0",
		Help:    "Floating IPv4 and IPv6 addresses.",
		Types: []sdk.Type{{
			Group: "ip", Name: "host", Default: true, Stage: sdk.StageAddress,
			Help:     "An address on one of the node's interfaces, announced to its neighbours when it moves.",
			Keywords: keywords,
		}},
	}
}

var keywords = []keyword.Keyword{
	{
		Name: "name", Aliases: []string{"ipname"}, Required: true, Example: "10.0.0.100",
		Help: "The IPv4 or IPv6 address, or a DNS name that each node resolves to it.",
	},
	{
		Name: "dev", Aliases: []string{"ipdev"}, Example: "eth0",
		Help: "The interface. By default, the one that is on the address's subnet. `eth0:web` also labels an IPv4 address. " +
			"On `lo` or a dummy interface the address gets a host route, for a routing daemon to announce.",
	},
	{
		Name: "netmask", Example: "24",
		Help: "The prefix length, or a dotted IPv4 mask. By default, that of the interface's subnet which holds the address, " +
			"or a single address on `lo` or a dummy interface.",
	},
	{
		Name: "alias", Kind: keyword.Bool, Default: "true",
		Help: "Give an IPv4 address a free label such as `eth0:1`, so that `ifconfig` lists it.",
	},
	{
		Name: "check_carrier", Kind: keyword.Bool, Default: "true",
		Help: "A node whose interface has no carrier is unfit for the address until the carrier returns.",
	},
	{
		Name: "wait_dns", Kind: keyword.Duration,
		Help: "Has no effect: holdfast publishes no DNS records to wait for.",
	},
	{Name: "gateway", Help: "Has no effect: the node's routes are left as they are."},
	{Name: "network", Help: "Has no effect: addresses are not allocated from a pool."},
	{Name: "expose", Kind: keyword.List, Help: "Has no effect: holdfast publishes no SRV records and maps no ports."},
}

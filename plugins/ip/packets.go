package ip

import (
	"encoding/binary"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// datagram is a packet without its Ethernet header.
type datagram struct {
	to      net.HardwareAddr
	payload []byte
}

// dialect is how hosts ask for an address and claim it: ARP, or neighbour discovery.
type dialect interface {
	etherType() int
	// question asks who has the address, and changes no host's cache.
	question(from net.HardwareAddr) (datagram, error)
	// claims point the neighbours' caches at from.
	claims(from net.HardwareAddr) ([]datagram, error)
	// claimFields are what every host's claim to the address holds.
	claimFields() []field
}

func dialectOf(addr netip.Addr, link string) dialect {
	if addr.Is4() {
		return arpFor{addr}
	}
	// An advertisement must agree with the kernel's own: hosts drop a gateway that says it is no router.
	forwarding, _ := os.ReadFile(filepath.Join("/proc/sys/net/ipv6/conf", link, "forwarding"))
	return ndpFor{addr: addr.WithZone(""), router: len(forwarding) > 0 && forwarding[0] != '0'}
}

type arpFor struct{ addr netip.Addr }

func (arpFor) etherType() int { return unix.ETH_P_ARP }

func (a arpFor) broadcast(op arp.Operation, from net.HardwareAddr, sender netip.Addr, target net.HardwareAddr) (datagram, error) {
	packet, err := arp.NewPacket(op, from, sender, target, a.addr)
	if err != nil {
		return datagram{}, err
	}
	payload, err := packet.MarshalBinary()
	return datagram{net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, payload}, err
}

func (a arpFor) question(from net.HardwareAddr) (datagram, error) {
	return a.broadcast(arp.OperationRequest, from, netip.IPv4Unspecified(), make(net.HardwareAddr, macLength))
}

// Some devices heed only requests, and others only replies.
func (a arpFor) claims(from net.HardwareAddr) ([]datagram, error) {
	request, err := a.broadcast(arp.OperationRequest, from, a.addr, make(net.HardwareAddr, macLength))
	if err != nil {
		return nil, err
	}
	reply, err := a.broadcast(arp.OperationReply, from, a.addr, from)
	return []datagram{request, reply}, err
}

func (a arpFor) claimFields() []field {
	const senderAddress = 14
	return addressFields(senderAddress, a.addr)
}

// ndpFor writes whole IPv6 packets, because an ICMPv6 socket cannot send from the
// unspecified address, and needs a usable address on the link.
type ndpFor struct {
	addr   netip.Addr
	router bool
}

func (ndpFor) etherType() int { return unix.ETH_P_IPV6 }

func multicast(message ndp.Message, source, group netip.Addr) (datagram, error) {
	body, err := ndp.MarshalMessageChecksum(message, source, group)
	const version, hopLimit = 6 << 4, 255
	header := append(binary.BigEndian.AppendUint16([]byte{version, 0, 0, 0}, uint16(len(body))), unix.IPPROTO_ICMPV6, hopLimit)
	return datagram{
		to:      append(net.HardwareAddr{0x33, 0x33}, group.AsSlice()[12:]...),
		payload: slices.Concat(header, source.AsSlice(), group.AsSlice(), body),
	}, err
}

func (n ndpFor) question(net.HardwareAddr) (datagram, error) {
	group, err := ndp.SolicitedNodeMulticast(n.addr)
	if err != nil {
		return datagram{}, err
	}
	return multicast(&ndp.NeighborSolicitation{TargetAddress: n.addr}, netip.IPv6Unspecified(), group)
}

func (n ndpFor) claims(from net.HardwareAddr) ([]datagram, error) {
	claim, err := multicast(&ndp.NeighborAdvertisement{
		Router: n.router, Override: true, TargetAddress: n.addr,
		Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: from}},
	}, n.addr, netip.IPv6LinkLocalAllNodes())
	return []datagram{claim}, err
}

func (n ndpFor) claimFields() []field {
	const nextHeader, icmpType, targetAddress = 6, 40, 48
	const neighborAdvertisement = 136
	return append([]field{{nextHeader, 1, unix.IPPROTO_ICMPV6}, {icmpType, 1, neighborAdvertisement}},
		addressFields(targetAddress, n.addr)...)
}

// field is a value at an offset in a packet.
type field struct {
	offset uint32
	size   int
	value  uint32
}

func addressFields(offset uint32, addr netip.Addr) []field {
	var fields []field
	for word := range slices.Chunk(addr.AsSlice(), 4) {
		fields = append(fields, field{offset, 4, binary.BigEndian.Uint32(word)})
		offset += 4
	}
	return fields
}

// filterFor has the kernel pass only packets with all the fields, cut to one byte.
func filterFor(fields []field) ([]bpf.RawInstruction, error) {
	var program []bpf.Instruction
	for _, f := range fields {
		program = append(program,
			bpf.LoadAbsolute{Off: f.offset, Size: f.size},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: f.value, SkipTrue: 1},
			bpf.RetConstant{Val: 0})
	}
	return bpf.Assemble(append(program, bpf.RetConstant{Val: 1}))
}

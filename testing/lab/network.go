package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/thread"
)

// segment is a bridge with its subnets.
type segment struct {
	bridge, device string
	number         byte
}

var (
	serviceNet    = segment{bridge: "svc", device: "eth0", number: 77}
	managementNet = segment{bridge: "mgmt", device: "eth1", number: 78}
)

const (
	clientHost = 250
	bmcHost    = 254
)

func (s segment) ip(host int) string   { return fmt.Sprintf("10.%d.0.%d", s.number, host) }
func (s segment) ip6(host int) string  { return fmt.Sprintf("fd%d::%d", s.number, host) }
func (s segment) port(host int) string { return fmt.Sprintf("%s%d", s.bridge, host) }

func (s segment) mac(host int) net.HardwareAddr {
	return net.HardwareAddr{2, 0, 0, s.number, 0, byte(host)}
}

// network is a lab's switch and its client, each in a namespace.
type network struct {
	fabric, client netns.NsHandle
	links          *netlink.Handle // the fabric's

	mu   sync.Mutex
	cuts map[cut]bool

	detours detours
}

func newNamespace() (namespace netns.NsHandle, links *netlink.Handle, err error) {
	err = thread.OnSpare(func() (err error) {
		if namespace, err = netns.New(); err == nil {
			links, err = netlink.NewHandle(unix.NETLINK_ROUTE)
		}
		return err
	})
	return namespace, links, err
}

func newNetwork() (_ *network, err error) {
	w := &network{cuts: map[cut]bool{}, detours: detours{byHost: map[int]detour{}}}
	if w.fabric, w.links, err = newNamespace(); err != nil {
		return nil, err
	}
	for _, s := range []segment{serviceNet, managementNet} {
		// A bridge without an address of its own borrows a port's, which comes and goes.
		attributes := netlink.LinkAttrs{Name: s.bridge, Flags: net.FlagUp, HardwareAddr: s.mac(bmcHost), TxQLen: -1}
		if err = w.links.LinkAdd(&netlink.Bridge{LinkAttrs: attributes, MulticastSnooping: new(false)}); err != nil {
			return nil, fmt.Errorf("making a bridge: %w", err)
		}
	}
	if err = raise(w.links, managementNet.bridge, managementNet.ip(bmcHost)+"/24"); err != nil {
		return nil, err
	}
	var clientLinks *netlink.Handle
	if w.client, clientLinks, err = newNamespace(); err != nil {
		return nil, err
	}
	defer clientLinks.Close()
	return w, w.plug(serviceNet, clientHost, w.client, clientLinks)
}

func (w *network) close() {
	w.links.Close()
	_ = w.fabric.Close()
	_ = w.client.Close()
}

// plug gives a namespace its link to a segment.
func (w *network) plug(s segment, host int, namespace netns.NsHandle, links *netlink.Handle) error {
	cable := netlink.NewVeth(netlink.NewLinkAttrs())
	cable.Name, cable.PeerName = s.port(host), s.device
	cable.PeerHardwareAddr, cable.PeerNamespace = s.mac(host), netlink.NsFd(namespace)
	if err := w.links.LinkAdd(cable); err != nil {
		return fmt.Errorf("making %s: %w", cable.Name, err)
	}
	if err := errors.Join(w.join(s, cable.Name), raise(links, "lo"), raise(links, s.device, s.ip(host)+"/24", s.ip6(host)+"/64")); err != nil {
		return err
	}
	// The kernel may take a second to notice a carrier, unless it is asked.
	return settle(func() error { return errors.Join(operational(links, s.device), operational(w.links, cable.Name)) })
}

func operational(links *netlink.Handle, name string) error {
	link, err := links.LinkByName(name)
	if err == nil && link.Attrs().OperState != netlink.OperUp {
		return fmt.Errorf("%s is %s", name, link.Attrs().OperState)
	}
	return err
}

func (w *network) join(s segment, port string) error {
	bridge, err := w.links.LinkByName(s.bridge)
	if err != nil {
		return err
	}
	link, err := w.links.LinkByName(port)
	if err != nil {
		return err
	}
	return errors.Join(w.links.LinkSetMaster(link, bridge), w.links.LinkSetUp(link))
}

// unplug frees a host's port names now, where the end of its namespace would do so later.
func (w *network) unplug(host int) {
	w.detours.Lock()
	defer w.detours.Unlock()
	w.closeDetour(host)
	for _, s := range []segment{serviceNet, managementNet} {
		if link, err := w.links.LinkByName(s.port(host)); err == nil {
			_ = w.links.LinkDel(link)
		}
	}
}

func (w *network) setCarrier(port string, up bool) error {
	link, err := w.links.LinkByName(port)
	if err != nil {
		return err
	}
	if up {
		return w.links.LinkSetUp(link)
	}
	return w.links.LinkSetDown(link)
}

func raise(links *netlink.Handle, name string, prefixes ...string) error {
	link, err := links.LinkByName(name)
	if err != nil {
		return err
	}
	if err = links.LinkSetUp(link); err != nil {
		return err
	}
	for _, prefix := range prefixes {
		address, err := netlink.ParseAddr(prefix)
		if err != nil {
			return err
		}
		if address.IP.To4() == nil {
			address.Flags = unix.IFA_F_NODAD
		}
		if err = links.AddrAdd(link, address); err != nil {
			return fmt.Errorf("adding %s: %w", prefix, err)
		}
	}
	return nil
}

// HostAddresses returns the addresses that go with a host number.
func HostAddresses(host int) (ip, ip6 string) { return serviceNet.ip(host), serviceNet.ip6(host) }

// Tap returns a new port on the lab's network for a virtual machine, which should
// use a host number from 200 to 249. The port goes when the file is closed.
func (l *Lab) Tap() *os.File {
	l.t.Helper()
	tap := &netlink.Tuntap{Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI, NonPersist: true, Queues: 1}
	l.must(within(l.network.fabric, func() error { return netlink.LinkAdd(tap) }))
	l.must(l.network.join(serviceNet, tap.Name))
	return tap.Fds[0]
}

func within(namespace netns.NsHandle, f func() error) error {
	return thread.OnSpare(func() error {
		if err := netns.Set(namespace); err != nil {
			return err
		}
		return f()
	})
}

// InNetwork runs f in the node's network namespace. Sockets that it opens stay there.
func (n *Node) InNetwork(f func() error) error {
	b := n.current.Load()
	if b == nil {
		return fmt.Errorf("%s is off", n)
	}
	return thread.OnSpare(func() error {
		if err := b.enter(unix.CLONE_NEWNET); err != nil {
			return err
		}
		return f()
	})
}

// Dial connects from the node to an IP address and port.
func (n *Node) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return dial(ctx, n.InNetwork, network, address)
}

func dial(ctx context.Context, inNamespace func(func() error) error, network, address string) (conn net.Conn, err error) {
	// A name would be looked up by another thread, outside the namespace.
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, fmt.Errorf("%q is not an IP address and port", address)
	}
	err = inNamespace(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

package lab

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	longestFrame = 2048
	// queueLength is how many frames can be on their way from one host to another. More are lost.
	queueLength = 4096
	// senderOffset is where a frame has the last byte of its source address, which is the host number.
	senderOffset = 11
)

// Impairment is what a poor network does to each frame, one way.
type Impairment struct {
	// Each frame takes Delay and up to Jitter more, but overtakes none.
	Delay, Jitter time.Duration
	// Loss is the share of the frames that never arrive, from 0 to 1.
	Loss float64
}

func (i Impairment) String() string {
	return fmt.Sprintf("delay %s, jitter %s, loss %.1f%%", i.Delay.Round(time.Millisecond), i.Jitter.Round(time.Millisecond), 100*i.Loss)
}

// route is from one host number to another.
type route struct{ from, to int }

// Impair applies to all that passes between one of these nodes and any other node, in place of what did so before.
// It lasts through reboots, until [Lab.Heal]. The client's traffic is spared.
func (l *Lab) Impair(impairment Impairment, nodes ...*Node) {
	l.t.Helper()
	w := l.network
	w.detours.Lock()
	for _, n := range nodes {
		for _, other := range l.Except(n) {
			w.detours.impairments.Store(route{n.host, other.host}, impairment)
			w.detours.impairments.Store(route{other.host, n.host}, impairment)
		}
	}
	w.detours.wanted = true
	w.detours.Unlock()
	l.must(l.updateDetours())
}

func (l *Lab) endImpairments() error {
	w := l.network
	w.detours.Lock()
	w.detours.impairments.Clear()
	w.detours.wanted = false
	w.detours.Unlock()
	return l.updateDetours()
}

func (l *Lab) updateDetours() (err error) {
	for _, n := range l.Nodes() {
		n.power.Lock()
		if n.IsOn() {
			err = errors.Join(err, l.network.updateDetour(n.host))
		}
		n.power.Unlock()
	}
	return err
}

// detour takes the frames that the switch sends to a node through this process, as not every kernel has netem.
// A filter turns them into a tap device, and a packet socket sends them on, past the filter.
type detour struct {
	tap, port *os.File
}

type detours struct {
	impairments sync.Map // a route to its Impairment

	sync.Mutex
	wanted bool
	byHost map[int]detour
}

// updateDetour makes or removes a host's detour, so that a sound network costs nothing.
func (w *network) updateDetour(host int) error {
	w.detours.Lock()
	defer w.detours.Unlock()
	if _, found := w.detours.byHost[host]; found == w.detours.wanted {
		return nil
	}
	port, err := w.links.LinkByName(serviceNet.port(host))
	if err != nil {
		return err
	}
	hook := &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: port.Attrs().Index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT,
	}}
	if !w.detours.wanted {
		defer w.closeDetour(host)
		return w.links.QdiscDel(hook)
	}
	var d detour
	tap := &netlink.Tuntap{Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI, NonPersist: true, Queues: 1}
	err = within(w.fabric, func() (err error) {
		if err = netlink.LinkAdd(tap); err == nil {
			d.tap = tap.Fds[0]
			d.port, err = openPort(port.Attrs().Index)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("making a detour: %w", err)
	}
	w.detours.byHost[host] = d
	go w.relay(d, host)
	// Without an address, the tap device sends nothing of its own.
	const noAddress = 1
	return errors.Join(w.links.LinkSetIP6AddrGenMode(tap, noAddress), w.links.LinkSetUp(tap), w.links.QdiscAdd(hook),
		w.links.FilterAdd(&netlink.U32{
			FilterAttrs: netlink.FilterAttrs{LinkIndex: port.Attrs().Index, Parent: netlink.HANDLE_MIN_EGRESS, Protocol: unix.ETH_P_ALL},
			Actions:     []netlink.Action{netlink.NewMirredAction(tap.Index)},
		}))
}

// closeDetour needs w.detours locked.
func (w *network) closeDetour(host int) {
	if d, found := w.detours.byHost[host]; found {
		_, _ = d.tap.Close(), d.port.Close()
		delete(w.detours.byHost, host)
	}
}

func openPort(index int) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "port"), errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_QDISC_BYPASS, 1), unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: index}))
}

type delayedFrame struct {
	bytes []byte
	due   time.Time
}

func (w *network) relay(d detour, to int) {
	queues := map[int]chan delayedFrame{}
	for buffer := make([]byte, longestFrame); ; {
		size, err := d.tap.Read(buffer)
		if err != nil {
			return
		}
		from := int(buffer[senderOffset])
		found, _ := w.detours.impairments.Load(route{from, to})
		impairment, _ := found.(Impairment)
		if rand.Float64() < impairment.Loss {
			continue
		}
		if queues[from] == nil {
			queue := make(chan delayedFrame, queueLength)
			defer close(queue)
			queues[from] = queue
			go func() {
				for frame := range queue {
					time.Sleep(time.Until(frame.due))
					_, _ = d.port.Write(frame.bytes)
				}
			}()
		}
		select {
		case queues[from] <- delayedFrame{slices.Clone(buffer[:size]), time.Now().Add(impairment.Delay + rand.N(impairment.Jitter+1))}:
		default:
		}
	}
}

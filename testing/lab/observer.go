package lab

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
)

const sampleInterval = 5 * time.Millisecond

// Claim is something that no two nodes may hold at once.
type Claim struct {
	Name string
	// HeldBy must ask the kernel, and be quick.
	HeldBy func(*Node) bool
}

// Address is held by a node that has the IP address.
func Address(ip string) Claim {
	return Claim{Name: "address " + ip, HeldBy: func(n *Node) bool { return n.HasAddress(ip) }}
}

// Running is held by a node that has any of these [Node.Processes].
func Running(program string, args ...string) Claim {
	name := strings.Join(append([]string{"process", program}, args...), " ")
	return Claim{Name: name, HeldBy: func(n *Node) bool { return len(n.Processes(program, args...)) > 0 }}
}

// Mounted is held by a node that has the disk mounted.
func Mounted(d *Disk) Claim { return Claim{Name: "disk " + d.Path, HeldBy: d.MountedOn} }

// HasAddress reports whether the node is on and has the IP address.
func (n *Node) HasAddress(ip string) bool {
	wanted := net.ParseIP(ip)
	var addresses []netlink.Addr
	n.withLinks(func(links *netlink.Handle) {
		for err := error(netlink.ErrDumpInterrupted); errors.Is(err, netlink.ErrDumpInterrupted); {
			addresses, err = links.AddrList(nil, netlink.FAMILY_ALL)
		}
	})
	return slices.ContainsFunc(addresses, func(a netlink.Addr) bool { return a.IP.Equal(wanted) })
}

// AddAddress puts an address such as "10.77.0.100/24" on eth0, behind holdfast's back.
func (n *Node) AddAddress(prefix string) {
	n.lab.t.Helper()
	n.lab.must(n.InNetwork(func() error { return raise(new(netlink.Handle), serviceNet.device, prefix) }))
}

// RemoveAddress takes an address such as "10.77.0.100/24" off eth0, behind holdfast's back.
func (n *Node) RemoveAddress(prefix string) {
	n.lab.t.Helper()
	address, err := netlink.ParseAddr(prefix)
	n.lab.must(err)
	n.lab.must(n.InNetwork(func() error {
		link, err := netlink.LinkByName(serviceNet.device)
		if err != nil {
			return err
		}
		return netlink.AddrDel(link, address)
	}))
}

// Holders lists the nodes that hold a claim now.
func (l *Lab) Holders(claim Claim) []*Node {
	return l.nodesWhere(func(n *Node) bool { return claim.HeldBy(n) && n.IsOn() })
}

// Sighting says who held a claim from some time on.
type Sighting struct {
	At      time.Time
	Claim   string
	Holders []*Node
}

func (s Sighting) String() string {
	return fmt.Sprintf("%s %s: %v", s.At.Format("15:04:05.000"), s.Claim, s.Holders)
}

// Observer watches the kernel, not holdfast, to see who holds what.
type Observer struct {
	stop    func()
	mu      sync.Mutex
	history []Sighting
	stopped bool
}

// Observe samples claims every 5 ms. If two nodes ever hold one of them, the test
// fails at its end, unless it has taken the verdict from [Observer.Stop].
func (l *Lab) Observe(claims ...Claim) *Observer {
	o := &Observer{}
	last := make([][]*Node, len(claims))
	o.stop = repeat(cmp.Or(l.config.SampleInterval, sampleInterval), func() {
		for i, claim := range claims {
			holders := l.Holders(claim)
			if len(holders) > 1 {
				// One pass can see the old holder before a handover and the new one after it.
				again := l.Holders(claim)
				holders = slices.DeleteFunc(holders, func(n *Node) bool { return !slices.Contains(again, n) })
			}
			if !slices.Equal(holders, last[i]) {
				last[i] = holders
				o.mu.Lock()
				o.history = append(o.history, Sighting{At: time.Now(), Claim: claim.Name, Holders: holders})
				o.mu.Unlock()
			}
		}
	})
	l.t.Cleanup(func() {
		if !o.stopped {
			for _, overlap := range o.Stop() {
				l.t.Errorf("two holders: %s", overlap)
			}
		}
		if l.t.Failed() {
			history := o.History()
			for _, sighting := range history[max(0, len(history)-logTailLines):] {
				l.t.Logf("%s", sighting)
			}
		}
	})
	return o
}

// History lists every change of holders so far.
func (o *Observer) History() []Sighting {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.history)
}

// Overlaps lists the moments so far at which a claim had several holders.
func (o *Observer) Overlaps() []Sighting {
	return slices.DeleteFunc(o.History(), func(s Sighting) bool { return len(s.Holders) < 2 })
}

// Stop ends the sampling and returns the overlaps, which are now the caller's to judge.
func (o *Observer) Stop() []Sighting {
	o.stop()
	o.stopped = true
	return o.Overlaps()
}

// repeat calls step at once, then at each interval, and a last time in stop.
func repeat(interval time.Duration, step func()) (stop func()) {
	step()
	stopping := make(chan struct{})
	var done sync.WaitGroup
	done.Go(func() {
		for ticks := time.Tick(interval); ; step() {
			select {
			case <-ticks:
			case <-stopping:
				step()
				return
			}
		}
	})
	return sync.OnceFunc(func() {
		close(stopping)
		done.Wait()
	})
}

package ip

import (
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/vishvananda/netlink"
)

// kernelEvents shares one pair of netlink subscriptions among all watches. Each
// renewal of a lifetime is an event, so a pair for each would cost n² wake-ups.
type kernelEvents struct {
	mu         sync.Mutex
	subscribed bool
	listeners  map[*listener]struct{}
}

// listener is one watch's interest in the kernel.
type listener struct {
	addr      netip.Addr
	linkIndex atomic.Int64
	// last is the latest news of addr, by which mere renewals are recognised.
	last                    addressNews
	addressEvent, linkEvent chan struct{}
}

type addressNews struct {
	present          bool
	linkIndex, flags int
}

func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (k *kernelEvents) listen(addr netip.Addr) (*listener, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.listeners == nil {
		k.listeners = map[*listener]struct{}{}
	}
	l := &listener{addr: addr.WithZone(""), addressEvent: make(chan struct{}, 1), linkEvent: make(chan struct{}, 1)}
	k.listeners[l] = struct{}{}
	return l, k.subscribeLocked()
}

func (k *kernelEvents) forget(l *listener) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.listeners, l)
}

// resume subscribes again if the kernel dropped events, which ends a subscription.
func (k *kernelEvents) resume() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.subscribeLocked()
}

func (k *kernelEvents) subscribeLocked() error {
	if k.subscribed {
		return nil
	}
	addresses, links, done := make(chan netlink.AddrUpdate), make(chan netlink.LinkUpdate), make(chan struct{})
	if err := netlink.AddrSubscribe(addresses, done); err != nil {
		return fmt.Errorf("subscribing to address changes: %w", err)
	}
	end := sync.OnceFunc(func() { close(done) })
	go func() {
		for update := range addresses {
			k.each(func(l *listener) { l.hear(update) })
		}
		end()
	}()
	if err := netlink.LinkSubscribe(links, done); err != nil {
		end()
		return fmt.Errorf("subscribing to link changes: %w", err)
	}
	k.subscribed = true
	go func() {
		for update := range links {
			k.each(func(l *listener) {
				if l.linkIndex.Load() == int64(update.Index) {
					nudge(l.linkEvent)
				}
			})
		}
		end()
	}()
	go func() {
		<-done
		k.mu.Lock()
		k.subscribed = false
		k.mu.Unlock()
		k.each(func(l *listener) {
			l.last = addressNews{}
			nudge(l.linkEvent)
		})
	}()
	return nil
}

func (k *kernelEvents) each(visit func(*listener)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for l := range k.listeners {
		visit(l)
	}
}

func (l *listener) hear(update netlink.AddrUpdate) {
	if addr, _ := netip.AddrFromSlice(update.LinkAddress.IP); addr.Unmap() != l.addr {
		return
	}
	if news := (addressNews{update.NewAddr, update.LinkIndex, update.Flags}); news != l.last {
		l.last = news
		nudge(l.addressEvent)
	}
}

package ip

import (
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/holdfast-ha/holdfast/sdk/address"
)

// listing serves all calls that wait for it with one list of a family's addresses. The kernel
// can only list them all, so a list for each call would cost n² when n addresses start at once.
type listing struct {
	begun atomic.Uint64

	mu      sync.Mutex
	entries []address.Entry
	err     error
}

var ipv4Listing, ipv6Listing listing

// list is [address.List]. The entries are shared, and must not be changed.
func list(like netip.Addr) ([]address.Entry, error) {
	switch {
	case like.Zone() != "":
		return address.List(like)
	case like.Is4():
		return ipv4Listing.get(func() ([]address.Entry, error) { return address.List(like) })
	}
	return ipv6Listing.get(func() ([]address.Entry, error) { return address.List(like) })
}

// get returns a list that was begun after the call.
func (l *listing) get(read func() ([]address.Entry, error)) ([]address.Entry, error) {
	before := l.begun.Load()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.begun.CompareAndSwap(before, before+1) {
		l.entries, l.err = read()
	}
	return l.entries, l.err
}

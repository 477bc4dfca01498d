// Package address raises and removes floating IP addresses, for drivers and for
// the guard.
//
// It knows its addresses by a [Marker], a file that is written before the
// address is added and removed after it. Every address gets a kernel lifetime,
// so that it goes even if all of holdfast dies.
//
// An IPv6 link-local address is a different one on each link. Its zone names the interface.
package address

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

const (
	// Grace is for how long after a deadline an address can still be raised. A driver
	// has the deadline of its call, and the lease has usually been renewed since.
	Grace = 5 * time.Second
	// ProlongPeriod is the longest pause between calls of [Prolong] while the lease holds.
	ProlongPeriod = 500 * time.Millisecond
	// A new address lives at least firstLife, and a prolonged one leastLife, so that the next Prolong finds it.
	firstLife = 4 * ProlongPeriod
	leastLife = ProlongPeriod * 3 / 2
)

// ErrForeign is an address that is on the node, but not by holdfast's doing.
var ErrForeign = errors.New("holdfast did not raise it")

// Raise marks an address and adds it, or renews it if its owner has it already.
// A foreign one is refused unless adopt is set; it then keeps its link, prefix
// and label. IPv6 skips duplicate detection, which is left to the caller.
func Raise(ctx context.Context, sharedRunDir string, want Marker, deadline boottime.Time, adopt bool) error {
	if err := os.MkdirAll(markerDir(sharedRunDir), 0o755); err != nil {
		return err
	}
	addr := want.Addr()
	file, held, marked, err := lockMarker(ctx, sharedRunDir, addr, true)
	if err != nil {
		return err
	}
	defer file.Close()
	entries, err := List(addr)
	if err != nil {
		return err
	}
	now := boottime.Now()
	if now >= deadline.Add(Grace) {
		err = fmt.Errorf("the lease for %s ended %s ago", addr, now.Sub(deadline).Round(time.Second))
		if !marked {
			err = errors.Join(err, os.Remove(file.Name()))
		}
		return err
	}
	until := max(deadline, now.Add(firstLife))
	if marked && slices.ContainsFunc(entries, held.Covers) {
		if held.Owner != want.Owner {
			return fmt.Errorf("%s is in use by %s", addr, held.Owner)
		}
		return file.apply(sharedRunDir, held, entries, until)
	}
	if want, err = placed(want, entries, adopt); err == nil {
		want.removeRoutes() // an IPv6 route may have outlived its address
		err = errors.Join(file.write(want), want.promoteSecondaries())
	}
	if err == nil {
		if err = file.apply(sharedRunDir, want, entries, until); err != nil && want.Metric != 0 && !adopt {
			err = errors.Join(err, want.remove()) // only the route may have failed
		}
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return nil
}

// placed returns the marker to write, given what the node has already.
func placed(want Marker, entries []Entry, adopt bool) (Marker, error) {
	addr := want.Prefix.Addr()
	foreign := slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool { return e.Prefix.Addr() != addr })
	switch {
	case len(foreign) == 0:
		return want, nil
	case !adopt:
		return want, fmt.Errorf("%s is already on this node, and %w: remove it or adopt it", addr, ErrForeign)
	case len(foreign) > 1 || foreign[0].LinkIndex != want.LinkIndex || foreign[0].pointToPoint:
		return want, fmt.Errorf("%s can be adopted only as a plain address of %s alone", addr, want.Link)
	}
	want.Prefix, want.Label = foreign[0].Prefix, foreign[0].Label
	if !want.Prefix.IsSingleIP() {
		want.Metric = 0
	}
	return want, nil
}

// apply gives the marked address its lifetime, adding it if it is not in entries.
func (f lockedMarker) apply(sharedRunDir string, m Marker, entries []Entry, until boottime.Time) error {
	now := boottime.Now()
	lifetime := max((until.Sub(now) + time.Second - 1).Truncate(time.Second), time.Second)
	request, send := m.request(), netlink.AddrAdd
	request.ValidLft = int(lifetime / time.Second)
	if i := slices.IndexFunc(entries, m.Covers); i >= 0 {
		request.Flags, send = entries[i].Flags&^(unix.IFA_F_PERMANENT|unix.IFA_F_OPTIMISTIC), netlink.AddrReplace
	}
	if m.Prefix.Addr().Is4() {
		request.Label, request.PreferedLft = m.Label, request.ValidLft
	} else {
		// With no preferred lifetime the address is not chosen as the source of
		// the node's own connections, which would break whenever it moves.
		request.Flags |= unix.IFA_F_NODAD
		// The kernel would give the node's route to the subnet this lifetime too.
		if request.Flags&unix.IFA_F_NOPREFIXROUTE == 0 && nodeHasSubnet(sharedRunDir, m, entries) {
			request.Flags |= unix.IFA_F_NOPREFIXROUTE
		}
	}
	var err error
	switch {
	case m.Metric != 0:
		err = m.setRouted(lifetime)
	case m.outranksNode(sharedRunDir, entries):
		err = m.moveBack(request)
	default:
		err = send(m.device(), request)
	}
	if err != nil {
		return fmt.Errorf("setting %s on %s: %w", m.Prefix, m.Link, err)
	}
	// Without the note, the next Prolong merely renews early.
	_ = f.setExpiry(now.Add(lifetime))
	return nil
}

// nodeHasSubnet reports whether an address that is not holdfast's routes m's subnet.
func nodeHasSubnet(sharedRunDir string, m Marker, entries []Entry) bool {
	return slices.ContainsFunc(entries, func(e Entry) bool {
		return e.LinkIndex == m.LinkIndex && e.Prefix.Masked() == m.Prefix.Masked() && !m.isFloating(sharedRunDir, e)
	})
}

// isFloating reports whether an address on m's link is holdfast's.
func (m Marker) isFloating(sharedRunDir string, e Entry) bool {
	_, marked, _ := Marked(sharedRunDir, e.Prefix.Addr().WithZone(cmp.Or(m.Zone, m.Link)))
	return marked
}

// Lower removes an address and then its marker, if the marker is owner's.
func Lower(ctx context.Context, sharedRunDir string, addr netip.Addr, owner Owner) error {
	file, held, marked, err := lockMarker(ctx, sharedRunDir, addr, false)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	if marked && held.Owner != owner {
		return nil
	}
	if marked {
		if err := held.remove(); err != nil {
			return err
		}
	}
	return os.Remove(file.Name())
}

// Cut removes an address if it is marked, and leaves the marker for [Lower]. As that
// may have been lost, it also removes one that is about to expire. It takes no lock, so
// a frozen driver cannot hold it up; for the same reason it must not run at the same
// time as a [Prolong] of that address.
func Cut(sharedRunDir string, addr netip.Addr) (failures error) {
	for _, addr := range onEachLink(sharedRunDir, addr) {
		failures = errors.Join(failures, cut(sharedRunDir, addr))
	}
	return failures
}

func cut(sharedRunDir string, addr netip.Addr) error {
	held, found, err := Marked(sharedRunDir, addr)
	if !found {
		held, found, err = expiring(addr, true)
	}
	if !found {
		return err
	}
	return held.remove()
}

// Prolong makes a marked address that is up expire in the first whole second after
// deadline. That may also shorten its life. It never waits: an address that a driver
// is changing just now is skipped. One that has become the source of the node's own
// connections is put behind the node's address again.
func Prolong(sharedRunDir string, addr netip.Addr, deadline boottime.Time) error {
	return ProlongAll(sharedRunDir, []netip.Addr{addr}, deadline)
}

// ProlongAll is [Prolong] for many addresses, with one listing of the node's.
func ProlongAll(sharedRunDir string, addrs []netip.Addr, deadline boottime.Time) (failures error) {
	listed := map[int][]Entry{}
	list := func(like netip.Addr) (_ []Entry, err error) {
		if listed[like.BitLen()] == nil {
			listed[like.BitLen()], err = List(like)
		}
		return listed[like.BitLen()], err
	}
	for _, addr := range addrs {
		for _, addr := range onEachLink(sharedRunDir, addr) {
			failures = errors.Join(failures, prolong(sharedRunDir, addr, deadline, list))
		}
	}
	return failures
}

func prolong(sharedRunDir string, addr netip.Addr, deadline boottime.Time, list func(netip.Addr) ([]Entry, error)) error {
	file, err := tryLock(markerPath(sharedRunDir, addr), false)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errBusy) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	now := boottime.Now()
	until, over := max(deadline, now.Add(leastLife)), now >= deadline.Add(Grace)
	expiry, err := file.expiry()
	if err != nil || !over && expiry >= until && expiry.Sub(until) <= time.Second {
		return err
	}
	held, marked, err := readMarker(file.Name())
	if !marked || !held.isOnLinkOf(addr) {
		return err
	}
	if over {
		return held.remove()
	}
	entries, err := list(held.Prefix.Addr())
	if !slices.ContainsFunc(entries, held.Covers) {
		return err
	}
	return file.apply(sharedRunDir, held, entries, until)
}

package ip

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/address"
)

// A DNS name is looked up when the resource is validated on its node. The answer
// is kept, so that Start raises the address which was claimed and which the guard
// knows, and from then on the marker holds it.

// A dead name server should not hold up a takeover for long if there is an answer to fall back on.
const (
	firstLookupTimeout    = 10 * time.Second
	repeatedLookupTimeout = 500 * time.Millisecond
)

func ownerOf(r sdk.Resource) address.Owner {
	return address.Owner{Service: r.Service, Resource: r.ID}
}

// heldAddress returns the address that r may hold, or zero if it can hold none.
func heldAddress(r sdk.Resource) (netip.Addr, error) {
	if addr, err := parseName(r.String("name")); err != nil || addr.IsValid() {
		return onLink(r, addr), err
	}
	markers, err := address.Markers(r.Places.SharedRunDir)
	for _, marker := range markers {
		if marker.Owner == ownerOf(r) && marker.Name == r.String("name") {
			return onLink(r, marker.Prefix.Addr()), nil
		}
	}
	return netip.Addr{}, err
}

// currentAddress returns the address that r holds or would raise.
func currentAddress(ctx context.Context, r sdk.Resource) (netip.Addr, error) {
	if addr, err := heldAddress(r); err != nil || addr.IsValid() {
		return addr, err
	}
	if addr, err := lastAnswer(r); err != nil || addr.IsValid() {
		return addr, err
	}
	return lookUp(ctx, r, firstLookupTimeout)
}

// refreshAddress is currentAddress, but asks DNS again unless the address is held.
func refreshAddress(ctx context.Context, r sdk.Resource, v *sdk.Validation) (netip.Addr, error) {
	if addr, err := heldAddress(r); err != nil || addr.IsValid() {
		return addr, err
	}
	last, _ := lastAnswer(r) // one that cannot be read is replaced
	if !last.IsValid() {
		return lookUp(ctx, r, firstLookupTimeout)
	}
	addr, err := lookUp(ctx, r, repeatedLookupTimeout)
	if dns := (*net.DNSError)(nil); errors.As(err, &dns) && !dns.IsNotFound {
		v.Warnf("name", "%v; using the last answer, %s", err, last)
		return last, nil
	}
	return addr, err
}

func answerPath(r sdk.Resource) string {
	return filepath.Join(r.Places.RunDir, "dns", r.String("name"))
}

func lastAnswer(r sdk.Resource) (netip.Addr, error) {
	text, err := os.ReadFile(answerPath(r))
	if errors.Is(err, fs.ErrNotExist) {
		return netip.Addr{}, nil
	} else if err != nil {
		return netip.Addr{}, err
	}
	addr, err := netip.ParseAddr(string(text))
	return onLink(r, addr), err
}

// lookupError is a name that DNS gave no one address for.
type lookupError struct{ cause error }

func (e lookupError) Error() string { return e.cause.Error() }

func (e lookupError) Unwrap() []error { return []error{e.cause, keywordError{keyword: "name"}} }

func lookUp(ctx context.Context, r sdk.Resource, timeout time.Duration) (netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	answers, err := net.DefaultResolver.LookupNetIP(ctx, "ip", r.String("name"))
	if dns := (*net.DNSError)(nil); errors.As(err, &dns) && !dns.IsNotFound {
		// The resolver's words name a port that differs each time, and each change of a report is a write to Consul.
		err = &net.DNSError{Name: dns.Name, Err: "no name server answers"}
	}
	if err != nil {
		return netip.Addr{}, lookupError{err}
	}
	addr, err := choose(r.String("name"), answers)
	if err != nil {
		return netip.Addr{}, lookupError{err}
	}
	if err := os.MkdirAll(filepath.Dir(answerPath(r)), 0o755); err != nil {
		return netip.Addr{}, err
	}
	return onLink(r, addr), renameio.WriteFile(answerPath(r), []byte(addr.String()), 0o644, renameio.WithTempDir(r.Places.RunDir))
}

// choose prefers IPv4, and refuses a choice that could differ between nodes.
func choose(name string, answers []netip.Addr) (netip.Addr, error) {
	for i := range answers {
		answers[i] = answers[i].Unmap()
	}
	slices.SortFunc(answers, netip.Addr.Compare)
	if answers = slices.Compact(answers); len(answers) > 1 && answers[0].Is4() == answers[1].Is4() {
		return netip.Addr{}, faultIn("name", "%s has several addresses, %v: name the one to raise", name, answers)
	}
	return usable(answers[0])
}

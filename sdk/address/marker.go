package address

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

// Owner is the resource for which an address was raised.
type Owner struct {
	Service  string `json:"service"`
	Resource string `json:"resource"`
}

func (o Owner) String() string { return o.Resource + " of " + o.Service }

// Marker says that an address is holdfast's, whether or not it is up just now.
type Marker struct {
	Owner
	// Name is what the service file calls the address.
	Name string `json:"name"`
	// Prefix is the address itself, with the length of its subnet.
	Prefix    netip.Prefix `json:"prefix"`
	Link      string       `json:"link"`
	LinkIndex int          `json:"link_index"`
	Label     string       `json:"label,omitempty"`
	// Zone is the link of a link-local address, as the service file names it.
	Zone string `json:"zone,omitempty"`
	// Metric, unless 0, gives the address a host route of [RouteProtocol].
	Metric uint32 `json:"metric,omitempty"`
}

// Addr is the address, with its zone.
func (m Marker) Addr() netip.Addr { return m.Prefix.Addr().WithZone(m.Zone) }

// Covers reports whether e is the very address that was marked.
func (m Marker) Covers(e Entry) bool {
	return e.LinkIndex == m.LinkIndex && (e.Prefix == m.Prefix || e.Label == standInLabel && e.Prefix == m.standIn().Prefix)
}

func markerDir(sharedRunDir string) string { return filepath.Join(sharedRunDir, "addresses") }

// markerPath names a link-local address's file with its zone only if another link has the plain
// name. That is the one which 0.1.0 wrote, and which its guard reads until it has been replaced.
func markerPath(sharedRunDir string, addr netip.Addr) string {
	plain := filepath.Join(markerDir(sharedRunDir), addr.Unmap().WithZone("").String())
	if addr.Zone() == "" || !isPerLink(addr) {
		return plain
	}
	zoned := plain + "%" + url.PathEscape(addr.Zone())
	m, taken, _ := readMarker(plain)
	if _, err := os.Lstat(zoned); taken && m.isOnLinkOf(addr) || !taken && err != nil {
		return plain
	}
	return zoned
}

func (m Marker) isOnLinkOf(addr netip.Addr) bool {
	return addr.Zone() == "" || !isPerLink(addr) || m.Zone == addr.Zone() || m.Link == addr.Zone() || m.LinkIndex == linkIndex(addr.Zone())
}

func isPerLink(addr netip.Addr) bool { return addr.Unmap().Is6() && addr.IsLinkLocalUnicast() }

// onEachLink takes a link-local address without a zone to mean all that are marked.
func onEachLink(sharedRunDir string, addr netip.Addr) []netip.Addr {
	addrs := []netip.Addr{addr}
	if isPerLink(addr) && addr.Zone() == "" {
		markers, _ := Markers(sharedRunDir) // what cannot be read expires
		for _, m := range markers {
			if m.Zone != "" && m.Prefix.Addr() == addr {
				addrs = append(addrs, m.Addr())
			}
		}
	}
	return addrs
}

// Marked returns the marker of an address, if it has one. It takes no lock.
func Marked(sharedRunDir string, addr netip.Addr) (Marker, bool, error) {
	m, found, err := readMarker(markerPath(sharedRunDir, addr))
	if found && !m.isOnLinkOf(addr) { // another link has just taken the name
		return Marker{}, false, nil
	}
	return m, found, err
}

// Markers returns all markers on the node.
func Markers(sharedRunDir string) ([]Marker, error) {
	files, err := os.ReadDir(markerDir(sharedRunDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var markers []Marker
	for _, file := range files {
		marker, found, err := readMarker(filepath.Join(markerDir(sharedRunDir), file.Name()))
		if err != nil {
			return nil, err
		}
		if found {
			markers = append(markers, marker)
		}
	}
	return markers, nil
}

// readMarker takes an empty file, which is only a lock, for no marker.
func readMarker(path string) (Marker, bool, error) {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Marker{}, false, err
	}
	if len(text) == 0 {
		return Marker{}, false, nil
	}
	var marker Marker
	if err := json.Unmarshal(text, &marker); err != nil {
		return Marker{}, false, fmt.Errorf("reading %s: %w", path, err)
	}
	return marker, true, nil
}

// lockedMarker is a marker file under flock. Whoever adds or renews an address
// holds it, so that a renewal cannot undo a removal.
type lockedMarker struct{ *os.File }

var errBusy = errors.New("the marker is locked")

func tryLock(path string, create bool) (lockedMarker, error) {
	flags := os.O_RDWR
	if create {
		flags |= os.O_CREATE
	}
	file, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return lockedMarker{}, err
	}
	var stat unix.Stat_t
	if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		err = unix.Fstat(int(file.Fd()), &stat)
	}
	if errors.Is(err, unix.EWOULDBLOCK) || err == nil && stat.Nlink == 0 { // or removed by its last holder
		err = errBusy
	}
	if err != nil {
		_ = file.Close()
	}
	return lockedMarker{file}, err
}

func lock(ctx context.Context, path string, create bool) (lockedMarker, error) {
	for {
		file, err := tryLock(path, create)
		if !errors.Is(err, errBusy) {
			return file, err
		}
		if sleep.For(ctx, time.Millisecond) != nil {
			return file, fmt.Errorf("waiting for the lock on %s: %w", path, ctx.Err())
		}
	}
}

// lockMarker locks an address's file, and returns its marker if it has one.
func lockMarker(ctx context.Context, sharedRunDir string, addr netip.Addr, create bool) (lockedMarker, Marker, bool, error) {
	for {
		file, err := lock(ctx, markerPath(sharedRunDir, addr), create)
		if err != nil {
			return file, Marker{}, false, err
		}
		held, marked, err := readMarker(file.Name())
		if err == nil && (!marked || held.isOnLinkOf(addr)) {
			return file, held, marked, nil
		}
		if _ = file.Close(); err != nil || ctx.Err() != nil {
			return file, Marker{}, false, cmp.Or(err, ctx.Err())
		}
	}
}

func (f lockedMarker) write(marker Marker) error {
	text, err := json.Marshal(marker)
	if err != nil {
		return err
	}
	if err := f.Truncate(0); err != nil {
		return err
	}
	_, err = f.WriteAt(append(text, '\n'), 0)
	return err
}

// The file's modification time holds the boot time at which the address expires.
// That spares most calls of Prolong a listing of all the node's addresses.
func (f lockedMarker) setExpiry(expiry boottime.Time) error {
	return os.Chtimes(f.Name(), time.Time{}, time.Unix(0, int64(expiry)))
}

func (f lockedMarker) expiry() (boottime.Time, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return boottime.Time(info.ModTime().UnixNano()), nil
}

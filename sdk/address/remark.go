package address

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// expiring finds an address that may be holdfast's, which raises none without a lifetime.
func expiring(addr netip.Addr, soon bool) (Marker, bool, error) {
	entries, err := List(addr)
	i := slices.IndexFunc(entries, func(e Entry) bool {
		return e.Prefix.Addr() == addr.WithZone("") && e.Flags&unix.IFA_F_PERMANENT == 0 && (e.brief || !soon)
	})
	if i < 0 {
		return Marker{}, false, err
	}
	e := entries[i]
	link, err := net.InterfaceByIndex(e.LinkIndex)
	if err != nil {
		return Marker{}, false, err
	}
	return Marker{Prefix: e.Prefix, Link: link.Name, LinkIndex: e.LinkIndex, Label: e.Label, Zone: addr.Zone()}, true, nil
}

// Remark writes a lost marker anew, from what the kernel lists. It is only for an
// owner that is known to have raised the address, and not to have lowered it.
func Remark(ctx context.Context, sharedRunDir string, addr netip.Addr, owner Owner, name string) error {
	if _, marked, err := Marked(sharedRunDir, addr); marked || err != nil {
		return err
	}
	if err := os.MkdirAll(markerDir(sharedRunDir), 0o755); err != nil {
		return err
	}
	file, _, marked, err := lockMarker(ctx, sharedRunDir, addr, true)
	if err != nil {
		return err
	}
	defer file.Close()
	if marked {
		return nil
	}
	marker, found, err := expiring(addr, false)
	if !found {
		return errors.Join(err, os.Remove(file.Name()))
	}
	marker.Owner, marker.Name, marker.Metric = owner, name, metricOf(marker.Prefix)
	return errors.Join(file.write(marker), file.setExpiry(0))
}

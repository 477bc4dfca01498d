package fs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

// remarkTimeout lets the other services that use a mount write their markers anew, before one takes it for its own alone.
const remarkTimeout = 3 * time.Second

// remark writes the marker of a started resource anew, from the kernel's table, if
// it has been lost with the run directory. For a stop, a disk gets one even if it is
// not in its place, as it may be in use all the same.
func (m mount) remark(ctx context.Context, stopping bool) error {
	if !m.r.Started {
		return nil
	}
	if k, err := readMarker(m.markerFile()); k != nil || err != nil {
		return err
	}
	if stopping && m.kind.shareable() && !sdk.Urgent(ctx) {
		if err := sleep.For(ctx, remarkTimeout); err != nil {
			return err
		}
	}
	point, err := m.resolvedPoint(ctx)
	if err != nil {
		return err
	}
	return act(ctx, m.r, point, func(*os.File) error {
		k, t, err := m.look()
		if k != nil || err != nil {
			return err
		}
		present := t.at(point)
		if present == nil && (!stopping || m.kind != kindDisk) {
			return nil
		}
		scope := mountedDevices(t)
		if present == nil {
			scope = searchScope{all: true}
		}
		w, err := m.want(ctx, t, point, scope)
		known := err == nil
		if !known && !errors.Is(err, errNoDevice) && !errors.Is(err, errNotBlock) {
			return err
		}
		k = m.newMarker(w)
		switch ours := t.find(func(info *mountinfo.Info) bool { return known && info.Mountpoint == point && w.metBy(info) }); {
		case ours != nil:
			// Who else has used it is no longer known.
			k.Made, k.WasShared = fingerprintOf(ours), m.kind.shareable()
		case present != nil:
			return fmt.Errorf("%s, and holdfast has lost the record of whether that is %s: unmount it by hand", describe(present), m.source)
		case !known:
			return nil
		}
		return k.write()
	})
}

package fs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
)

func statusf(state sdk.State, format string, args ...any) sdk.Status {
	return sdk.Status{State: state, Detail: fmt.Sprintf(format, args...)}
}

// status adds to what the mount's check finds whether its source is away.
func (m mount) status(ctx context.Context) (sdk.Status, error) {
	found, err := m.inspect(ctx)
	switch {
	case err != nil || found.Foreign || found.Condition != "":
	case found.State == sdk.Down:
		timeout, cancel := context.WithTimeout(ctx, statTimeoutOf(m.r))
		defer cancel()
		found.Condition = m.absence(timeout)
	case found.State == sdk.Warn || m.kind.onDevice():
		patience := readPatience
		if found.State == sdk.Warn { // the answer decides whether the fault counts
			patience = statTimeoutOf(m.r)
		}
		if k, _ := readMarker(m.markerFile()); k != nil {
			found.Condition = m.outage(ctx, k.Source, patience)
		}
		if found.Condition != "" && found.State == sdk.Up {
			found.State, found.Detail = sdk.Warn, found.Condition
		}
	}
	return found, err
}

func (m mount) inspect(ctx context.Context) (sdk.Status, error) {
	timeout, cancel := context.WithTimeout(ctx, statTimeoutOf(m.r))
	defer cancel()
	if err := m.remark(timeout, false); err != nil {
		return sdk.Status{}, err
	}
	k, t, err := m.look()
	if err != nil {
		return sdk.Status{}, err
	}
	if k == nil {
		return m.statusUnmarked(timeout, t)
	}
	ours := k.in(t)
	if ours == nil {
		return ask(timeout, "looking for remains of "+k.file, func() (sdk.Status, error) { return m.statusUnlisted(timeout, k.Point) })
	}
	if top := t.holding(k.Point); top != ours {
		return statusf(sdk.Warn, "%s is hidden: %s", k.Point, describe(top)), nil
	}
	if fault := m.optionFault(ours); fault != "" {
		return statusf(sdk.Warn, "%s %s", k.Point, fault), nil
	}
	_, err = ask(timeout, fmt.Sprintf("checking %s (mount %d)", k.Point, ours.ID), func() (struct{}, error) {
		return struct{}{}, m.checkAnswers(timeout, k.Point)
	})
	switch {
	case err == nil:
		return sdk.Status{State: sdk.Up}, nil
	case ctx.Err() != nil:
		return sdk.Status{}, err
	case errors.Is(err, context.DeadlineExceeded):
		silent := statusf(sdk.Warn, "%s has not answered for %s", k.Point, statTimeoutOf(m.r))
		silent.Condition = silent.Detail // it is the disk or the server that does not
		return silent, nil
	}
	return statusf(sdk.Warn, "%s does not work: %v", k.Point, err), nil
}

func (m mount) optionFault(ours *mountinfo.Info) string {
	options := strings.Split(ours.Options+","+ours.VFSOptions, ",")
	switch {
	case slices.Contains(options, "shutdown"):
		return "has been shut down"
	case !m.wantsReadOnly() && (slices.Contains(options, "ro") || slices.Contains(options, "emergency_ro")):
		return "is read-only, but mnt_opt does not say ro"
	}
	return ""
}

// checkAnswers asks the file system itself, so it may block.
func (m mount) checkAnswers(ctx context.Context, point string) error {
	if m.kind == kindNetwork {
		// A wait for a dead server keeps the mount busy, and only a kill ends it.
		if _, err := run(ctx, nil, "stat", "-f", point); err != nil {
			return err
		}
	} else {
		if err := unix.Statfs(point, new(unix.Statfs_t)); err != nil {
			return err
		}
		// After a shutdown statfs still works, but this does not.
		if _, err := unix.Getxattr(point, "user.holdfast", nil); errors.Is(err, unix.EIO) {
			return err
		}
	}
	if !m.r.Bool("check_read") {
		return nil
	}
	dir, err := os.Open(point)
	if err != nil {
		return err
	}
	defer dir.Close()
	if _, err := dir.Readdirnames(1); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// statusUnlisted is for a marker whose mount the kernel does not list. That is
// not yet "down": a mount or unmount may be under way, or a lazy one unfinished.
func (m mount) statusUnlisted(ctx context.Context, point string) (sdk.Status, error) {
	lock, err := awaitLock(ctx, m.r, point)
	if err != nil {
		return sdk.Status{}, err
	}
	defer unlock(lock)
	k, t, err := m.look()
	switch {
	case err != nil:
		return sdk.Status{}, err
	case k == nil:
		return sdk.Status{State: sdk.Down}, nil
	case k.in(t) != nil:
		return sdk.Status{State: sdk.Up}, nil
	}
	if remains := m.checkReleased(k); remains != nil {
		return statusf(sdk.Warn, "%v", remains), nil
	}
	if other := t.at(point); other != nil {
		return statusf(sdk.Down, "it was unmounted, and now %s", describe(other)), nil
	}
	return statusf(sdk.Down, "%s is not mounted", point), nil
}

// statusUnmarked looks for a mount that others made.
func (m mount) statusUnmarked(ctx context.Context, t table) (sdk.Status, error) {
	point, err := t.resolve(ctx, m.point)
	if err != nil {
		return sdk.Status{}, err
	}
	present := t.at(point)
	if present == nil && m.kind != kindDisk {
		return sdk.Status{State: sdk.Down}, nil
	}
	w, err := m.want(ctx, t, point, mountedDevices(t))
	if errors.Is(err, errNoDevice) || errors.Is(err, errNotBlock) {
		return sdk.Status{State: sdk.Down}, nil
	} else if err != nil {
		return sdk.Status{}, err
	}
	if present != nil && w.metBy(present) {
		holders, err := m.holdersOf(present)
		if err != nil {
			return sdk.Status{}, err
		} else if len(holders) > 0 {
			return statusf(sdk.Down, "%s for %s", describe(present), holders[0].owner()), nil
		}
		return foreign(sdk.Up, present), nil
	}
	// Another node must not mount a disk that is in use here, wherever that is.
	if elsewhere := t.find(w.metBy); elsewhere != nil && m.kind == kindDisk {
		if holder, err := m.diskHolder(t, w); holder == nil {
			return foreign(sdk.Warn, elsewhere), err
		}
	}
	if present != nil {
		return statusf(sdk.Down, "%s, where %s should go", describe(present), m.source), nil
	}
	return sdk.Status{State: sdk.Down}, nil
}

func foreign(state sdk.State, m *mountinfo.Info) sdk.Status {
	return sdk.Status{State: state, Foreign: true, Detail: describe(m) + ", but holdfast did not mount it"}
}

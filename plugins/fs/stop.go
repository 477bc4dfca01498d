package fs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

const (
	// shortGrace is the time between TERM and KILL for a mount's users once the lease has
	// ended, and for those that ignore TERM, as an admin's shell does.
	shortGrace = 2 * time.Second
	// busyTimeout is how long a mount may stay busy with nobody left to end.
	busyTimeout = 2 * time.Second
)

func (m mount) stop(ctx context.Context) error {
	if err := m.remark(ctx, true); err != nil {
		return err
	}
	k, err := readMarker(m.markerFile())
	if k == nil {
		return err
	}
	return act(ctx, m.r, k.Point, func(*os.File) error { return m.release(ctx) })
}

// release gives up the resource's marker, and its mount unless others use it.
func (m mount) release(ctx context.Context) error {
	k, t, err := m.look()
	if k == nil || err != nil {
		return err
	}
	if ours := k.in(t); ours != nil {
		holders, err := m.holdersOf(ours)
		if err != nil {
			return err
		}
		if len(holders) > 0 {
			return os.Remove(k.file)
		}
	}
	if err := m.unmount(ctx, k, t); err != nil {
		return err
	}
	return os.Remove(k.file)
}

// checkReleased fails if a mount that is no longer listed lives on.
func (m mount) checkReleased(k *marker) error {
	if k.Kind != kindDisk {
		if k.Made == nil {
			return nil
		}
		return checkNoDetachedUsers(k)
	}
	t, err := readTable()
	if err != nil {
		return err
	}
	// Of the resources on one disk, the last to stop does the check.
	if holder, err := m.diskHolder(t, k.want); holder != nil || err != nil {
		return err
	}
	if elsewhere := t.find(k.metBy); elsewhere != nil {
		return fmt.Errorf("the disk is still in use: %s", describe(elsewhere))
	}
	return checkIdle(k.Source)
}

// unmount returns nil once the kernel has let go of the marked mount, and of what hung on it.
func (m mount) unmount(ctx context.Context, k *marker, t table) error {
	d, err := m.dependentsOf(ctx, k, t)
	if err != nil {
		return err
	}
	u := unmounting{dependents: d}
	force := m.r.Bool("force_unmount") && k.Kind != kindNetwork && !k.WasShared
	ending := newEviction(ctx, k.Point)
	giveUp := time.Now().Add(busyTimeout)
	for wait, thorough := time.Millisecond, false; ; wait, thorough = min(4*wait, 200*time.Millisecond), true {
		if t, err = readTable(); err != nil {
			return err
		}
		if err := checkUncovered(t, k.in(t)); err != nil {
			return err
		}
		places, err := d.find(ctx, t, thorough)
		if err != nil {
			return err
		}
		users, obstacle := u.try(ctx, places)
		if obstacle == nil {
			return nil
		}
		if !force {
			users.release()
		} else if ending.signal(ctx, users) {
			giveUp = time.Now().Add(busyTimeout)
		}
		if thorough && time.Now().After(giveUp) || sleep.For(ctx, wait) != nil {
			return obstacle
		}
	}
}

// unmounting is the state of one stop.
type unmounting struct {
	*dependents
	// unmounted is set if this stop has unmounted it, which a lazy unmount cannot have done then.
	unmounted bool
}

// try returns what is still in the way, and the processes that cause it. The caller releases them.
func (u *unmounting) try(ctx context.Context, places []hanging) (users processes, obstacle error) {
	users, obstacle = u.remove(ctx, places)
	t, err := readTable()
	if err != nil {
		return users, err
	}
	// While the mount stands, what hangs on it can still be found by its paths.
	if ours := u.marked.in(t); ours != nil {
		if other := cmp.Or(t.childOf(ours), t.holding(ours.Mountpoint)); obstacle == nil && other != ours {
			obstacle = fmt.Errorf("cannot unmount %s while %s", ours.Mountpoint, describe(other))
		}
		if obstacle != nil {
			return users, obstacle
		}
		if err := unix.Unmount(ours.Mountpoint, unix.UMOUNT_NOFOLLOW); errors.Is(err, unix.EBUSY) {
			users = usersOf(ours)
			return users, fmt.Errorf("%s is %s", ours.Mountpoint, busyBecause(users))
		} else if err != nil {
			return nil, fmt.Errorf("unmounting %s: %w", ours.Mountpoint, err)
		}
		u.unmounted = true
	}
	if u.unmounted && u.marked.Kind != kindDisk {
		return users, nil
	}
	if err := u.checkReleased(u.marked); err != nil {
		return users, cmp.Or(obstacle, err)
	}
	users.release()
	return nil, nil
}

// checkUncovered keeps a stop from ending processes in vain, when no path leads to the mount.
func checkUncovered(t table, ours *mountinfo.Info) error {
	if ours == nil {
		return nil
	}
	if top := t.holding(ours.Mountpoint); top.Mountpoint != ours.Mountpoint {
		return fmt.Errorf("cannot unmount %s while %s", ours.Mountpoint, describe(top))
	}
	return nil
}

func busyBecause(users processes) string {
	if len(users) == 0 {
		return "busy, though no process has files open in it: look for an NFS export, swap or a socket"
	}
	return fmt.Sprint("busy: in use by ", users)
}

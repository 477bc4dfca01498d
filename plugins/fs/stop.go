package fs

import (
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
		if err := m.unmount(ctx, k); err == nil && k.Kind != kindDisk {
			return os.Remove(k.file)
		} else if err != nil && !errors.Is(err, errVanished) {
			return err
		}
	}
	for giveUp := time.Now().Add(busyTimeout); ; {
		err := m.checkReleased(k)
		if err == nil {
			return os.Remove(k.file)
		}
		if time.Now().After(giveUp) || sleep.For(ctx, 20*time.Millisecond) != nil {
			return err
		}
	}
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

var errVanished = errors.New("something else unmounted it")

// unmount returns nil once it has unmounted the marked mount and the kernel no longer lists it.
func (m mount) unmount(ctx context.Context, k *marker) error {
	force := m.r.Bool("force_unmount") && k.Kind != kindNetwork && !k.WasShared
	ending := newEviction(ctx, k.Point)
	giveUp := time.Now().Add(busyTimeout)
	for wait, outcome := 5*time.Millisecond, errVanished; ; {
		t, err := readTable()
		if err != nil {
			return err
		}
		ours := k.in(t)
		if ours == nil {
			return outcome
		}
		if err := checkUnobstructed(t, ours); err != nil {
			return err
		}
		if err := unix.Unmount(k.Point, unix.UMOUNT_NOFOLLOW); err == nil {
			outcome = nil
			continue
		} else if !errors.Is(err, unix.EBUSY) {
			return fmt.Errorf("unmounting %s: %w", k.Point, err)
		}
		if force && ending.signal(ctx, usersOf(ours)) {
			giveUp = time.Now().Add(busyTimeout)
		}
		if time.Now().After(giveUp) || sleep.For(ctx, wait) != nil {
			return busyError(ours)
		}
		wait = min(2*wait, 200*time.Millisecond)
	}
}

// checkUnobstructed keeps a stop from removing another's mount, or ending processes in vain.
func checkUnobstructed(t table, ours *mountinfo.Info) error {
	obstacle := t.holding(ours.Mountpoint)
	if obstacle == ours {
		obstacle = t.childOf(ours)
	}
	if obstacle != nil {
		return fmt.Errorf("cannot unmount %s while %s", ours.Mountpoint, describe(obstacle))
	}
	return nil
}

func busyError(ours *mountinfo.Info) error {
	users := usersOf(ours)
	defer users.release()
	if len(users) == 0 {
		return fmt.Errorf("%s is busy, though no process has files open in it: look for an NFS export, a loop device, swap or a socket",
			ours.Mountpoint)
	}
	return fmt.Errorf("%s is busy: in use by %s", ours.Mountpoint, users)
}

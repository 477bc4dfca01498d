package drivers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/tether"
)

// mountPause is how soon the tether is asked again while an answer is missing or a mount is pending,
// and how late the follower of the mount table sees that the host is closed.
const mountPause = 4 * time.Second

// mountState is the answer of [tether.Mounts] at one time, with the disks that were mounted just before.
type mountState struct {
	mounts []tether.Mount
	// answered is unset until the tether has said whose mounts it knows.
	answered bool
	disks    map[string]disk
	outdated chan struct{}
}

// followMounts keeps the state up to date from its first call on, once for all services. It asks the
// tether after each change of the mount table and when a mount begins to wait, and not while nothing happens.
func (h *Host) followMounts() {
	h.following.Do(func() {
		// Not os.Open: Go's own poller would take the events. Without a descriptor, each wait times out.
		table, _ := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		disks, _ := h.readDisks(nil) // the next change tries again
		h.mounts.Store(&mountState{disks: disks, outdated: make(chan struct{})})
		go h.followTether()
		go h.followTable(table)
	})
}

func (h *Host) followTether() {
	for h.open.Err() == nil {
		asked, patience := boottime.Now(), time.Duration(0)
		if !h.updateMounts(false) {
			patience = mountPause
		}
		ctx, cancel := withTimeout(h.open, patience)
		tether.AwaitWaiting(ctx, asked)
		cancel()
	}
}

func (h *Host) followTable(table int) {
	defer unix.Close(table)
	for settled := true; h.open.Err() == nil; {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(table), Events: unix.POLLPRI}}, int(mountPause.Milliseconds()))
		if ready > 0 || !settled {
			settled = h.updateMounts(true)
		}
	}
	for _, d := range h.mounts.Load().disks {
		d.users.close()
	}
}

// updateMounts is false if the state may change with no sign, as when a pending mount fails.
func (h *Host) updateMounts(tableChanged bool) (settled bool) {
	h.updating.Lock()
	defer h.updating.Unlock()
	last := h.mounts.Load()
	disks, unread := last.disks, error(nil)
	if tableChanged {
		disks, unread = h.readDisks(disks)
	}
	mounts, err := tether.Mounts()
	if err != nil {
		mounts = last.mounts
	}
	if tableChanged || !last.answered || len(mounts)+len(last.mounts) > 0 {
		close(h.mounts.Swap(&mountState{mounts, last.answered || err == nil, disks, make(chan struct{})}).outdated)
	}
	return err == nil && unread == nil && !slices.ContainsFunc(mounts, func(m tether.Mount) bool { return m.Pending })
}

// outdateMounts has every service look again.
func (h *Host) outdateMounts() {
	h.updating.Lock()
	defer h.updating.Unlock()
	next := *h.mounts.Load()
	next.outdated = make(chan struct{})
	close(h.mounts.Swap(&next).outdated)
}

// mountsOf picks the mounts of a service's programs and triggers, but for those of its standby resources.
func (h *Host) mountsOf(instance *spec.Instance, mounts []tether.Mount) []tether.Mount {
	return slices.DeleteFunc(slices.Clone(mounts), func(m tether.Mount) bool {
		return instance == nil || !slices.ContainsFunc(instance.Resources, func(r spec.Resource) bool {
			return !r.Standby && strings.HasPrefix(m.Group, h.ServiceGroup(spec.Path(r.Service))+"/") &&
				(m.Pending || strings.Contains(m.Group+"/", "/"+r.ID+"/") || strings.Contains(m.Group, "/"+r.ID+"@"))
		})
	})
}

func disksOf(mounts []tether.Mount) (disks []string) {
	for _, mount := range mounts {
		disks = append(disks, mount.Disk)
	}
	return disks
}

// mountsOn lists the mounts of some devices, the last made first.
func mountsOn(devices []string) ([]*mountinfo.Info, error) {
	if len(devices) == 0 {
		return nil, nil
	}
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return !slices.Contains(devices, m.Source), false })
	slices.Reverse(mounts)
	return mounts, err
}

// awaitMounts returns the disks that a service has mounted or had mounted, or is about to, once they differ from those known or
// another mount waits. A known one counts for as long as it is mounted, though the tether or the programs that showed it have ended.
func (h *Host) awaitMounts(ctx context.Context, instance *spec.Instance, call port.Call) (result port.Result) {
	h.followMounts()
	for began := boottime.Now(); ; {
		state := h.mounts.Load()
		own, found := h.mountsOf(instance, state.mounts), port.Result{}
		for _, mount := range own {
			if mount.Pending {
				found.Mounts, found.MountWaitingSince = append(found.Mounts, mount.Disk), max(found.MountWaitingSince, mount.WaitingSince)
			}
			if mount.WaitingSince != 0 && mount.WaitingSince <= call.MountsPermittedUntil {
				_ = tether.Permit(mount.Group, mount.WaitingSince) // while it waits, the next state tries again
			}
		}
		mounts, err := mountsOn(slices.Concat(disksOf(own), h.mountedFor(instance, state, began), call.Mounts))
		for _, mount := range mounts {
			found.Mounts = append(found.Mounts, mount.Source)
		}
		found.Mounts = slices.Compact(slices.Sorted(slices.Values(found.Mounts)))
		if err == nil && (!slices.Equal(found.Mounts, call.Mounts) || found.MountWaitingSince > call.MountWaitingSince) {
			return found
		}
		select {
		case <-state.outdated:
		case <-ctx.Done():
			return port.Result{Err: context.Cause(ctx)}
		}
	}
}

// unmount succeeds once none of the devices is mounted.
func unmount(ctx context.Context, devices []string) error {
	ended := make(chan error, 1)
	go func() { // a dead disk can hold it up for good
		mounts, failures := mountsOn(devices)
		for _, mount := range mounts {
			// The path leads to the last mount that was made there, which may be another's.
			stack, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != mount.Mountpoint, false })
			if len(stack) > 0 && stack[len(stack)-1].ID == mount.ID {
				failures = errors.Join(failures, unix.Unmount(mount.Mountpoint, unix.UMOUNT_NOFOLLOW))
			}
		}
		left, err := mountsOn(devices)
		if len(left) > 0 {
			err = errors.Join(fmt.Errorf("its commands have left %s mounted: run `umount %s`", left[0].Source, left[0].Mountpoint), failures)
		}
		ended <- err
	}()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

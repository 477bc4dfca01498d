package drivers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/tether"
)

// mountPause is how long the follower of the mount table waits at most, and so how late it sees that the host is closed.
const mountPause = 5 * time.Second

// mountState is the answer of [tether.Mounts] at one time.
type mountState struct {
	mounts   []tether.Mount
	outdated chan struct{}
}

// followMounts asks the tether, once for all services, after each change of the mount table and when a mount begins to wait.
func (h *Host) followMounts() {
	var asking sync.Mutex
	ask := func(tableChanged bool) {
		asking.Lock()
		defer asking.Unlock()
		mounts, err := tether.Mounts()
		if err != nil { // the next turn tries again
			mounts = h.mounts.Load().mounts
		}
		if tableChanged || len(mounts)+len(h.mounts.Load().mounts) > 0 {
			close(h.mounts.Swap(&mountState{mounts, make(chan struct{})}).outdated)
		}
	}
	go func() {
		for ; h.open.Err() == nil; tether.AwaitWaiting() {
			ask(false)
		}
	}()
	// Not os.Open: Go's own poller would take the events. Without a descriptor, each wait times out.
	table, _ := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	defer unix.Close(table)
	for h.open.Err() == nil {
		if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(table), Events: unix.POLLPRI}}, int(mountPause.Milliseconds())); ready > 0 {
			ask(true)
		}
	}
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

// awaitMounts returns the disks that a service has mounted or is about to, once they differ from those known or another
// mount waits. The tether forgets them when it ends with the lease, so a known one counts for as long as it is mounted.
func (h *Host) awaitMounts(ctx context.Context, instance *spec.Instance, call port.Call) (result port.Result) {
	h.following.Do(func() {
		h.mounts.Store(&mountState{outdated: make(chan struct{})})
		go h.followMounts()
	})
	for {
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
		mounts, err := mountsOn(append(disksOf(own), call.Mounts...))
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

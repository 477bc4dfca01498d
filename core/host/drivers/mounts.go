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
	"github.com/holdfast-ha/holdfast/sdk/procgroup/tether"
)

// mountPause is how long the follower of the mount table waits at most, and so how late it sees that the host is closed.
const mountPause = 5 * time.Second

// mountState is the answer of [tether.Mounted] after one change of the mount table.
type mountState struct {
	groups   map[string]string
	outdated chan struct{}
}

// followMounts asks the tether after each change of the mount table, once for all services.
func (h *Host) followMounts() {
	// Not os.Open: Go's own poller would take the events. Without a descriptor, each wait times out.
	table, err := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	defer unix.Close(table)
	for changed := true; h.open.Err() == nil; {
		if changed || err != nil {
			var groups map[string]string
			groups, err = tether.Mounted()
			close(h.mounts.Swap(&mountState{groups, make(chan struct{})}).outdated)
		}
		ready, interrupted := unix.Poll([]unix.PollFd{{Fd: int32(table), Events: unix.POLLPRI}}, int(mountPause.Milliseconds()))
		changed = ready > 0 && interrupted == nil || table < 0
	}
}

// mountsOf picks the devices that a service's programs and triggers have mounted, but for those of its standby resources.
func (h *Host) mountsOf(instance *spec.Instance, groups map[string]string) (devices []string) {
	for device, group := range groups {
		if instance != nil && slices.ContainsFunc(instance.Resources, func(r spec.Resource) bool {
			return !r.Standby && strings.HasPrefix(group, h.ServiceGroup(spec.Path(r.Service))+"/") &&
				(strings.Contains(group+"/", "/"+r.ID+"/") || strings.Contains(group, "/"+r.ID+"@"))
		}) {
			devices = append(devices, device)
		}
	}
	return devices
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

// awaitMounts returns the devices that a service has mounted, once they differ from those known.
// The tether forgets them when it ends with the lease, so a known one counts for as long as it is mounted.
func (h *Host) awaitMounts(ctx context.Context, instance *spec.Instance, known []string) ([]string, error) {
	h.following.Do(func() {
		h.mounts.Store(&mountState{outdated: make(chan struct{})})
		go h.followMounts()
	})
	for {
		state := h.mounts.Load()
		mounts, err := mountsOn(append(h.mountsOf(instance, state.groups), known...))
		var devices []string
		for _, mount := range mounts {
			devices = append(devices, mount.Source)
		}
		if devices = slices.Compact(slices.Sorted(slices.Values(devices))); err == nil && !slices.Equal(devices, known) {
			return devices, nil
		}
		select {
		case <-state.outdated:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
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

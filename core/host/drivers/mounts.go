package drivers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/tether"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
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
		h.saveDisks(disks)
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
	if disks = withCommanded(disks, mounts); !maps.Equal(timesOf(disks), timesOf(last.disks)) {
		h.saveDisks(disks)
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
	ctx, end := context.WithCancel(ctx)
	defer end()
	if service := serviceOf(instance); service != "" {
		h.watchers.entries.Store(service, watcher{instance, ctx.Err})
	}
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
		mounts, err := mountsOn(slices.Concat(disksOf(own), h.mountedFor(instance, state, call.Began), call.Mounts))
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

// unmount undoes the call's mounts. It waits for, or else returns, those that were only inferred to be the service's and are in use.
func (h *Host) unmount(ctx context.Context, instance *spec.Instance, call port.Call) port.Result {
	for {
		ended := make(chan port.Result, 1)
		go func() { ended <- h.unmountUnshared(instance, call.Mounts) }() // a dead disk can hold it up for good
		select {
		case result := <-ended:
			if result.Err != nil || len(result.Mounts) == 0 || !call.Patient {
				return result
			}
		case <-ctx.Done():
			return port.Result{Err: context.Cause(ctx)}
		}
		if err := sleep.For(ctx, time.Second); err != nil {
			return port.Result{Err: err}
		}
	}
}

func (h *Host) unmountUnshared(instance *spec.Instance, devices []string) (result port.Result) {
	h.followMounts()
	h.updateMounts(true)
	disks, users := h.mounts.Load().disks, map[string]string{}
	for _, device := range devices {
		if d := disks[device]; d.since != 0 {
			users[device] = h.otherUser(instance, device, d)
		}
	}
	mounts, failures := mountsOn(devices)
	for _, mount := range mounts {
		if users[mount.Source] == "" {
			failures = errors.Join(failures, unmountIfOnTop(mount))
		}
	}
	left, err := mountsOn(devices)
	for _, mount := range left {
		user, inferred := users[mount.Source]
		if inferred && user == "" && len(presentUsers(disks[mount.Source])) == 0 && unmountIfOnTop(mount) == nil && isGone(mount) {
			continue // its last user has just left
		}
		if !inferred || user == "" && len(presentUsers(disks[mount.Source])) == 0 {
			err = fmt.Errorf("its commands have left %s mounted: run `umount %s`", mount.Source, mount.Mountpoint)
			return port.Result{Err: errors.Join(err, failures)}
		}
		h.keepInSight(mount.Source)
		result.Mounts = append(result.Mounts, mount.Source)
		result.Warnings = append(result.Warnings,
			fmt.Sprintf("%s is still mounted at %s and %s", mount.Source, mount.Mountpoint, cmp.Or(user, outsider(mount.Mountpoint))))
	}
	result.Err = err
	return result
}

func isGone(mount *mountinfo.Info) bool {
	left, err := mountsOn([]string{mount.Source})
	return err == nil && !slices.ContainsFunc(left, func(m *mountinfo.Info) bool { return m.ID == mount.ID })
}

// keepInSight has a disk that a stop could not unmount count for any service that uses it, whenever that starts.
func (h *Host) keepInSight(device string) {
	h.updating.Lock()
	defer h.updating.Unlock()
	next := *h.mounts.Load()
	if d, mounted := next.disks[device]; mounted && d.since != math.MaxInt64 {
		d.since, next.disks, next.outdated = math.MaxInt64, maps.Clone(next.disks), make(chan struct{})
		next.disks[device] = d
		h.saveDisks(next.disks)
		close(h.mounts.Swap(&next).outdated)
	}
}

func unmountIfOnTop(mount *mountinfo.Info) error {
	const tries, pause = 10, 100 * time.Millisecond // a passing look, as by df, must not keep it mounted
	for try := 1; ; try++ {
		// The path leads to the last mount that was made there, which may be another's.
		stack, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != mount.Mountpoint, false })
		if len(stack) > 0 && stack[len(stack)-1].ID == mount.ID {
			err = unix.Unmount(mount.Mountpoint, unix.UMOUNT_NOFOLLOW)
		}
		if !errors.Is(err, unix.EBUSY) || try == tries {
			return err
		}
		time.Sleep(pause)
	}
}

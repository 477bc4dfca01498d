package fs

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
)

// Watch reports changes of the mount table that concern the resource. Flags and
// directories are left to the regular checks.
func (driver) Watch(ctx context.Context, r sdk.Resource, changed func()) error {
	m, isMount := handlerOf(r).(mount)
	if !isMount {
		changed()
		<-ctx.Done()
		return nil
	}
	reservation, _ := reservationOf(r)
	reservation.Watch(ctx, nil, changed)
	// Not os.Open: Go's own poller would take the events.
	mounts, err := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("watching the mount table: %w", err)
	}
	defer unix.Close(mounts)
	ended, end, err := os.Pipe()
	if err != nil {
		return err
	}
	defer ended.Close()
	defer end.Close()
	defer context.AfterFunc(ctx, func() { _ = end.Close() })()

	events := []unix.PollFd{{Fd: int32(mounts), Events: unix.POLLPRI}, {Fd: int32(ended.Fd()), Events: unix.POLLIN}}
	for last := ""; ctx.Err() == nil; {
		view, err := m.view()
		if err != nil {
			return err
		}
		if view != last {
			last = view
			changed()
		}
		if _, err := unix.Poll(events, -1); err != nil && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("watching the mount table: %w", err)
		}
	}
	return nil
}

// view sums up what the mount table says of the resource.
func (m mount) view() (string, error) {
	k, t, err := m.look()
	if err != nil || k == nil || k.in(t) == nil {
		return "unmounted", err
	}
	ours := k.in(t)
	return fmt.Sprint(ours.ID, t.at(k.Point) == ours, m.optionFault(ours)), nil
}

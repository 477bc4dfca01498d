package tether

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// A mount outlives the program that made it, and the kernel does not say whose it is. So the filter
// also shows each call that may mount something, and the tether looks at what has come of it.
// A call of a gated service that would mount a disk first waits, until the cluster knows of that.

// mounting is such a call.
type mounting struct {
	of    *program
	point string
	call  notification
	// disk is set for a call that is or was gated, and waitingSince until it is permitted.
	disk         string
	waitingSince boottime.Time
	// before is the mount table as the call began.
	before []*mountinfo.Info
}

// mountingOf is nil for a call that concerns another mount namespace, or that is bound to fail.
func mountingOf(call notification, of *program) *mounting {
	thread := fmt.Sprint("/proc/", call.thread)
	theirs, _ := os.Readlink(thread + "/ns/mnt")
	if ours, _ := os.Readlink("/proc/self/ns/mnt"); ours != theirs {
		return nil
	}
	base, address := thread+"/cwd/", call.second
	if call.number&^x32 == moveMount {
		if address = call.fourth; int32(call.third) != unix.AT_FDCWD {
			base = fmt.Sprintf("%s/fd/%d/", thread, int32(call.third))
		}
	}
	point, unresolved := resolve(thread, base, address)
	before, err := mountinfo.GetMounts(nil)
	if unresolved != nil || err != nil {
		return nil
	}
	return &mounting{of: of, point: point, call: call, before: before}
}

// resolve finds the file that a thread names by the text at an address.
func resolve(thread, base string, address uint64) (string, error) {
	path := readText(thread, address)
	if rest, own := strings.CutPrefix(path, "/proc/self/"); own {
		base, path = thread+"/", rest
	} else if filepath.IsAbs(path) {
		base = thread + "/root"
	}
	return filepath.EvalSymlinks(base + path)
}

// source is the disk that the call is about to mount, if there is one that is not mounted already.
func (m *mounting) source() (disk string) {
	thread := fmt.Sprint("/proc/", m.call.thread)
	var stat unix.Stat_t
	number := &stat.Rdev
	if m.call.number&^x32 == moveMount {
		var system unix.Statfs_t
		mount := fmt.Sprintf("%s/fd/%d", thread, int32(m.call.first))
		if number = &stat.Dev; unix.Stat(mount, &stat) != nil || unix.Statfs(mount, &system) != nil {
			return ""
		}
		if name, err := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev))); err == nil {
			disk = "/dev/" + filepath.Base(name)
		} else if unix.Major(stat.Dev) != 0 || uint32(system.Type) == unix.BTRFS_SUPER_MAGIC { // which hides its devices
			disk = "the disk for " + m.point
		}
	} else if path, err := resolve(thread, thread+"/cwd/", m.call.first); err == nil && m.call.fourth&unix.MS_BIND == 0 &&
		unix.Stat(path, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFBLK {
		disk = path
	}
	if slices.ContainsFunc(m.before, func(old *mountinfo.Info) bool { return unix.Mkdev(uint32(old.Major), uint32(old.Minor)) == *number }) {
		return ""
	}
	return disk
}

// noteMounting reports whether the call has to wait.
func (t *tether) noteMounting(m *mounting) bool {
	disk := m.source() // a dead file system must not keep the lock
	t.mu.Lock()
	defer t.mu.Unlock()
	t.mountings = append(t.mountings, m)
	for service := range t.gated {
		if disk != "" && slices.ContainsFunc(t.covers[service], func(group string) bool { return within(group, m.of.group) }) {
			m.disk, m.waitingSince = disk, boottime.Now()
			close(t.waiting)
			t.waiting, t.lastWaiting = make(chan struct{}), m.waitingSince
			return true
		}
	}
	return false
}

// awaitWaiting returns once a mount has begun to wait since a time, or the caller has hung up.
func (t *tether) awaitWaiting(conn *net.UnixConn, since boottime.Time) {
	t.mu.Lock()
	next, last := t.waiting, t.lastWaiting
	t.mu.Unlock()
	if last >= since {
		return
	}
	gone := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		close(gone)
	}()
	select {
	case <-next:
	case <-gone:
	}
}

func (t *tether) permit(group string, until boottime.Time) {
	for _, m := range t.mountings {
		if m.waitingSince == 0 || m.waitingSince > until || !within(group, m.of.group) {
			continue
		}
		m.waitingSince = 0
		if listener, err := m.of.files[0].SyscallConn(); err == nil {
			_ = listener.Control(func(fd uintptr) { _ = respond(int(fd), m.call, true) }) // it may have ended
		}
	}
}

func (t *tether) listMounts() (mounts []Mount) {
	for disk, group := range t.mounted {
		mounts = append(mounts, Mount{Disk: disk, Group: group})
	}
	for _, m := range t.mountings {
		if m.disk != "" {
			mounts = append(mounts, Mount{Disk: m.disk, Group: m.of.group, Pending: true, WaitingSince: m.waitingSince})
		}
	}
	return mounts
}

func readText(thread string, address uint64) string {
	memory, err := os.Open(thread + "/mem")
	if err != nil {
		return ""
	}
	defer memory.Close()
	buffer := make([]byte, unix.PathMax)
	_, _ = memory.ReadAt(buffer, int64(address)) // it stops at the end of the mapping
	text, _, _ := bytes.Cut(buffer, []byte{0})
	return string(text)
}

// mayGoOn is false once the thread has ended, or waits in another call.
func (m *mounting) mayGoOn() bool {
	state, _ := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", m.call.thread))
	return bytes.HasPrefix(state, []byte("running")) || bytes.HasPrefix(state, fmt.Appendf(nil, "%d ", m.call.number))
}

// device is the block device that the call has mounted, unless that was mounted already, as for a bind mount.
func (m *mounting) device(table []*mountinfo.Info) string {
	for _, mount := range table {
		known := func(old *mountinfo.Info) bool { return old.Major == mount.Major && old.Minor == mount.Minor }
		var stat unix.Stat_t
		if mount.Mountpoint == m.point && !slices.ContainsFunc(m.before, known) && filepath.IsAbs(mount.Source) &&
			unix.Stat(mount.Source, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFBLK {
			return mount.Source
		}
	}
	return ""
}

// settleMounts brings t.mounted up to date.
func (t *tether) settleMounts() error {
	if len(t.mountings)+len(t.mounted) == 0 {
		return nil
	}
	over := map[*mounting]bool{}
	for _, m := range t.mountings {
		over[m] = !m.mayGoOn() // before the table is read, which then has the outcome
	}
	table, err := mountinfo.GetMounts(nil)
	if err != nil {
		return err
	}
	t.mountings = slices.DeleteFunc(t.mountings, func(m *mounting) bool {
		device := m.device(table)
		if device != "" {
			t.mounted[device] = m.of.group
		}
		return device != "" || over[m]
	})
	for device := range t.mounted {
		if !slices.ContainsFunc(table, func(mount *mountinfo.Info) bool { return mount.Source == device }) {
			delete(t.mounted, device)
		}
	}
	return nil
}

// Mount is a block device that a tethered program of a group has mounted, or is about to.
type Mount struct {
	Disk  string `json:"disk"`
	Group string `json:"group"`
	// Pending mounts are not in the mount table yet. WaitingSince is set while one waits for [Permit].
	Pending      bool          `json:"pending,omitempty"`
	WaitingSince boottime.Time `json:"waiting_since,omitempty"`
}

// Mounts lists them.
func Mounts() ([]Mount, error) {
	answer, err := askOnce(request{ListMounted: true})
	return answer.Mounts, err
}

// AwaitWaiting returns once a mount has begun to wait since a time, or the tether or ctx has ended.
func AwaitWaiting(ctx context.Context, since boottime.Time) {
	socket := os.Getenv(SocketVariable)
	if socket == "" {
		<-ctx.Done()
		return
	}
	conn, err := dial(socket)
	if err != nil {
		time.Sleep(sweepPeriod)
		return
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_, _ = exchange(conn, request{AwaitWaiting: since}, time.Time{})
}

// Permit lets the mounts of a group go on that had begun to wait by a time.
func Permit(group string, until boottime.Time) error {
	_, err := askOnce(request{Group: group, PermitUntil: until})
	return err
}

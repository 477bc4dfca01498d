package tether

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// A mount outlives the program that made it, and the kernel does not say whose it is. So the filter
// also shows each call that may mount something, and the tether looks at what has come of it.

// mounting is such a call.
type mounting struct {
	group, point string
	call         notification
	// before is the mount table as the call began.
	before []*mountinfo.Info
}

// mountingOf is nil for a call that concerns another mount namespace, or that is bound to fail.
func mountingOf(call notification, group string) *mounting {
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
	path := readText(thread, address)
	if rest, own := strings.CutPrefix(path, "/proc/self/"); own {
		base, path = thread+"/", rest
	} else if filepath.IsAbs(path) {
		base = thread + "/root"
	}
	point, unresolved := filepath.EvalSymlinks(base + path)
	before, err := mountinfo.GetMounts(nil)
	if unresolved != nil || err != nil {
		return nil
	}
	return &mounting{group, point, call, before}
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
			t.mounted[device] = m.group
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

// Mounted gives the block devices that tethered programs have mounted and that still are, each with the program's group.
func Mounted() (map[string]string, error) {
	answer, err := askOnce(request{ListMounted: true})
	return answer.Mounted, err
}

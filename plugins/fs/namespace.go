package fs

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/thread"
)

// namespace is a mount namespace. The zero value is the driver's own.
type namespace struct {
	// id is as /proc shows it, such as mnt:[4026531841].
	id, file string
	// member names a process in it, or the file that keeps it.
	member string
}

func (n namespace) isOwn() bool { return n.id == "" }

// describe says where a mount of the namespace is.
func (n namespace) describe(m *mountinfo.Info) string {
	if n.isOwn() {
		return describe(m)
	}
	return describe(m) + " in the mount namespace of " + n.member
}

// otherNamespaces finds those of processes, and those that only a mount of their file keeps.
func otherNamespaces(own table) (found []namespace) {
	seen := map[string]bool{"": true, procDir("/proc/self").link("ns/mnt"): true}
	add := func(n namespace) {
		if !seen[n.id] {
			seen[n.id], found = true, append(found, n)
		}
	}
	findProcesses(func(p procDir) bool {
		if id := p.link("ns/mnt"); !seen[id] {
			add(namespace{id, p.path("ns/mnt"), fmt.Sprintf("%s (pid %s)", strings.TrimSpace(p.read("comm")), p[len("/proc/"):])})
		}
		return false
	})
	for _, m := range own {
		if m.FSType == "nsfs" && strings.HasPrefix(m.Root, "mnt:") {
			add(namespace{m.Root, m.Mountpoint, m.Mountpoint})
		}
	}
	return found
}

// visit calls f inside the namespace, with its mount table.
func (n namespace) visit(f func(table) error) error {
	if n.isOwn() {
		t, err := readTable()
		if err != nil {
			return err
		}
		return f(t)
	}
	return thread.OnSpare(func() error {
		// The namespace may have another /proc, or none.
		self, err := os.OpenRoot("/proc/thread-self")
		if err != nil {
			return err
		}
		defer self.Close()
		handle, err := os.Open(n.file)
		if err != nil {
			return err
		}
		defer handle.Close()
		if procDir("/proc/self").link(fmt.Sprint("fd/", handle.Fd())) != n.id && strings.HasPrefix(n.file, "/proc/") {
			return errors.New("its process has ended")
		}
		if err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(handle.Fd()), unix.CLONE_NEWNS)); err != nil {
			return err
		}
		text, err := self.Open("mountinfo")
		if err != nil {
			return err
		}
		defer text.Close()
		t, err := mountinfo.GetMountsFromReader(text, nil)
		if err != nil {
			return err
		}
		return f(t)
	})
}

// usersOf returns the processes that use one of the namespace's mounts. The caller releases them.
func (n namespace) usersOf(m *mountinfo.Info) processes {
	if n.isOwn() {
		return usersOf(m)
	}
	return findProcesses(func(p procDir) bool {
		return p.link("ns/mnt") == n.id &&
			(p.holds(m.ID, func(name string) bool { return within(p.link(name), m.Mountpoint) }) || p.maps(m))
	})
}

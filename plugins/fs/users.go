package fs

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// process is held by a pidfd, so that a signal cannot reach a later one with its pid.
type process struct {
	*os.Process
	name string
}

type processes []process

func (ps processes) release() {
	for _, p := range ps {
		_ = p.Release()
	}
}

func (ps processes) String() string {
	const mostNamed = 10
	var names []string
	for _, p := range ps[:min(len(ps), mostNamed)] {
		names = append(names, fmt.Sprintf("%s (pid %d)", p.name, p.Pid))
	}
	if len(ps) > mostNamed {
		names = append(names, fmt.Sprintf("%d more", len(ps)-mostNamed))
	}
	return strings.Join(names, ", ")
}

// procDir is /proc/PID. What cannot be read there, as of a process that has ended, is empty.
type procDir string

func procOf(pid int) procDir { return procDir("/proc/" + strconv.Itoa(pid)) }

func (p procDir) path(names ...string) string {
	return filepath.Join(string(p), filepath.Join(names...))
}

func (p procDir) read(names ...string) string {
	text, _ := os.ReadFile(p.path(names...))
	return string(text)
}

func (p procDir) link(name string) string {
	target, _ := os.Readlink(p.path(name))
	return strings.TrimSuffix(target, " (deleted)")
}

func (p procDir) mounts() table {
	mounts, _ := mountinfo.GetMountsFromReader(strings.NewReader(p.read("mountinfo")), nil)
	return mounts
}

// mountOfFD asks the kernel, and not the file system, which may be dead.
func (p procDir) mountOfFD(fd string) int {
	_, rest, _ := strings.Cut(p.read("fdinfo", fd), "mnt_id:")
	line, _, _ := strings.Cut(rest, "\n")
	if id, err := strconv.Atoi(strings.TrimSpace(line)); err == nil {
		return id
	}
	return -1
}

func (p procDir) mountOfLink(name string) int {
	fd, err := unix.Open(p.path(name), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1
	}
	defer unix.Close(fd)
	return procDir("/proc/self").mountOfFD(strconv.Itoa(fd))
}

// holds reports whether the process has a file open or its working or root directory
// in a mount. Directories are opened to find out, so only those that may be in it.
func (p procDir) holds(id int, mayBeIn func(path string) bool) bool {
	fds, _ := os.ReadDir(p.path("fdinfo"))
	return slices.ContainsFunc(fds, func(fd os.DirEntry) bool { return p.mountOfFD(fd.Name()) == id }) ||
		slices.ContainsFunc([]string{"cwd", "root"}, func(name string) bool { return mayBeIn(name) && p.mountOfLink(name) == id })
}

// maps reports whether the process runs or has mapped a file of the mount.
func (p procDir) maps(m *mountinfo.Info) bool {
	device := fmt.Sprintf(" %02x:%02x ", m.Major, m.Minor)
	for line := range strings.Lines(p.read("maps")) {
		if start := strings.IndexByte(line, '/'); start >= 0 &&
			strings.Contains(line[:start], device) && strings.HasPrefix(line[start:], m.Mountpoint+"/") {
			return true
		}
	}
	return false
}

func findProcesses(match func(procDir) bool) processes {
	var found processes
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		handle, err := os.FindProcess(pid)
		if err != nil {
			continue
		}
		if dir := procOf(pid); match(dir) {
			found = append(found, process{handle, strings.TrimSpace(dir.read("comm"))})
		} else {
			_ = handle.Release()
		}
	}
	return found
}

// usersOf returns the processes that use this very mount, and not those that reach
// its file system by another. The caller releases them.
func usersOf(m *mountinfo.Info) processes {
	// A namespace that follows ours has its own copy of the mount, which keeps ours busy.
	copies := map[string]*mountinfo.Info{procDir("/proc/self").link("ns/mnt"): m}
	return findProcesses(func(p procDir) bool {
		namespace := p.link("ns/mnt")
		seen, known := copies[namespace]
		if !known {
			seen = p.mounts().find(func(other *mountinfo.Info) bool { return isCopy(other, m) })
			copies[namespace] = seen
		}
		if seen == nil { // it may have brought files from our namespace
			return p.holds(m.ID, func(string) bool { return false })
		}
		return p.holds(seen.ID, func(name string) bool { return within(p.link(name), m.Mountpoint) }) || p.maps(m)
	})
}

func isCopy(other, m *mountinfo.Info) bool {
	if other.Mountpoint != m.Mountpoint || numberOf(other) != numberOf(m) || other.Root != m.Root {
		return false
	}
	return other.Optional != "" // a private copy is no obstacle to an unmount
}

// checkNoDetachedUsers fails if a mount was unmounted lazily and processes still use it.
func checkNoDetachedUsers(k *marker) error {
	users := findProcesses(func(p procDir) bool {
		// Once a mount is really gone, its id goes to another.
		return p.holds(k.Made.ID, func(string) bool { return true }) &&
			p.mounts().find(func(m *mountinfo.Info) bool { return m.ID == k.Made.ID }) == nil
	})
	defer users.release()
	if len(users) > 0 {
		return fmt.Errorf("%s was unmounted lazily and is still in use by %s", k.Point, users)
	}
	return nil
}

// spared reports whether a process is init, this driver, or runs the program of
// the agent, as the guard does.
func (p process) spared() bool {
	if p.Pid == 1 || p.Pid == os.Getpid() || p.Pid == os.Getppid() {
		return true
	}
	program := procOf(p.Pid).link("exe")
	return program != "" && (program == procOf(os.Getppid()).link("exe") || program == procOf(os.Getpid()).link("exe"))
}

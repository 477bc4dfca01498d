package drivers

import (
	encoding "encoding/binary"
	"errors"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// openPause bounds the cost of a disk that is busy for others. The kernel merges the events meanwhile.
const openPause = 20 * time.Millisecond

// diskUsers are the POSIX process groups that have had something open on a disk. Nothing is watched until someone asks.
type diskUsers struct {
	// changed is called when there is a new one.
	changed func()

	begin  sync.Once
	mu     sync.Mutex
	groups map[int]bool
	opens  *os.File
	closed bool
}

// among reports whether any of the groups is one.
func (u *diskUsers) among(d disk, groups []int) bool {
	u.begin.Do(func() { go u.watch(d) }) // a dead disk can hold it up
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.ContainsFunc(groups, func(id int) bool { return u.groups[id] })
}

func (u *diskUsers) close() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.closed = true; u.opens != nil {
		_ = u.opens.Close()
	}
}

func (u *diskUsers) watch(d disk) {
	// With FAN_REPORT_FID the events open no file, which would keep the disk from being unmounted.
	fd, err := unix.FanotifyInit(unix.FAN_REPORT_FID|unix.FAN_CLOEXEC|unix.FAN_NONBLOCK, unix.O_RDONLY)
	if err == nil {
		u.mu.Lock()
		u.opens = os.NewFile(uintptr(fd), "fanotify")
		u.mu.Unlock()
		defer u.close()
		err = unix.FanotifyMark(fd, unix.FAN_MARK_ADD|unix.FAN_MARK_FILESYSTEM, unix.FAN_OPEN|unix.FAN_ONDIR, unix.AT_FDCWD, d.points[0])
	}
	buffer, pause := make([]byte, 16<<10), time.Second
	for pids := presentUsers(d); u.add(pids); {
		if err != nil { // the kernel does not tell, so look, for about a hundredth of the time
			time.Sleep(pause)
			began := time.Now()
			pids = presentUsers(d)
			pause = min(max(100*time.Since(began), time.Second), time.Minute)
			continue
		}
		time.Sleep(openPause)
		var n int
		n, err = u.opens.Read(buffer)
		pids = openers(buffer[:n])
	}
}

func openers(events []byte) (pids []int) {
	for {
		var event unix.FanotifyEventMetadata
		if _, err := encoding.Decode(events, encoding.NativeEndian, &event); err != nil || event.Event_len == 0 {
			return slices.Compact(pids)
		}
		pids, events = append(pids, int(event.Pid)), events[min(int(event.Event_len), len(events)):]
	}
}

// add is false once the disk has gone.
func (u *diskUsers) add(pids []int) bool {
	found := map[int]bool{}
	for _, pid := range pids {
		if id := processGroupOf(pid); id > 0 {
			found[id] = true
		}
	}
	u.mu.Lock()
	open, grown := !u.closed, false
	for id := range found {
		grown = grown || !u.groups[id]
	}
	if grown {
		maps.DeleteFunc(u.groups, func(id int, _ bool) bool { return errors.Is(unix.Kill(-id, 0), unix.ESRCH) })
		maps.Copy(found, u.groups)
		u.groups = found
	}
	u.mu.Unlock()
	if grown && open {
		u.changed()
	}
	return open
}

// processGroupOf is 0 for a process that has ended, or is in another pid namespace.
func processGroupOf(pid int) int {
	if id, err := unix.Getpgid(pid); err == nil && pid != 0 {
		return id
	}
	return 0
}

// presentUsers goes by the names in /proc, so that no dead file system is touched.
func presentUsers(d disk) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		dir, links := "/proc/"+entry.Name()+"/", []string{"cwd", "root", "exe"}
		fds, _ := os.ReadDir(dir + "fd")
		for _, fd := range fds {
			links = append(links, "fd/"+fd.Name())
		}
		mapped, _ := os.ReadFile(dir + "maps")
		if slices.ContainsFunc(links, func(link string) bool {
			target, _ := os.Readlink(dir + link)
			return d.holds(target)
		}) || slices.ContainsFunc(d.points, func(point string) bool { return strings.Contains(string(mapped), " "+point+"/") }) {
			pids = append(pids, pid)
		}
	}
	return pids
}

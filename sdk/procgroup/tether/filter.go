package tether

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/thread"
)

// convention is one way to call the kernel, with its numbers for the two calls that make process groups, and for mount.
type convention struct{ arch, setsid, setpgid, mount uint32 }

const (
	x32 = 0x40000000
	// moveMount has one number everywhere.
	moveMount = 429
)

// conventions are all that a program may use on each architecture.
var conventions = map[string][]convention{
	"amd64": {
		{unix.AUDIT_ARCH_X86_64, 112, 109, 165}, {unix.AUDIT_ARCH_X86_64, x32 + 112, x32 + 109, x32 + 165},
		{unix.AUDIT_ARCH_I386, 66, 57, 21},
	},
	"386":     {{unix.AUDIT_ARCH_I386, 66, 57, 21}, {unix.AUDIT_ARCH_X86_64, 112, 109, 165}},
	"arm64":   {{unix.AUDIT_ARCH_AARCH64, 157, 154, 40}, {unix.AUDIT_ARCH_ARM, 66, 57, 21}},
	"arm":     {{unix.AUDIT_ARCH_ARM, 66, 57, 21}, {unix.AUDIT_ARCH_AARCH64, 157, 154, 40}},
	"ppc64le": {{unix.AUDIT_ARCH_PPC64LE, 66, 57, 21}},
	"riscv64": {{unix.AUDIT_ARCH_RISCV64, 157, 154, 40}, {unix.AUDIT_ARCH_RISCV32, 157, 154, 40}},
	"s390x":   {{unix.AUDIT_ARCH_S390X, 66, 57, 21}, {unix.AUDIT_ARCH_S390, 66, 57, 21}},
}[runtime.GOARCH]

// installFilter makes the calling thread, and all that descends from it, wait at
// those calls for the word of whoever has the returned descriptor.
func installFilter() (listener int, err error) {
	const (
		load, equal, verdict = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
		numberAt, archAt     = 0, 4
	)
	var code []unix.SockFilter
	for _, c := range conventions {
		code = append(code,
			unix.SockFilter{Code: load, K: archAt}, unix.SockFilter{Code: equal, K: c.arch, Jf: 6},
			unix.SockFilter{Code: load, K: numberAt},
			unix.SockFilter{Code: equal, K: c.mount, Jt: 3}, unix.SockFilter{Code: equal, K: moveMount | c.mount&x32, Jt: 2},
			unix.SockFilter{Code: equal, K: c.setsid, Jt: 1}, unix.SockFilter{Code: equal, K: c.setpgid, Jf: 1},
			unix.SockFilter{Code: verdict, K: unix.SECCOMP_RET_USER_NOTIF})
	}
	code = append(code, unix.SockFilter{Code: verdict, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	// Without SPEC_ALLOW, kernels before 5.16 slow a filtered program down as if it were a sandbox's.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
	install := func() (uintptr, unix.Errno) {
		fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
		return fd, errno
	}
	fd, errno := install()
	// Without CAP_SYS_ADMIN, as in a container, a filter costs set-user-ID programs their effect. Root can do without those.
	if errno == unix.EACCES && os.Geteuid() == 0 && unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == nil {
		fd, errno = install()
	}
	if errno != 0 {
		return -1, fmt.Errorf("installing a seccomp filter: %w", errno)
	}
	return int(fd), nil
}

// Tie tethers the caller, which leads a new session and is about to execute a
// program from this thread. It closes fd, which is from [Prepare].
func Tie(fd int) error {
	defer unix.Close(fd)
	if err := sendFilter(fd, os.Getpid()); err != nil {
		return err
	}
	return awaitHold(fd)
}

// Start tethers what start starts, which must begin a new session. That spares the milliseconds of a
// child that calls [Tie], but the child's parent thread ends at once. channel is from [Prepare].
// A child that was started is left to the caller to kill, should there be an error.
func Start(channel *os.File, start func() error) error {
	fd := int(channel.Fd())
	return thread.OnSpare(func() error {
		// The child inherits the filter, which shows the tether its setsid.
		if err := sendFilter(fd, 0); err != nil {
			return err
		}
		if err := start(); err != nil {
			return err
		}
		_ = unix.Shutdown(fd, unix.SHUT_WR) // if the tether has ended, the read tells
		return awaitHold(fd)
	})
}

// sendFilter filters the calling thread, and names the leader of its session, or 0 for a child to come.
func sendFilter(fd, leader int) error {
	listener, err := installFilter()
	if err != nil {
		return err
	}
	defer unix.Close(listener)
	return errors.Join(unix.SetNonblock(fd, false),
		unix.Sendmsg(fd, fmt.Append(nil, leader), unix.UnixRights(listener), nil, unix.MSG_NOSIGNAL))
}

func awaitHold(fd int) error {
	if n, _ := unix.Read(fd, make([]byte, 1)); n != 1 {
		return errLeaseEnded
	}
	return nil
}

// notification and response are the kernel's seccomp_notif and seccomp_notif_resp.
type notification struct {
	id                                 uint64
	thread, _                          uint32
	number, arch                       uint32
	_                                  uint64
	first, second, third, fourth, _, _ uint64
}

type response struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

func receive(listener int) (n notification, err error) {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&n))); errno != 0 {
		return n, errno
	}
	return n, nil
}

// respond lets the call go on, or fails it.
func respond(listener int, n notification, allow bool) error {
	r := response{id: n.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
	if !allow {
		r = response{id: n.id, errno: -int32(unix.EPERM)}
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&r))); errno != 0 {
		return errno
	}
	return nil
}

func (n notification) mounts() bool {
	return n.number&^x32 == moveMount ||
		slices.ContainsFunc(conventions, func(c convention) bool { return c.arch == n.arch && c.mount == n.number })
}

// leaders are the processes that the call may make leaders of a process group.
func (n notification) leaders() ([]int, error) {
	caller, err := statusField(int(n.thread), "Tgid")
	if err != nil {
		return nil, err
	}
	for _, c := range conventions {
		if c.arch != n.arch || c.setpgid != n.number {
			continue
		}
		// setpgid also takes a child. In a nested pid namespace the number means
		// another process, but all there end with that namespace's first.
		if parent, _ := statusField(int(int32(n.first)), "PPid"); parent == caller {
			return []int{caller, int(int32(n.first))}, nil
		}
	}
	return []int{caller}, nil
}

func statusField(pid int, name string) (int, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "\n"+name+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return strconv.Atoi(value)
}

// Available returns why this node cannot tether programs, or nil.
func Available() error { return available() }

var available = sync.OnceValue(func() error {
	if len(conventions) == 0 {
		return fmt.Errorf("the system calls of %s are not known", runtime.GOARCH)
	}
	// For a pipe's signal, only the machine's own root may reach other users' processes.
	if text, err := os.ReadFile("/proc/self/uid_map"); err == nil {
		if ids := strings.Fields(string(text)); len(ids) != 3 || ids[2] != "1" && ids[1] != "0" {
			return errors.New("in this user namespace the kernel would not kill other users' programs")
		}
	}
	return thread.OnSpare(tryFilter)
})

func tryFilter() error {
	listener, err := installFilter()
	if err != nil {
		return err
	}
	defer unix.Close(listener)
	// A kernel that knows the flag goes on to look for the notification.
	if err = respond(listener, notification{}, true); errors.Is(err, unix.ENOENT) {
		return nil
	}
	return fmt.Errorf("seccomp cannot let a call go on, as it can from Linux 5.5: %w", err)
}

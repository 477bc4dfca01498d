// Package inherit keeps what the agent was started with from reaching its services. Otherwise
// they would run one way under systemd, and another after a start from a shell or by the guard.
package inherit

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	name  = "holdfast-launcher"
	umask = 0o022
	// FailurePrefix begins the line that a [Command] prints if its program cannot be executed.
	FailurePrefix = name + ": "
)

// Contain is for the start of a daemon. It sets the umask, and keeps the descriptors that it was given from its children.
// The daemon's priorities and limits stay, as an admin may have chosen them for it.
func Contain() {
	syscall.Umask(umask)
	descriptors, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range descriptors {
		if fd, _ := strconv.Atoi(entry.Name()); fd > unix.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
}

// Command runs a program after a [Reset]. The child begins as a copy of the calling program, which init replaces.
func Command(program string) *exec.Cmd {
	return &exec.Cmd{Path: "/proc/self/exe", Args: []string{name, program}}
}

func init() {
	if len(os.Args) != 2 || os.Args[0] != name {
		return
	}
	Reset()
	program, err := exec.LookPath(os.Args[1])
	if err == nil {
		err = syscall.Exec(program, os.Args[1:], os.Environ())
	}
	fmt.Println(FailurePrefix + err.Error())
	os.Exit(127)
}

// Reset gives a thread that is about to execute a program the defaults of a systemd unit.
// What the process lacks the privilege to change stays as it is.
func Reset() {
	syscall.Umask(umask)
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("0"), 0)
	resetScheduling()
	resetLimits()
	resetSignals()
}

func resetScheduling() {
	const ioprioOfProcess, ioprioByNice = 1, 0
	_ = unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_NORMAL}, 0) // with nice 0
	_, _, _ = unix.RawSyscall(unix.SYS_IOPRIO_SET, ioprioOfProcess, 0, ioprioByNice)
	// Init's processors leave out those that the machine keeps apart.
	var processors unix.CPUSet
	if unix.SchedGetaffinity(1, &processors) == nil {
		_ = unix.SchedSetaffinity(0, &processors)
	}
}

func resetLimits() {
	const none = unix.RLIM_INFINITY
	defaults := map[int]syscall.Rlimit{
		unix.RLIMIT_AS: {Cur: none}, unix.RLIMIT_CPU: {Cur: none}, unix.RLIMIT_DATA: {Cur: none},
		unix.RLIMIT_FSIZE: {Cur: none}, unix.RLIMIT_LOCKS: {Cur: none}, unix.RLIMIT_RSS: {Cur: none}, unix.RLIMIT_RTTIME: {Cur: none},
		unix.RLIMIT_CORE: {Max: none}, unix.RLIMIT_STACK: {Cur: 8 << 20, Max: none}, unix.RLIMIT_NOFILE: {Cur: 1024, Max: 512 << 10},
		unix.RLIMIT_MEMLOCK: {Cur: 8 << 20}, unix.RLIMIT_MSGQUEUE: {Cur: 819200}, unix.RLIMIT_NICE: {}, unix.RLIMIT_RTPRIO: {},
	}
	text, _ := os.ReadFile("/proc/sys/kernel/threads-max")
	if threads, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
		defaults[unix.RLIMIT_NPROC], defaults[unix.RLIMIT_SIGPENDING] = syscall.Rlimit{Cur: threads / 2}, syscall.Rlimit{Cur: threads / 2}
	}
	for resource, wanted := range defaults {
		var present syscall.Rlimit
		if syscall.Getrlimit(resource, &present) != nil {
			continue
		}
		// No hard limit is lowered: in a container it could not be raised again for a resource that asks for more.
		if syscall.Setrlimit(resource, &syscall.Rlimit{Cur: wanted.Cur, Max: max(wanted.Cur, wanted.Max, present.Max)}) != nil {
			_ = syscall.Setrlimit(resource, &syscall.Rlimit{Cur: min(wanted.Cur, present.Max), Max: present.Max})
		}
	}
}

// resetSignals leaves the runtime's handlers to the exec. Package os/signal cannot undo an inherited SIG_IGN.
func resetSignals() {
	const signals, ignored = 64, 1
	type sigaction struct {
		handler uintptr
		_       [4]uint64
	}
	for signal := uintptr(1); signal <= signals; signal++ {
		var present, byDefault sigaction
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, signal, 0, uintptr(unsafe.Pointer(&present)), signals/8, 0, 0)
		if present.handler == ignored {
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, signal, uintptr(unsafe.Pointer(&byDefault)), 0, signals/8, 0, 0)
		}
	}
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil)
}

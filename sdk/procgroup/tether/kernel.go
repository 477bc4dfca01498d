package tether

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// deathTimer sends SIGKILL to its own process, which needs no thread to run for that.
type deathTimer int32

func newDeathTimer() (timer deathTimer, err error) {
	// A sigevent, whose zero notify is SIGEV_SIGNAL.
	event := struct {
		_      uintptr
		signal int32
		_      [15]int32
	}{signal: int32(unix.SIGKILL)}
	_, _, errno := unix.Syscall(unix.SYS_TIMER_CREATE, unix.CLOCK_BOOTTIME, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&timer)))
	if errno != 0 {
		return 0, fmt.Errorf("creating a timer: %w", errno)
	}
	return timer, nil
}

// set with 0 disarms it.
func (t deathTimer) set(at boottime.Time) error {
	when := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(at))}
	_, _, errno := unix.Syscall6(unix.SYS_TIMER_SETTIME, uintptr(t), unix.TIMER_ABSTIME, uintptr(unsafe.Pointer(&when)), 0, 0, 0)
	if errno != 0 {
		return fmt.Errorf("setting the timer: %w", errno)
	}
	return nil
}

// killPipe kills a process or a POSIX process group when it is closed. Both ends are set up,
// since the kernel signals for the one that is closed last.
type killPipe [2]int

// newKillPipes takes the id of a group that exists, or of a process that may come to lead one. Such a process
// could slip from a group that has yet to be killed into one that has been. So the group's pipe stands between two
// for the process itself, and one of those comes first in whichever order the kernel closes them.
func newKillPipes(id int) (pipes []killPipe, err error) {
	targets := []int{-id}
	if !exists(-id) {
		targets = []int{id, -id, id}
	}
	for _, target := range targets {
		pipe, err := newKillPipe(target)
		if err != nil {
			discard(pipes...)
			return nil, err
		}
		pipes = append(pipes, pipe)
	}
	return pipes, nil
}

// newKillPipe takes a process, or a POSIX process group by its negative id.
func newKillPipe(id int) (pipe killPipe, err error) {
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return pipe, err
	}
	for _, fd := range pipe {
		for _, setting := range [][2]int{{unix.F_SETOWN, id}, {unix.F_SETSIG, int(unix.SIGKILL)}, {unix.F_SETFL, unix.O_ASYNC}} {
			if _, err := unix.FcntlInt(uintptr(fd), setting[0], setting[1]); err != nil {
				discard(pipe)
				return pipe, err
			}
		}
	}
	return pipe, nil
}

// discard closes pipes and kills nothing.
func discard(pipes ...killPipe) {
	for _, pipe := range pipes {
		for _, fd := range pipe {
			_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0)
		}
		for _, fd := range pipe {
			_ = unix.Close(fd)
		}
	}
}

// exists takes a process, or a POSIX process group by its negative id.
func exists(id int) bool { return !errors.Is(unix.Kill(id, 0), unix.ESRCH) }

// pollable wraps a descriptor so that a wait for it holds no thread.
func pollable(fd int) *os.File {
	_ = unix.SetNonblock(fd, true) // the wait fails if this did
	return os.NewFile(uintptr(fd), name)
}

// whenReadable calls f for as long as the file is readable, and waits again, until f returns false or the file is closed.
func whenReadable(file *os.File, f func(fd int) (again bool)) {
	raw, err := file.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Read(func(fd uintptr) bool {
		for {
			state := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
			if _, err := unix.Poll(state, 0); errors.Is(err, unix.EINTR) || state[0].Revents&unix.POLLERR != 0 {
				continue // a listener shows a signal as POLLERR
			}
			if state[0].Revents&unix.POLLIN == 0 {
				return false
			}
			if !f(int(fd)) {
				return true
			}
		}
	})
}

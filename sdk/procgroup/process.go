package procgroup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

const (
	// recheckInterval bounds the wait for a change that raises no event.
	recheckInterval = time.Second
	// pollInterval is for kernels before 5.3, which have no pidfd.
	pollInterval = 10 * time.Millisecond
)

// Process names one process for good: a later one with its pid is another.
type Process struct {
	Pid int `json:"pid"`
	// Started is in clock ticks since the boot.
	Started uint64 `json:"started"`
	Boot    string `json:"boot"`
}

// thisBoot also tells one run of a container from the next, by its init.
var thisBoot = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	first, _ := readStat(1)
	return fmt.Sprintf("%s/%d", bytes.TrimSpace(id), first.started)
})

// Identify names the process that has a pid now.
func Identify(pid int) (Process, error) {
	found, err := readStat(pid)
	return found.process(), err
}

// Alive reports whether the process still runs. A zombie does not.
func (p Process) Alive() (bool, error) {
	found, err := readStat(p.Pid)
	return err == nil && found.process() == p && !found.dead, unlessGone(err)
}

// Signal sends a signal to the process, if it still runs.
func (p Process) Signal(signal syscall.Signal) error {
	handle, err := os.FindProcess(p.Pid) // pins the pid's owner before it is checked
	if err != nil {
		return err
	}
	defer handle.Release() //nolint:errcheck // it cannot fail on Linux
	if alive, err := p.Alive(); !alive {
		return err
	}
	if err := handle.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}

// Wait returns nil once the process has ended. It need not be the caller's child.
func (p Process) Wait(ctx context.Context) error {
	ended := func(int) (bool, error) {
		alive, err := p.Alive()
		return !alive, err
	}
	if fd, err := unix.PidfdOpen(p.Pid, 0); err == nil {
		_ = unix.SetNonblock(fd, true) // await fails if this did
		handle := os.NewFile(uintptr(fd), "pidfd")
		defer handle.Close()
		return await(ctx, handle, 0, ended)
	}
	for {
		if done, err := ended(0); done {
			return err
		}
		if sleep.For(ctx, pollInterval) != nil {
			return ctx.Err()
		}
	}
}

// await tests a condition at every event on a file, and at an interval unless that is 0. It holds no thread meanwhile.
func await(ctx context.Context, file *os.File, interval time.Duration, condition func(fd int) (bool, error)) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = file.SetReadDeadline(time.Now()) })()
	for {
		if interval > 0 {
			if err := file.SetReadDeadline(time.Now().Add(interval)); err != nil {
				return err
			}
		}
		var met bool
		var failure error
		err := raw.Read(func(fd uintptr) bool {
			met, failure = condition(int(fd))
			return met || failure != nil || ctx.Err() != nil
		})
		switch {
		case met || failure != nil:
			return failure
		case ctx.Err() != nil:
			return ctx.Err()
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return err
		}
	}
}

// stat is the part of /proc/PID/stat that matters here.
type stat struct {
	pid, parent, group, session int
	started                     uint64
	dead                        bool
}

func (s stat) process() Process { return Process{Pid: s.pid, Started: s.started, Boot: thisBoot()} }

func readStat(pid int) (stat, error) {
	line, err := readKernelFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return stat{}, err
	}
	// Counted from the end of the command's name, which may hold anything.
	const state, parent, group, session, threads, started = 0, 1, 2, 3, 17, 19
	fields := strings.Fields(string(line[bytes.LastIndexByte(line, ')')+1:]))
	if len(fields) <= started {
		return stat{}, fmt.Errorf("/proc/%d/stat is cut short", pid)
	}
	// A process whose first thread has ended shows as a zombie while others run.
	found := stat{pid: pid, dead: fields[state] == "X" || fields[state] == "Z" && (fields[threads] == "1" || fields[threads] == "0")}
	found.parent, _ = strconv.Atoi(fields[parent])
	found.group, _ = strconv.Atoi(fields[group])
	found.session, _ = strconv.Atoi(fields[session])
	found.started, err = strconv.ParseUint(fields[started], 10, 64)
	return found, err
}

package lab

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const longestCommandLine = 1 << 20

// Process is a process on a node. Signalling one that has ended does nothing.
type Process struct {
	// PID is the number that the node knows it by.
	PID  int
	Args []string

	dir string // in the node's /proc
}

// processTable lists a node's processes. An [Observer] asks hundreds of times a second,
// so it keeps the files open; each read of one still gives the present command line.
type processTable struct {
	mu           sync.Mutex
	proc         *os.File // nil once closed
	commandLines map[int]*os.File
	buffer       []byte
}

func (t *processTable) open(proc string) (err error) {
	t.commandLines, t.buffer = map[int]*os.File{}, make([]byte, longestCommandLine)
	t.proc, err = os.Open(proc)
	return err
}

func (t *processTable) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for pid := range t.commandLines {
		t.forget(pid)
	}
	_ = t.proc.Close()
	t.proc = nil
}

func (t *processTable) forget(pid int) {
	_ = t.commandLines[pid].Close()
	delete(t.commandLines, pid)
}

func (t *processTable) list() (found []Process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.proc == nil {
		return nil
	}
	_, _ = t.proc.Seek(0, io.SeekStart)
	names, _ := t.proc.Readdirnames(0)
	for _, name := range names {
		if name[0] < '1' || name[0] > '9' || name == "1" {
			continue
		}
		pid, _ := strconv.Atoi(name)
		if t.commandLines[pid] == nil {
			if file, err := os.Open(filepath.Join(t.proc.Name(), name, "cmdline")); err == nil {
				t.commandLines[pid] = file
			}
		}
	}
	for _, pid := range slices.Sorted(maps.Keys(t.commandLines)) {
		file := t.commandLines[pid]
		if size, err := unix.Pread(int(file.Fd()), t.buffer, 0); err != nil {
			t.forget(pid)
		} else if size > 0 { // a zombie has no command line
			args := strings.Split(strings.TrimSuffix(string(t.buffer[:size]), "\x00"), "\x00")
			found = append(found, Process{PID: pid, Args: args, dir: strings.TrimSuffix(file.Name(), "/cmdline")})
		}
	}
	return found
}

// Processes lists, oldest first, the node's processes that run a program, given
// without its directory, with all these among their arguments. "" is any program.
func (n *Node) Processes(program string, args ...string) []Process {
	b := n.current.Load()
	if b == nil {
		return nil
	}
	return slices.DeleteFunc(b.processes.list(), func(p Process) bool {
		return program != "" && filepath.Base(p.Args[0]) != program ||
			slices.ContainsFunc(args, func(arg string) bool { return !slices.Contains(p.Args[1:], arg) })
	})
}

// Process waits for one of [Node.Processes] and returns the oldest.
func (n *Node) Process(program string, args ...string) Process {
	n.lab.t.Helper()
	var found []Process
	n.lab.Wait(fmt.Sprintf("%s %v to run on %s", program, args, n), func() bool {
		found = n.Processes(program, args...)
		return len(found) > 0
	})
	return found[0]
}

// Agent is the node's agent, whoever started it.
func (n *Node) Agent() Process { n.lab.t.Helper(); return n.Process("holdfast", "agent") }

// Guard is the node's guard.
func (n *Node) Guard() Process { n.lab.t.Helper(); return n.Process("holdfast", "guard") }

// Driver is the node's process for a driver, such as "ip".
func (n *Node) Driver(name string) Process {
	n.lab.t.Helper()
	return n.Process("holdfast-driver-" + name)
}

// ConsulProcess is the node's Consul agent.
func (n *Node) ConsulProcess() Process { n.lab.t.Helper(); return n.Process("consul", "agent") }

// Signal sends the process a signal.
func (p Process) Signal(signal unix.Signal) {
	dir, err := os.Open(p.dir)
	if err == nil {
		defer dir.Close()
		_ = unix.PidfdSendSignal(int(dir.Fd()), signal, nil, 0)
	}
}

// Freeze stops the process where it is, and returns once it has stopped.
func (p Process) Freeze() { p.signalUntil(unix.SIGSTOP, "TZ") }

// Thaw lets a frozen process go on.
func (p Process) Thaw() { p.Signal(unix.SIGCONT) }

// Kill sends SIGKILL and returns once the process has ended.
func (p Process) Kill() { p.signalUntil(unix.SIGKILL, "Z") }

// Alive reports whether the process is still there, frozen or not.
func (p Process) Alive() bool { return !p.allThreadsIn("Z") }

func (p Process) signalUntil(signal unix.Signal, states string) {
	p.Signal(signal)
	_ = settle(func() error {
		if p.allThreadsIn(states) {
			return nil
		}
		return errors.New("still running")
	})
}

// allThreadsIn takes states by their letters in /proc.
func (p Process) allThreadsIn(states string) bool {
	paths, _ := filepath.Glob(p.dir + "/task/*/stat")
	return !slices.ContainsFunc(paths, func(path string) bool {
		stat, err := os.ReadFile(path)
		afterName := string(stat[strings.LastIndexByte(string(stat), ')')+1:])
		return err == nil && len(afterName) > 1 && !strings.Contains(states, afterName[1:2])
	})
}

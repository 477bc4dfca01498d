package lab

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Process is a process on a node. Signalling one that has ended does nothing.
type Process struct {
	// PID is the number that the node knows it by.
	PID  int
	Args []string

	dir string // in the node's /proc
}

func (b *boot) processes() (found []Process) {
	proc := b.path("/proc")
	entries, _ := os.ReadDir(proc)
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == 1 {
			continue
		}
		dir := filepath.Join(proc, entry.Name())
		if line, _ := os.ReadFile(dir + "/cmdline"); len(line) > 0 { // a zombie has none
			found = append(found, Process{PID: pid, Args: strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00"), dir: dir})
		}
	}
	slices.SortFunc(found, func(a, b Process) int { return cmp.Compare(a.PID, b.PID) })
	return found
}

// Processes lists, oldest first, the node's processes that run a program, given
// without its directory, with all these among their arguments. "" is any program.
func (n *Node) Processes(program string, args ...string) []Process {
	b := n.current.Load()
	if b == nil {
		return nil
	}
	return slices.DeleteFunc(b.processes(), func(p Process) bool {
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

package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/procgroup"
)

const (
	runFile  = "run.json"
	lockFile = "postmaster.pid"
)

// run is one life of the server, which always begins as a replica that follows nobody.
type run struct {
	Group   string            `json:"group"`
	Process procgroup.Process `json:"process"`
	Peers   []peer            `json:"peers,omitempty"`
	// Replayed is set once the server has read all the log that it started with.
	Replayed bool `json:"replayed,omitempty"`
	// Raised is set if it runs with higher limits than were chosen, to match its last primary's.
	Raised bool `json:"raised,omitempty"`

	// Token is the primary's, be that this server or the one at Upstream.
	Token    uint64 `json:"token,omitempty"`
	Upstream string `json:"upstream,omitempty"`
	Timeline uint32 `json:"timeline,omitempty"`
	// Attached stays set after Upstream is cleared, until the receiver is known to be gone.
	Attached bool `json:"attached,omitempty"`
	// Joining is set until the receiver has reached the primary's timeline.
	Joining bool `json:"joining,omitempty"`

	Primary    bool     `json:"primary,omitempty"`
	Confirming []string `json:"confirming,omitempty"`
	History    history  `json:"history,omitempty"`
	// Waits is set while commits are known to wait for somebody.
	Waits bool `json:"waits,omitempty"`
}

func (r run) file() file {
	content, _ := json.Marshal(r) // it has only strings and numbers
	return file{name: runFile, content: content}
}

// readRun returns the last run in the data directory, whichever service's it was.
func (s *server) readRun() (r run) {
	if content, _ := os.ReadFile(s.inHome(runFile)); json.Unmarshal(content, &r) != nil {
		return run{}
	}
	return r
}

// running returns the run of the server that holdfast started, if that is alive.
func (s *server) running() (r run, alive bool) {
	if r = s.readRun(); r.Group != s.group.Path() {
		return run{}, false
	}
	if alive, _ = r.Process.Alive(); !alive {
		return run{Group: r.Group, Peers: r.Peers}, false
	}
	return r, true
}

// lock is postmaster.pid.
type lock struct {
	pid                     int
	port, socketDir, status string
}

func (s *server) readLock() lock {
	content, _ := os.ReadFile(s.inData(lockFile))
	lines := append(strings.Split(string(content), "\n"), make([]string, 8)...)
	pid, _ := strconv.Atoi(lines[0])
	return lock{pid: pid, port: lines[3], socketDir: lines[4], status: strings.TrimSpace(lines[7])}
}

// postmaster finds the server that works in the data directory, whoever started it.
func (s *server) postmaster() (procgroup.Process, bool) {
	pid := s.readLock().pid
	process, err := procgroup.Identify(pid)
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	if err != nil || string(name) != "postgres\n" && string(name) != "postmaster\n" {
		return process, false
	}
	// The number may have gone to another server since.
	works, err := os.Stat(fmt.Sprintf("/proc/%d/cwd", pid))
	data, _ := os.Stat(s.data)
	alive, _ := process.Alive()
	return process, alive && (err != nil || os.SameFile(works, data))
}

// child finds one of the server's processes by its title, which takes no session.
func (s *server) child(title string) (pid int) {
	pids, _ := s.group.Pids()
	for _, pid := range pids {
		if line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); strings.Contains(string(line), ": "+title) {
			return pid
		}
	}
	return 0
}

// signal is for a number that the server has named, which could be that of any process.
func (s *server) signal(pid int, signal unix.Signal) error {
	pids, err := s.group.Pids()
	if !slices.Contains(pids, pid) {
		return errors.Join(fmt.Errorf("process %d is not the server's", pid), err)
	}
	return unix.Kill(pid, signal)
}

// signalServer does not take the run's word either, as the server's user may own the directory above that record.
func (s *server) signalServer(r run, signal unix.Signal) error {
	if err := s.signal(r.Process.Pid, signal); err != nil && alive(r.Process) {
		return err
	}
	return nil
}

// nap names the sleep that a process is in. It is empty if the process is awake, or has a signal to reload waiting.
func nap(pid int) (name string) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	for line := range strings.Lines(string(status)) {
		switch field, value, _ := strings.Cut(strings.TrimSpace(line), ":\t"); field {
		case "State":
			if !strings.HasPrefix(value, "S") {
				return ""
			}
		case "SigPnd", "ShdPnd":
			if pending, _ := strconv.ParseUint(value, 16, 64); pending&(1<<(unix.SIGHUP-1)) != 0 {
				return ""
			}
		case "voluntary_ctxt_switches":
			name = value
		}
	}
	return name
}

// rests reports whether a process sleeps in one of these waits, which a signal to reload ends. It has then acted on all such signals.
func (s *server) rests(ctx context.Context, pid int, waits ...string) (bool, error) {
	before := nap(pid)
	if before == "" {
		return false, nil
	}
	found, err := query[struct{ Wait string }](ctx, s,
		fmt.Sprintf("select (select wait_event from pg_stat_activity where pid = %d) as wait", pid))
	return slices.Contains(waits, found.Wait) && nap(pid) == before, err
}

package tether

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

const (
	name = "holdfast-tether"
	// sweepPeriod is far less than the kernel takes to come round to a pid again.
	sweepPeriod = 500 * time.Millisecond
	// agentFD is the tether's connection to the agent that starts it.
	agentFD = 3
)

// The tether begins as a copy of the agent, and takes over before most of that has taken any memory.
func init() {
	if len(os.Args) == 2 && os.Args[0] == name {
		if err := run(os.Args[1]); err != nil {
			fmt.Fprintln(os.Stderr, name+":", err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

// tether is the state of the process.
type tether struct {
	socket string
	timer  deathTimer

	mu       sync.Mutex
	bound    os.FileInfo
	listener *net.UnixListener
	// agent is the connection that last told of the whole lease.
	agent    *net.UnixConn
	deadline boottime.Time
	covers   map[string][]string
	// gated has the services whose programs mount a disk only when permitted.
	gated map[string]bool
	// waiting is closed and replaced when a mount begins to wait, as one last did at lastWaiting.
	waiting     chan struct{}
	lastWaiting boottime.Time
	// held is by the id of a POSIX process group.
	held map[int]hold
	// mountings may be under way. mounted has the group that each device was mounted from.
	mountings []*mounting
	mounted   map[string]string
}

type hold struct {
	pipes []killPipe
	of    *program
}

// program is what descends from one start, or was adopted at one time.
type program struct {
	group    string
	filtered bool
	// files are closed when nothing of it is left.
	files []*os.File
	holds int
	// begun is set from its first hold on.
	begun bool
}

func run(socket string) (err error) {
	signal.Ignore(unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGPIPE, unix.SIGUSR2)
	shield()
	t := &tether{
		socket: socket, covers: map[string][]string{}, gated: map[string]bool{}, waiting: make(chan struct{}),
		held: map[int]hold{}, mounted: map[string]string{},
	}
	if t.timer, err = newDeathTimer(); err != nil {
		return err
	}
	if t.agent, err = connOf(os.NewFile(agentFD, name)); err != nil {
		return err
	}
	go t.serve(t.agent)
	for {
		time.Sleep(sweepPeriod)
		t.mu.Lock() // for good, if the process is to end
		if t.sweep(); t.agent == nil && len(t.held) == 0 {
			return nil
		}
		// No agent would find this tether again, or verify the end of what it holds.
		if t.bound != nil && errors.Is(t.keepSocket(), errReplaced) {
			return errReplaced
		}
		t.mu.Unlock()
	}
}

// shield keeps the tether from being late in a machine that is short of memory or CPU. The guard warns if that cannot be had.
func shield() {
	_ = os.WriteFile("/proc/self/comm", []byte(name), 0)
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-1000"), 0)
	_ = unix.Setpriority(unix.PRIO_PGRP, 0, -20) // for all threads
	flags := unix.MCL_CURRENT | unix.MCL_ONFAULT
	if unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}) == nil {
		flags |= unix.MCL_FUTURE
	}
	_ = unix.Mlockall(flags)
}

func connOf(file *os.File) (*net.UnixConn, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}

var (
	errReplaced   = errors.New("another tether has taken over: ending the programs of this one")
	errLeaseEnded = errors.New("the lease has ended")
)

// keepSocket listens, also anew if the run directory has been removed.
func (t *tether) keepSocket() error {
	present, err := os.Lstat(t.socket)
	switch {
	case err == nil && t.bound != nil && os.SameFile(present, t.bound):
		return nil
	case err == nil && t.bound != nil:
		return errReplaced
	}
	_ = os.Remove(t.socket) // a forerunner's
	if err := os.MkdirAll(filepath.Dir(t.socket), 0o711); err != nil {
		return err
	}
	before := unix.Umask(0o177)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: t.socket})
	if unix.Umask(before); err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false)
	if t.listener != nil {
		_ = t.listener.Close()
	}
	t.listener = listener
	go func() {
		for {
			switch conn, err := listener.AcceptUnix(); {
			case err == nil:
				go t.serve(conn)
			case errors.Is(err, net.ErrClosed):
				return
			default:
				time.Sleep(sweepPeriod) // out of descriptors
			}
		}
	}()
	bound, err := os.Lstat(t.socket)
	if err == nil {
		t.bound = bound
	}
	return err
}

func (t *tether) serve(conn *net.UnixConn) {
	defer conn.Close()
	for decoder := json.NewDecoder(conn); ; {
		var r request
		if decoder.Decode(&r) != nil {
			break
		}
		if r.AwaitWaiting != 0 {
			t.awaitWaiting(conn, r.AwaitWaiting)
			break
		}
		t.mu.Lock()
		answer, err := t.obey(conn, r)
		t.mu.Unlock()
		if err != nil {
			answer.Error = err.Error()
		}
		if json.NewEncoder(conn).Encode(answer) != nil {
			break
		}
		if r.Start && answer.Covered && err == nil {
			t.tie(conn, r)
			break
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.agent == conn {
		t.agent = nil
	}
}

func (t *tether) obey(conn *net.UnixConn, r request) (answer reply, err error) {
	switch {
	case r.Lease != nil:
		return answer, t.follow(conn, *r.Lease)
	case r.ListUnfiltered:
		answer.Unfiltered = t.unfiltered()
	case r.ListMounted:
		err = t.settleMounts()
		answer.Mounts = t.listMounts()
	case r.PermitUntil != 0:
		t.permit(r.Group, r.PermitUntil)
	case r.Start:
		if answer.Covered = t.covered(r.Group); answer.Covered && boottime.Now() >= t.deadline {
			err = errLeaseEnded
		}
	case r.Adopt != nil:
		if !t.covered(r.Group) || boottime.Now() >= t.deadline {
			break
		}
		adopted := &program{group: r.Group}
		for _, id := range r.Adopt {
			if t.held[id].of != nil {
				continue
			}
			if failure := t.hold(id, adopted); !errors.Is(failure, unix.ESRCH) {
				err = errors.Join(err, failure)
			}
		}
	case r.Kill:
		t.kill(func(p *program) bool { return within(r.Group, p.group) })
	default:
		adopted := false
		for id, h := range t.held {
			if within(r.Group, h.of.group) && exists(-id) {
				answer.ProcessGroups, adopted = append(answer.ProcessGroups, id), adopted || !h.of.filtered
			}
		}
		answer.Filtered = len(answer.ProcessGroups) > 0 && !adopted
	}
	return answer, err
}

func (t *tether) follow(conn *net.UnixConn, lease Lease) error {
	if lease.Whole {
		t.agent = conn
		clear(t.covers)
	}
	if conn != t.agent {
		return errors.New("another agent has taken over")
	}
	var before []string
	for service := range lease.Covers {
		before = append(before, t.covers[service]...)
	}
	maps.Copy(t.covers, lease.Covers)
	t.letGo(before)
	maps.DeleteFunc(t.covers, func(_ string, groups []string) bool { return len(groups) == 0 })
	maps.Copy(t.gated, lease.Gated)
	maps.DeleteFunc(t.gated, func(service string, gated bool) bool { return !gated || t.covers[service] == nil })
	if lease.Deadline != nil {
		t.deadline = *lease.Deadline
	}
	if err := t.setTimer(); err != nil || t.bound != nil || t.socket == "" {
		return err
	}
	return t.keepSocket() // only now can it say what is covered
}

// letGo releases what was adopted in those of the groups that are covered no more, such as a demoted replica.
func (t *tether) letGo(groups []string) {
	for id, h := range t.held {
		if !h.of.filtered && slices.Contains(groups, h.of.group) && !t.covered(h.of.group) {
			t.release(id)
		}
	}
}

func (t *tether) setTimer() error {
	if len(t.held) == 0 {
		return t.timer.set(0)
	}
	return t.timer.set(max(t.deadline, 1))
}

func within(dir, path string) bool {
	rest, found := strings.CutPrefix(path, dir)
	return found && dir != "" && (rest == "" || rest[0] == '/')
}

func (t *tether) covered(group string) bool {
	for _, groups := range t.covers {
		if slices.ContainsFunc(groups, func(covered string) bool { return within(covered, group) }) {
			return true
		}
	}
	return false
}

func (t *tether) unfiltered() []string {
	filtered := map[string]bool{}
	for _, h := range t.held {
		filtered[h.of.group] = filtered[h.of.group] || h.of.filtered
	}
	return slices.DeleteFunc(slices.Concat(slices.Collect(maps.Values(t.covers))...), func(group string) bool { return filtered[group] })
}

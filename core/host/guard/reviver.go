package guard

import (
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
)

// RevivedVariable is set for an agent that its guard started. Such an agent
// makes way for one that an operator or a service manager starts.
const RevivedVariable = "HOLDFAST_REVIVED"

const (
	// An agent that ran this long did not end for the reason that the last one did.
	steadyRun      = 10 * time.Second
	longestBackoff = 30 * time.Second
)

// reviver starts the agent again after a crash.
type reviver struct {
	hello   *hello
	goodbye Goodbye
	greeted time.Time
	backoff time.Duration
	at      time.Time
	running atomic.Bool
}

func (r *reviver) greet(h *hello) { r.hello, r.greeted = h, time.Now() }

// lost leaves a service manager a moment to be first.
func (r *reviver) lost() {
	if time.Since(r.greeted) > steadyRun {
		r.backoff = 0
	}
	r.at = time.Now().Add(r.hello.Lease/15 + r.backoff)
}

// revive starts the agent if it is time, and returns how long it may be left.
func (r *reviver) revive(log hclog.Logger) time.Duration {
	if r.hello == nil || r.goodbye != "" {
		return longestNap
	}
	if wait := time.Until(r.at); wait > 0 {
		return wait
	}
	if r.running.Load() {
		return r.hello.Lease / 15 // it is starting, or has yet to be reaped
	}
	r.backoff = min(r.backoff*3/2+10*time.Millisecond, longestBackoff)
	r.at = time.Now().Add(r.hello.Lease/3 + r.backoff)
	log.Warn("the agent has ended: starting it again")
	agent := r.hello.Agent
	r.running.Store(true)
	// A start can stall on a bad disk, and this thread has the guard's priority.
	go func() {
		defer r.running.Store(false)
		cmd := &exec.Cmd{
			Path: agent.Path, Args: agent.Args, Env: append(agent.Env[:len(agent.Env):len(agent.Env)], RevivedVariable+"=1"), Dir: agent.Dir,
			Stdout: os.Stdout, Stderr: os.Stderr, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
		}
		if err := cmd.Run(); err != nil && cmd.Process == nil {
			log.Error("cannot start the agent", "error", err)
		}
	}()
	return time.Until(r.at)
}

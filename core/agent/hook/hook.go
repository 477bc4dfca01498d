// Package hook runs a command for each event, and never keeps the node waiting.
package hook

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

const (
	// Backlog is how many events may wait for the command. Later ones are dropped.
	Backlog = 1024
	// closeTimeout is how long the last events may delay the agent's end.
	closeTimeout = time.Second
)

// Config says what to run.
type Config struct {
	Command  []string
	Timeout  time.Duration
	StateDir string
	Log      hclog.Logger
}

// Hook runs its command for one event at a time, in order.
type Hook struct {
	config  Config
	queue   chan cluster.Event
	dropped atomic.Uint64
	failed  atomic.Uint64

	kill           context.CancelFunc
	closing, ended chan struct{}
}

// Start works in the background until [Hook.Close].
func Start(config Config) *Hook {
	ctx, kill := context.WithCancel(context.Background())
	h := &Hook{
		config: config, queue: make(chan cluster.Event, Backlog), kill: kill, closing: make(chan struct{}), ended: make(chan struct{}),
	}
	go h.work(ctx)
	return h
}

// Tell never blocks.
func (h *Hook) Tell(event cluster.Event) {
	select {
	case h.queue <- event:
	default:
		h.dropped.Add(1)
	}
}

// Counts says for how many events the command has failed, and was not run.
func (h *Hook) Counts() (failed, dropped uint64) { return h.failed.Load(), h.dropped.Load() }

// Close gives the waiting events a moment, and then kills the command.
func (h *Hook) Close() {
	close(h.closing)
	for range 2 { // a command that is stuck in the kernel outlives its kill
		select {
		case <-h.ended:
		case <-time.After(closeTimeout):
		}
		h.kill()
	}
}

func (h *Hook) work(ctx context.Context) {
	defer close(h.ended)
	for told := uint64(0); ctx.Err() == nil; {
		select {
		case event := <-h.queue:
			h.run(ctx, event)
		case <-h.closing:
			if len(h.queue) == 0 {
				return
			}
		}
		if dropped := h.dropped.Load(); dropped > told {
			h.config.Log.Warn("the hook is too slow, and has missed events", "count", dropped-told)
			told = dropped
		}
	}
}

func (h *Hook) run(ctx context.Context, event cluster.Event) {
	ctx, cancel := context.WithTimeout(ctx, h.config.Timeout)
	defer cancel()
	document, _ := json.Marshal(report.Event(event))
	var output head
	cmd := exec.CommandContext(ctx, h.config.Command[0], h.config.Command[1:]...)
	cmd.Dir, cmd.Env = "/", h.environment(event)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(append(document, '\n')), &output, &output
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, closeTimeout/2
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if err := cmd.Run(); cmd.ProcessState == nil || !cmd.ProcessState.Success() {
		h.failed.Add(1)
		if ctx.Err() != nil {
			h.config.Log.Warn("the hook took too long, and was killed", "event", event.Message)
		} else {
			h.config.Log.Warn("the hook has failed", "error", err, "output", strings.TrimSpace(string(output)), "event", event.Message)
		}
	}
}

// environment leaves out the agent's own, which may hold Consul's token.
func (h *Hook) environment(event cluster.Event) []string {
	variables := []string{"PATH=" + os.Getenv("PATH"), "HOLDFAST_STATE_DIR=" + h.config.StateDir}
	for name, value := range map[string]string{
		"KIND": string(event.Kind), "NODE": event.Node, "SERVICE": event.Service, "RESOURCE": event.Resource,
		"MESSAGE": event.Message, "BY": event.By,
	} {
		variables = append(variables, "HOLDFAST_EVENT_"+name+"="+strings.ReplaceAll(value, "\x00", ""))
	}
	return variables
}

// head keeps the beginning of what is written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), cluster.MaxMessage-len(*h))]...)
	return len(p), nil
}

package app

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

type driver struct {
	// apps holds an *app for each process group.
	apps sync.Map
}

var (
	_ sdk.Watcher  = (*driver)(nil)
	_ sdk.Informer = (*driver)(nil)
	_ sdk.Reloader = (*driver)(nil)
	_ sdk.Rereader = (*driver)(nil)
	_ sdk.Adopter  = (*driver)(nil)
)

// app is what the driver remembers of a resource. None of it is needed to find
// or stop the processes.
type app struct {
	// turn lets one start or stop run at a time.
	turn *semaphore.Weighted
	// child is the latest start command, kept for its exit status.
	child atomic.Pointer[program.Child]
	run   atomic.Pointer[run]
}

// run is the time from one start or reload to the next.
type run struct {
	resource sdk.Resource
	over     context.Context
	end      context.CancelFunc
	// health is the verdict of the probes, while a watch runs them.
	health atomic.Pointer[verdict]
}

type verdict struct{ failure error }

func (d *driver) app(r sdk.Resource) *app {
	found, _ := d.apps.LoadOrStore(r.Places.ProcessGroup, &app{turn: semaphore.NewWeighted(1)})
	return found.(*app)
}

// renew makes watches turn to the resource as it is now.
func (a *app) renew(r sdk.Resource) {
	next := &run{resource: r}
	next.over, next.end = context.WithCancel(context.Background())
	if previous := a.run.Swap(next); previous != nil {
		previous.end()
	}
}

// exitOf says how a process that has ended did so, which only its parent learns.
func (a *app) exitOf(ctx context.Context, process procgroup.Process) string {
	if child := a.child.Load(); child != nil && child.Process == process {
		select {
		case <-child.Done:
			return child.Exit.String()
		case <-ctx.Done():
		}
	}
	return "has exited"
}

// Reload has only the watches to tell: every call reads the live keywords anew.
func (d *driver) Reload(_ context.Context, _, r sdk.Resource, _ sdk.Grant) error {
	d.app(r).renew(r)
	return nil
}

func (*driver) Info(ctx context.Context, r sdk.Resource) (map[string]string, error) {
	s, err := look(r)
	if err != nil {
		return nil, err
	}
	facts := map[string]string{}
	if actionInfo.set(r) && s.ours() {
		exit, output, err := actionInfo.command(r).Capture(ctx, string(actionInfo))
		if err := outcome(actionInfo, exit, err); err != nil {
			return nil, err
		}
		for line := range strings.Lines(program.Mask(r, output)) {
			if name, value, ok := strings.Cut(line, ":"); ok && oneLine(name) != "" {
				facts[oneLine(name)] = oneLine(value)
			}
		}
	}
	pids, err := s.group.Pids()
	if err != nil {
		return nil, err
	}
	facts["processes"] = strconv.Itoa(len(pids))
	if s.mainAlive {
		facts["pid"] = strconv.Itoa(s.Main.Pid)
	}
	return facts, nil
}

// outcome is nil for a command that ran and exited with status 0.
func outcome(a action, exit program.Exit, err error) error {
	if err != nil {
		return fmt.Errorf("%s command: %w", a, err)
	}
	if exit.Code() != 0 {
		return fmt.Errorf("%s command %s", a, exit)
	}
	return nil
}

// oneLine makes a command's output fit a status line.
func oneLine(text string) string {
	const limit = 300
	text = strings.Join(strings.Fields(text), " ")
	return strings.Map(func(c rune) rune {
		if !strconv.IsPrint(c) {
			return -1
		}
		return c
	}, strings.ToValidUTF8(text[:min(len(text), limit)], ""))
}

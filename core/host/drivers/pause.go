package drivers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"github.com/holdfast-ha/holdfast/core/host/snapshot"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
)

// gate keeps a service's calls away from its frozen programs: a check would fail, and a start hang.
type gate struct {
	mu    sync.Mutex
	calls int
	pause *pause
}

// pause is one freeze of a service's programs for a snapshot or a sync.
type pause struct {
	end context.CancelCauseFunc
	// quiet is closed when no call is under way. over is closed when nothing is frozen any more.
	quiet, over chan struct{}
}

func (h *Host) gateOf(service spec.Path) *gate {
	return h.gates.get(service, func() *gate { return &gate{} })
}

// Admit comes before each of a runner's calls. During a pause a check waits, and an action ends the pause.
func (h *Host) Admit(ctx context.Context, service spec.Path, kind port.CallKind) (leave func(), _ error) {
	acts := kind == port.CallStart || kind == port.CallStop || kind == port.CallReload ||
		kind == port.CallReread || kind == port.CallAdopt || kind == port.CallConfirm
	if !acts && kind != port.CallStatus && kind != port.CallInfo && kind != port.CallReadReplica {
		return func() {}, nil
	}
	g := h.gateOf(service)
	g.mu.Lock()
	for p := g.pause; p != nil; p = g.pause {
		g.mu.Unlock()
		if acts {
			p.end(fmt.Errorf("the service needed a %s meanwhile", kind))
		}
		select {
		case <-p.over:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		g.mu.Lock()
	}
	defer g.mu.Unlock()
	g.calls++
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.calls--; g.calls == 0 && g.pause != nil {
			close(g.pause.quiet)
		}
	}, nil
}

// set closes the gate or, with nil, opens it.
func (g *gate) set(p *pause) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.pause = p; p != nil && g.calls == 0 {
		close(p.quiet)
	}
}

// whilePaused does work with the instance's programs frozen. They are thawed as soon as its context ends, even if it is stuck.
func (h *Host) whilePaused(ctx context.Context, service spec.Path, instance *spec.Instance, work func(context.Context) error) error {
	if instance.Snapshots.MaxPause == 0 {
		return work(ctx)
	}
	groups := h.programGroups(ctx, instance)
	if len(groups) == 0 {
		return work(ctx)
	}
	select {
	case h.pausing <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	ctx, end := context.WithCancelCause(ctx)
	defer context.AfterFunc(h.open, func() { end(errClosed) })()
	g, p := h.gateOf(service), &pause{end: end, quiet: make(chan struct{}), over: make(chan struct{})}
	g.set(p)
	frozen := make(chan error, 1)
	go func() {
		defer func() { <-h.pausing }()
		defer close(p.over)
		defer g.set(nil)
		select {
		case <-p.quiet:
		case <-ctx.Done():
			frozen <- context.Cause(ctx)
			return
		}
		limit := instance.Snapshots.MaxPause
		defer time.AfterFunc(limit, func() { end(snapshot.PauseError(limit)) }).Stop()
		frozen <- h.freeze(ctx, groups)
		<-ctx.Done()
		h.thaw(groups)
	}()
	err := <-frozen
	if err == nil {
		err = work(ctx)
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	end(nil)
	<-p.over
	return err
}

// runJob makes a job's run, and makes it again in a pause if the driver asks for one.
func (s subject) runJob(ctx context.Context, c sdk.Client, instance *spec.Instance, grant sdk.Grant) error {
	err := c.Run(ctx, s.resource, grant)
	if !sdk.NeedsPause(err) || instance == nil || instance.Snapshots.MaxPause == 0 {
		return err
	}
	return s.host.whilePaused(ctx, spec.Path(s.resource.Service), instance, func(ctx context.Context) error {
		s.renew(&grant)
		return c.Run(ctx, s.resource, grant)
	})
}

// programGroups leaves out those of storage, whose daemons may serve the files.
func (h *Host) programGroups(ctx context.Context, instance *spec.Instance) (groups []string) {
	for i := range instance.Resources {
		r := &instance.Resources[i]
		if r.Disabled || r.Storage() || r.Stage == sdk.StageJob || r.Stage == sdk.StageAddress {
			continue
		}
		facts, _ := h.info(ctx, instance, r) // the snapshot notices a program that writes on
		groups = append(groups, facts[sdk.InfoProcessGroup])
		for _, cut := range r.Cuts {
			groups = append(groups, cut.ProcessGroup)
		}
	}
	return slices.DeleteFunc(groups, func(path string) bool {
		group := procgroup.Open(path)
		pids, _ := group.Pids()
		return !group.Freezable() || len(pids) == 0 || slices.Contains(pids, os.Getpid())
	})
}

// frozenList names the groups that the next agent has to thaw if this one dies.
func (h *Host) frozenList() string { return beneath(h.config.RunDir, "frozen") }

func (h *Host) freeze(ctx context.Context, groups []string) error {
	list := h.frozenList()
	if err := renameio.WriteFile(list, []byte(strings.Join(groups, "\n")), 0o600, renameio.WithTempDir(filepath.Dir(list))); err != nil {
		return err
	}
	for _, path := range groups {
		if err := procgroup.Open(path).Freeze(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (h *Host) thaw(groups []string) {
	var failures error
	for _, path := range groups {
		failures = errors.Join(failures, procgroup.Open(path).Thaw())
	}
	if failures != nil {
		h.config.Log.Error("cannot thaw programs after a pause", "error", failures)
		return
	}
	_ = os.Remove(h.frozenList()) // thawing twice does no harm
}

// thawLeftovers ends the pause in which an earlier agent died, or this one ends.
func (h *Host) thawLeftovers() {
	if list, err := os.ReadFile(h.frozenList()); err == nil {
		h.thaw(strings.Split(string(list), "\n"))
	}
}

package app

import (
	"context"
	"sync"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/program"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

func (d *driver) Watch(ctx context.Context, r sdk.Resource, changed func()) error {
	a := d.app(r)
	a.renew(r)
	for ctx.Err() == nil {
		if err := a.run.Load().watch(ctx, changed); err != nil {
			return err
		}
	}
	return nil
}

// watch follows the app until the next start or reload.
func (current *run) watch(ctx context.Context, changed func()) error {
	r := current.resource
	s, err := look(r)
	if err != nil {
		return err
	}
	// One that an earlier release started may have left its cgroup, where the agent would look.
	if group, err := s.group.WithDescendants(s.Main); err == nil {
		_ = group.Tether() // the agent tries too
	}
	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(current.over, cancel)()

	tasks.Go(func() { program.KeepLogBounded(ctx, r) })
	if len(s.pids) > 0 {
		tasks.Go(func() { delegate.RememberDaemons(ctx, r) })
	}
	if health.set(r) && s.ours() {
		tasks.Go(func() { current.probeHealth(ctx, changed) })
	}
	changed()
	var waits []func(context.Context) error
	if s.mainAlive {
		waits = append(waits, s.Main.Wait)
	}
	if r.Type == typeForking && len(s.pids) > 0 {
		waits = append(waits, s.group.WaitEmpty)
	}
	for _, wait := range waits {
		switch err := wait(ctx); {
		case err == nil:
			changed()
		case ctx.Err() == nil:
			return err
		}
	}
	<-ctx.Done()
	return nil
}

func (current *run) probeHealth(ctx context.Context, changed func()) {
	defer current.health.Store(nil)
	r := current.resource
	threshold := r.Int("health_failures")
	for failures := int64(0); ; {
		err := health.try(ctx, r)
		if ctx.Err() != nil {
			return
		}
		wasFailed := failures >= threshold
		if failures++; err == nil {
			failures = 0
		}
		if failures < threshold {
			err = nil
		}
		current.health.Store(&verdict{failure: err})
		if wasFailed != (err != nil) {
			changed()
		}
		if sleep.For(ctx, r.Duration("health_interval")) != nil {
			return
		}
	}
}

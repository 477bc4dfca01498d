package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/program"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

const (
	// answerLimit is long, as a server that is merely busy is better kept.
	answerLimit = 30 * time.Second
	// recheckPeriod is for a replica that has lost its primary, and may find that it cannot catch up.
	recheckPeriod = 2 * time.Second
)

func (d *driver) Status(ctx context.Context, r sdk.Resource) (sdk.Status, error) {
	s, err := d.open(r)
	if err != nil {
		return sdk.Status{}, err
	}
	// A server that another call is restarting has not failed. That call tells if it does.
	for {
		before := s.turns.Load()
		status, err := s.status(ctx)
		switch after := s.turns.Load(); {
		case err != nil || status.State == sdk.Up || after == before && after%2 == 0:
			return status, err
		case after%2 == 1:
			return sdk.Status{State: sdk.NotApplicable, Detail: text(&s.activity), Primary: status.Primary}, nil
		}
	}
}

func (s *server) status(ctx context.Context) (sdk.Status, error) {
	now, running := s.running()
	found, err := s.look()
	switch {
	case err != nil:
		return sdk.Status{}, err
	case running && found.kind != whole:
		return sdk.Status{State: sdk.Warn, Detail: s.describe(found), Primary: now.Primary || found.kind == spoiled}, nil
	case running:
		status := s.health(ctx, now)
		status.Primary = now.Primary
		return status, nil
	}
	_, stray := s.postmaster()
	switch {
	case found.kind == foreign && stray && found.control.State == inProduction:
		return sdk.Status{State: sdk.Up, Foreign: true, Primary: true, Detail: "a primary that holdfast did not start runs in " + s.data}, nil
	case found.kind != whole:
		return sdk.Status{State: sdk.NotApplicable, Detail: s.describe(found)}, nil
	case stray:
		return sdk.Status{State: sdk.Down, Detail: "something else has started the server; disable its unit"}, nil
	case s.Started:
		return sdk.Status{State: sdk.Down, Detail: s.ended().Error()}, nil
	}
	return sdk.Status{State: sdk.Down}, nil
}

func (s *server) health(ctx context.Context, r run) sdk.Status {
	ctx, cancel := delegate.MostOf(ctx, answerLimit)
	defer cancel()
	now, err := s.standing(ctx)
	switch {
	case answered(err):
		return sdk.Status{State: sdk.Up, Detail: err.Error()}
	case err != nil && !alive(r.Process):
		return sdk.Status{State: sdk.Down, Detail: s.ended().Error()}
	case err != nil:
		return sdk.Status{State: sdk.Warn, Detail: "the server does not answer: " + err.Error()}
	case now.Paused && s.outgrown(ctx):
		return sdk.Status{State: sdk.Warn, Detail: "the primary has raised a limit such as max_connections, which takes a restart here"}
	case r.Upstream != "" && !now.streams(r) && now.Wait == waitRetry && s.stranded(ctx, now):
		return sdk.Status{State: sdk.Warn, Detail: "the primary no longer has the log that this replica needs"}
	}
	return sdk.Status{State: sdk.Up, Detail: text(&s.complaint)}
}

// outgrown reports whether the primary has higher limits than the replica runs with.
func (s *server) outgrown(ctx context.Context) bool {
	needed, _ := s.primaryLimits(ctx) // the next check tries again
	for name, least := range needed {
		own, err := query[struct{ Value int }](ctx, s, fmt.Sprintf("select current_setting(%s)::int as value", quote(name)))
		if err == nil && own.Value < least {
			return true
		}
	}
	return false
}

func (s *server) stranded(ctx context.Context, now standing) bool {
	ctx, cancel := context.WithTimeout(ctx, recheckPeriod)
	defer cancel()
	source, err := s.reachPrimary(ctx)
	if err != nil {
		return false
	}
	defer source.hangUp(ctx)
	return source.lacks(max(now.Received, now.Replayed))
}

func (d *driver) Watch(ctx context.Context, r sdk.Resource, changed func()) error {
	s, err := d.open(r)
	if err != nil {
		return err
	}
	go program.KeepLogBounded(ctx, r)
	for changed(); ctx.Err() == nil; {
		before, running := s.running()
		if !running {
			_ = sleep.For(ctx, watchPeriod)
			if _, running = s.running(); running {
				changed()
			}
			continue
		}
		round, cancel := context.WithTimeout(ctx, recheckPeriod)
		err := before.Process.Wait(round)
		cancel()
		if err == nil || errors.Is(err, context.DeadlineExceeded) && s.troubled(ctx, before) {
			changed()
		}
	}
	return nil
}

// troubled reports whether a check is worth making now. It also undoes an ALTER SYSTEM that would let commits go unconfirmed.
func (s *server) troubled(ctx context.Context, r run) bool {
	s.configuring.Lock()
	if dropped, _ := s.dropOverrides(ctx); dropped { // the next round tries again
		_ = s.signalReload(r)
	}
	s.configuring.Unlock()
	ctx, cancel := context.WithTimeout(ctx, inquiryLimit)
	defer cancel()
	now, err := s.standing(ctx)
	return err != nil || now.Paused || now.Recovering == r.Primary || r.Upstream != "" && !now.streams(r)
}

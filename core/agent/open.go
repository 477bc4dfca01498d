package agent

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast-ha/holdfast/core/agent/setup"
	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/host/guard"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

const (
	// vetTimeout is how long a silent address holds the verdict up.
	vetTimeout  = time.Second
	vetPause    = 100 * time.Millisecond
	vetInterval = 10 * time.Minute
)

// RefuseOpenConsul returns an error if Consul answers, and is open against the agent's will.
func (c Config) RefuseOpenConsul(ctx context.Context) error {
	if open, found := errors.AsType[*setup.OpenError](c.vet(ctx, 3*vetTimeout)); found {
		return open
	}
	return nil
}

func (c Config) vet(ctx context.Context, timeout time.Duration) error {
	if c.Managed || c.AllowOpenConsul {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return c.Reach.RequireClosed(ctx)
}

// vetConsul refuses an open Consul, unless the agent takes over from one that was at
// work: without an agent, the guard would cut that one's services.
func (a *Agent) vetConsul(inherited node.Config) error {
	if len(inherited.Records) > 0 || inherited.Deadline > boottime.Now() {
		return nil
	}
	err := a.config.vet(a.ctx, vetTimeout)
	if _, open := errors.AsType[*setup.OpenError](err); open {
		return err
	} else if err != nil {
		a.unvetted.Store(&err)
	}
	return nil
}

// keepVetting gives the verdict on a Consul that was away at first, and tells of one that is found open later.
func (a *Agent) keepVetting() {
	for timeout := vetTimeout; a.ctx.Err() == nil; {
		err, pause := a.config.vet(a.ctx, timeout), vetInterval
		_, open := errors.AsType[*setup.OpenError](err)
		switch waiting := a.unvetted.Load() != nil; {
		case open && waiting:
			a.end(guard.Leaving, err)
			return
		case open:
			message := "the services run on, but once stopped this agent will not start again: " + err.Error()
			a.loop.post(func() { a.node.Note(cluster.Event{Kind: cluster.EventWarning, Message: message}) })
		case err == nil:
			a.unvetted.Store(nil)
		case waiting:
			a.unvetted.Store(&err)
			pause, timeout = vetPause, min(timeout+vetPause, 5*vetTimeout)
		default:
			pause = 10 * vetTimeout
		}
		_ = sleep.For(a.ctx, pause)
	}
}

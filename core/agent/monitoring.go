package agent

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/holdfast-ha/holdfast/core/agent/catalog"
	"github.com/holdfast-ha/holdfast/core/agent/hook"
	"github.com/holdfast-ha/holdfast/core/agent/metrics"
	"github.com/holdfast-ha/holdfast/core/api/server"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// Monitoring says how an agent shows itself to other programs.
type Monitoring struct {
	Catalog bool
	// Metrics is an address to listen on, and Hook a command. Either may be empty.
	Metrics     string
	Hook        []string
	HookTimeout time.Duration
}

// monitors show the node to the outside. Each is nil if it is turned off.
type monitors struct {
	catalog         *catalog.Publisher
	hook            *hook.Hook
	metrics         *metrics.Metrics
	metricsListener net.Listener
}

// prepareMonitors comes before the node's first event.
func (a *Agent) prepareMonitors() (err error) {
	config, m := a.config.Monitoring, &a.monitors
	if config.Metrics != "" {
		if m.metricsListener, err = new(net.ListenConfig).Listen(a.ctx, "tcp", config.Metrics); err != nil {
			return fmt.Errorf("--metrics: %w", err)
		}
		m.metrics, a.closers = metrics.New(a.config.Version), append(a.closers, func() { _ = m.metricsListener.Close() })
	}
	if len(config.Hook) > 0 {
		m.hook = hook.Start(hook.Config{Command: config.Hook, Timeout: config.HookTimeout, StateDir: a.config.StateDir, Log: a.log})
		if a.closers = append(a.closers, m.hook.Close); m.metrics != nil {
			m.metrics.CountHook(m.hook.Counts)
		}
	}
	if config.Catalog {
		m.catalog = &catalog.Publisher{Config: catalog.Config{
			Client: a.consul.API(), Prefix: a.consul.Prefix(), Look: a.catalogSight, Changed: a.Changed, Log: a.log,
		}}
	}
	return nil
}

func (a *Agent) serveMonitors(local *server.Server) {
	m := &a.monitors
	if m.metrics != nil {
		a.closers = append(a.closers, m.metrics.Serve(m.metricsListener, local.Status))
	}
	if m.catalog != nil {
		go m.catalog.Run(a.ctx)
	}
}

// tell never blocks.
func (m *monitors) tell(event cluster.Event) {
	if m.metrics != nil {
		m.metrics.Count(event)
	}
	if m.hook != nil {
		m.hook.Tell(event)
	}
}

// withdraw is for a node that has stopped its services and left.
func (a *Agent) withdraw() {
	if a.monitors.catalog != nil {
		a.lastCalls.Go(a.monitors.catalog.Withdraw)
	}
}

func (a *Agent) catalogSight(ctx context.Context) (catalog.Sight, error) {
	state, err := a.State(ctx)
	if err != nil {
		return catalog.Sight{}, err
	}
	self := state.Condition.Member
	if own, known := state.View.Live.Member(a.config.Node); !known || state.Condition.Trouble != "" || self == nil ||
		own.Epoch != self.Epoch {
		return catalog.Sight{}, nil
	}
	return catalog.Sight{View: state.View, Self: self}, nil
}

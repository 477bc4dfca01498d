package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/holdfast-ha/holdfast/core/agent/catalog"
	"github.com/holdfast-ha/holdfast/core/agent/hook"
	"github.com/holdfast-ha/holdfast/core/agent/metrics"
	"github.com/holdfast-ha/holdfast/core/agent/setup"
	"github.com/holdfast-ha/holdfast/core/api/access"
	"github.com/holdfast-ha/holdfast/core/api/doctor"
	"github.com/holdfast-ha/holdfast/core/api/server"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

const checkupTimeout = time.Minute

// Operations says who may use an agent, and how it shows itself.
type Operations struct {
	Groups  access.Groups
	Catalog bool
	// Metrics is an address to listen on, and Hook a command. Either may be empty.
	Metrics     string
	Hook        []string
	HookTimeout time.Duration
	// CanRestart, if set, says why a new agent would not start.
	CanRestart func(context.Context) error
}

// displays show the node to the outside. Each is nil if it is turned off.
type displays struct {
	catalog         *catalog.Publisher
	hook            *hook.Hook
	metrics         *metrics.Metrics
	metricsListener net.Listener
	checkups        singleflight.Group
}

// prepareDisplays comes before the node's first event.
func (a *Agent) prepareDisplays() (err error) {
	config, d := a.config.Operations, &a.displays
	if config.Metrics != "" {
		if d.metricsListener, err = new(net.ListenConfig).Listen(a.ctx, "tcp", config.Metrics); err != nil {
			return fmt.Errorf("--metrics: %w", err)
		}
		d.metrics, a.closers = metrics.New(a.config.Version), append(a.closers, func() { _ = d.metricsListener.Close() })
	}
	if len(config.Hook) > 0 {
		d.hook = hook.Start(hook.Config{Command: config.Hook, Timeout: config.HookTimeout, StateDir: a.config.StateDir, Log: a.log})
		if a.closers = append(a.closers, d.hook.Close); d.metrics != nil {
			d.metrics.CountHook(d.hook.Counts)
		}
	}
	if config.Catalog {
		d.catalog = &catalog.Publisher{Config: catalog.Config{
			Client: a.consul.API(), Prefix: a.consul.Prefix(), Look: a.catalogSight, Changed: a.Changed, Log: a.log,
		}}
	}
	return nil
}

func (a *Agent) serveDisplays(local *server.Server) {
	d := &a.displays
	if d.metrics != nil {
		a.closers = append(a.closers, d.metrics.Serve(d.metricsListener, local.Status))
	}
	if d.catalog != nil {
		go d.catalog.Run(a.ctx)
	}
}

// tell never blocks.
func (d *displays) tell(event cluster.Event) {
	if d.metrics != nil {
		d.metrics.Count(event)
	}
	if d.hook != nil {
		d.hook.Tell(event)
	}
}

// withdraw is for a node that has stopped its services and left.
func (a *Agent) withdraw() {
	if a.displays.catalog != nil {
		a.farewells.Go(a.displays.catalog.Withdraw)
	}
}

func (a *Agent) canRestart(ctx context.Context) error {
	if check := a.config.Operations.CanRestart; check != nil {
		return check(ctx)
	}
	return nil
}

func (a *Agent) catalogSight(ctx context.Context) (catalog.Sight, error) {
	state, err := a.State(ctx)
	if err != nil {
		return catalog.Sight{}, err
	}
	self := state.Condition.Member
	if own, known := state.View.Live.Member(a.config.Node); !known || state.Condition.Trouble != "" || self == nil || own.Epoch != self.Epoch {
		return catalog.Sight{}, nil
	}
	return catalog.Sight{Snapshot: state.View.Snapshot(), Live: state.View.Live, Self: self}, nil
}

// Checkup has any member look at itself.
func (a *Agent) Checkup(ctx context.Context, member *cluster.Member) (checkup doctor.Checkup) {
	ctx, cancel := context.WithTimeout(ctx, checkupTimeout)
	defer cancel()
	var text []byte
	var err error
	if member.Node == a.config.Node {
		text, err = peerHandler{a}.Examine(ctx)
	} else {
		text, err = a.peers.Examine(ctx, member)
	}
	if err == nil {
		err = json.Unmarshal(text, &checkup)
	}
	if err != nil {
		checkup.Error = err.Error()
	}
	return checkup
}

// Examine lets callers that come together share one checkup.
func (h peerHandler) Examine(ctx context.Context) ([]byte, error) {
	select {
	case result := <-h.displays.checkups.DoChan("", func() (any, error) { return h.examine() }):
		return result.Val.([]byte), result.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (a *Agent) examine() ([]byte, error) {
	ctx, cancel := context.WithTimeout(a.ctx, checkupTimeout)
	defer cancel()
	state, err := a.State(ctx)
	if err != nil {
		return nil, err
	}
	patient := doctor.Patient{Node: a.config.Node, Facts: state.View.Facts(), Drivers: a.drivers, StateDir: a.config.StateDir, Consul: a.consul}
	for _, path := range state.View.Paths() {
		if service := state.View.Service(path); service.Policy != nil && service.File != nil && mayOwn(service.Policy, a.config.Node) {
			patient.Files = append(patient.Files, service.File)
		}
	}
	checkup := patient.Examine(ctx)
	if publisher := a.displays.catalog; publisher != nil {
		if err := publisher.Failure(); err != nil {
			checkup.CatalogError = err.Error()
		}
	}
	if open, found := errors.AsType[*setup.OpenError](a.config.RefuseOpenConsul(ctx)); found {
		checkup.OpenConsul = open.Finding()
	}
	return json.Marshal(checkup)
}

func mayOwn(policy *spec.Policy, name string) bool {
	return (slices.Contains(policy.Nodes, name) || slices.Contains(policy.DRPNodes, name)) && !slices.Contains(policy.DisabledOn, name) &&
		!slices.ContainsFunc(policy.PossibleOwners, func(r spec.Restriction) bool { return !slices.Contains(r.Nodes, name) })
}

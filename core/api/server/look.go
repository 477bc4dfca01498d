package server

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// conditionInterval is how soon a follower learns of the agent's trouble, which changes no view.
const conditionInterval = time.Second

// reportsAtOnce is of how many services the node is asked at a time.
const reportsAtOnce = 128

// moment is the cluster and the agent as one published state has them.
type moment struct {
	view  *view.View
	agent report.Agent
	// selected is nil for an empty selector.
	selected []spec.Path
}

func (a *api) look(ctx context.Context, selector command.Selector) (moment, error) {
	return read(ctx, a, func(state State) (s moment, err error) {
		s = moment{view: state.View, agent: a.describe(state.Condition)}
		if !selector.Empty() {
			s.selected, err = selector.Resolve(state.View)
		}
		if err != nil && s.agent.Trouble != "" {
			err = fmt.Errorf("%w, but this node's view may be out of date: %s", err, s.agent.Trouble)
		}
		return s, err
	})
}

func (a *api) describe(condition node.Condition) report.Agent {
	agent := report.Agent{
		Node: a.Node, Run: a.run, Member: condition.Member != nil,
		Leased: condition.Leased, InSafeMode: condition.InSafeMode, Trouble: condition.Trouble,
		PartnerTrouble: condition.PartnerTrouble, ManagedConsul: a.Keeper != nil,
	}
	age := boottime.Now().Sub(condition.FreshAt)
	if condition.FreshAt == 0 {
		if a.SavedAt.IsZero() {
			return agent
		}
		age = time.Since(a.SavedAt)
	}
	agent.ViewAge = new(math.Round(max(age, 0).Seconds()*10) / 10)
	return agent
}

// capture is the cluster as the agent knows it. Only one that is out of touch has to ask its node.
func (a *api) capture(ctx context.Context, v *view.View, agent report.Agent) (report.Known, error) {
	c := report.Capture(v)
	if agent.Trouble == "" && agent.PartnerTrouble == "" {
		return c.SeenBy(agent), nil
	}
	var contact node.Contact
	if err := a.Agent.OnLoop(ctx, func(n *node.Node) { contact = n.Contact() }); err != nil {
		return report.Known{}, err
	}
	known := report.Firsthand{Isolated: contact.Isolated, Heard: contact.Heard, Reports: map[spec.Path]*cluster.Instance{}}
	for few := range slices.Chunk(v.Paths(), reportsAtOnce) {
		if err := a.Agent.OnLoop(ctx, func(n *node.Node) {
			for _, path := range few {
				known.Reports[path] = n.Present(path)
			}
		}); err != nil {
			return report.Known{}, err
		}
	}
	return c.Corrected(agent, known), nil
}

// watch calls see now and after each change, until it reports the end.
func (a *api) watch(ctx context.Context, selector command.Selector, see func(moment) (over bool, err error)) error {
	for {
		changed := a.Agent.Changed()
		s, err := a.look(ctx, selector)
		if err != nil {
			return err
		}
		if over, err := see(s); over || err != nil {
			return err
		}
		select {
		case <-changed:
		case <-time.After(conditionInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func selectorOf(s *agentv1.Selector) command.Selector {
	return command.Selector{Terms: s.GetTerms(), App: s.GetApp()}
}

func (a *api) Status(request *agentv1.StatusRequest, stream grpc.ServerStreamingServer[agentv1.StatusResponse]) error {
	var sent report.Status
	return a.watch(stream.Context(), selectorOf(request.GetSelector()), func(s moment) (bool, error) {
		document, err := compute(stream.Context(), func() ([]byte, error) {
			c, err := a.capture(stream.Context(), s.view, s.agent)
			if err != nil {
				return nil, err
			}
			status := c.Status(s.selected)
			steady := status
			if steady.Agent.Trouble == "" {
				steady.Agent.ViewAge = nil // every heartbeat changes it
			}
			if reflect.DeepEqual(steady, sent) {
				return nil, nil
			}
			sent = steady
			return json.Marshal(status)
		})
		if document == nil {
			return false, err
		}
		return !request.GetFollow(), stream.Send(&agentv1.StatusResponse{Document: document})
	})
}

func (a *api) ListNodes(ctx context.Context, _ *agentv1.ListNodesRequest) (*agentv1.ListNodesResponse, error) {
	document, err := read(ctx, a, func(state State) ([]byte, error) {
		c, err := a.capture(ctx, state.View, a.describe(state.Condition))
		if err != nil {
			return nil, err
		}
		return json.Marshal(report.Nodes{Nodes: c.Nodes()})
	})
	return &agentv1.ListNodesResponse{Document: document}, err
}

// lookAt is look for one service that must exist.
func (a *api) lookAt(ctx context.Context, name string) (moment, spec.Path, error) {
	path, err := spec.ParsePath(name)
	if err != nil {
		return moment{}, "", err
	}
	s, err := a.look(ctx, command.Selector{Terms: []string{string(path)}})
	return s, path, err
}

func (a *api) Explain(ctx context.Context, request *agentv1.ExplainRequest) (*agentv1.ExplainResponse, error) {
	s, path, err := a.lookAt(ctx, request.GetService())
	if err != nil {
		return nil, err
	}
	document, err := compute(ctx, func() ([]byte, error) {
		c, err := a.capture(ctx, s.view, s.agent)
		if err != nil {
			return nil, err
		}
		return json.Marshal(c.Explain(path))
	})
	return &agentv1.ExplainResponse{Document: document}, err
}

// Status is what the command of that name prints, for the metrics.
func (s *Server) Status(ctx context.Context) (report.Status, error) {
	return read(context.WithValue(ctx, ticketKey{}, ticket{quota: s.scrapes}), s.api, func(state State) (report.Status, error) {
		c, err := s.api.capture(ctx, state.View, s.api.describe(state.Condition))
		if err != nil {
			return report.Status{}, err
		}
		return c.Status(nil), nil
	})
}

package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/peer"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func (a *api) nodeOrOwn(name string) string { return cmp.Or(strings.ToLower(name), a.Node) }

func (a *api) AllowNode(ctx context.Context, request *agentv1.AllowNodeRequest) (*agentv1.AllowNodeResponse, error) {
	key, err := peer.CheckPublic(request.GetKey())
	if err == nil {
		_, err = a.submit(ctx, command.Allow(strings.ToLower(request.GetNode()), key, callerName(ctx)))
	}
	return &agentv1.AllowNodeResponse{}, err
}

func (a *api) LabelNode(ctx context.Context, request *agentv1.LabelNodeRequest) (*agentv1.LabelNodeResponse, error) {
	name := a.nodeOrOwn(request.GetNode())
	_, err := a.submit(ctx, command.Label(name, request.GetLabels(), callerName(ctx)))
	return &agentv1.LabelNodeResponse{Node: name}, err
}

func (a *api) ActOnNode(request *agentv1.ActOnNodeRequest, stream grpc.ServerStreamingServer[agentv1.ActOnNodeResponse]) error {
	ctx := stream.Context()
	name, by := a.nodeOrOwn(request.GetNode()), callerName(ctx)
	progress := newReporter(func(documents [][]byte) error { return stream.Send(&agentv1.ActOnNodeResponse{Documents: documents}) })
	subject := cluster.Subject{Node: name}
	operate := func(c command.Command) error {
		kills, err := a.newKillLog(ctx)
		if err != nil {
			return err
		}
		switch operation, err := a.begin(ctx, subject, c); {
		case err != nil:
			return err
		case request.GetNoWait() && operation.operation.State == cluster.Waiting:
			return progress.tell(operation.accepted())
		default:
			return a.follow(ctx, []begun{operation}, progress, kills)
		}
	}
	switch request.GetVerb() {
	case agentv1.NodeVerb_NODE_VERB_FREEZE:
		return operate(command.NodeFreeze.On(name, by))
	case agentv1.NodeVerb_NODE_VERB_THAW:
		return operate(command.NodeThaw.On(name, by))
	case agentv1.NodeVerb_NODE_VERB_DRAIN:
		drain, err := a.planDrain(ctx, name, request.GetForce())
		if err != nil {
			return err
		}
		return operate(drain)
	case agentv1.NodeVerb_NODE_VERB_UNDRAIN:
		return operate(command.NodeUndrain.On(name, by))
	case agentv1.NodeVerb_NODE_VERB_FREEZE_CLUSTER:
		subject = cluster.Subject{Cluster: true}
		return operate(command.FreezeCluster(by))
	case agentv1.NodeVerb_NODE_VERB_THAW_CLUSTER:
		subject = cluster.Subject{Cluster: true}
		return operate(command.ThawCluster(by))
	case agentv1.NodeVerb_NODE_VERB_CONFIRM_DOWN:
		if outcome, err := a.Agent.ConfirmLost(ctx, name, by); err != nil {
			return err
		} else if outcome != "" {
			return progress.tell(report.Result{Name: name, State: report.Done, Message: outcome})
		}
		return a.prove(ctx, command.NodeConfirmDown, (*node.Node).ConfirmDown, name, progress)
	case agentv1.NodeVerb_NODE_VERB_FENCE:
		return a.prove(ctx, command.NodeFence, (*node.Node).Fence, name, progress)
	}
	return fmt.Errorf("this agent does not know the command %s", request.GetVerb())
}

// planDrain waits out an election in Consul, as any command does: a forecast from an old view would prove nothing.
func (a *api) planDrain(ctx context.Context, name string, force bool) (drain command.Command, err error) {
	deadline := time.Now().Add(consulTimeout)
	err = a.watch(ctx, command.Selector{}, func(s moment) (over bool, err error) {
		switch {
		case s.agent.Trouble == "":
			drain, err = compute(ctx, func() (command.Command, error) { return command.Drain(s.view, name, callerName(ctx), force) })
		case s.agent.InSafeMode || time.Now().After(deadline):
			err = errors.New(s.agent.Trouble + "; nothing was changed")
		}
		return drain != nil, err
	})
	return drain, err
}

// prove has the node get a proof. The result names no operation if Consul cannot take one yet.
func (a *api) prove(
	ctx context.Context, verb command.NodeVerb, how func(n *node.Node, target, by string, done func(error)), target string, progress *reporter,
) error {
	id, err := await(ctx, a.Agent, func(n *node.Node, done func(uint64, error)) {
		since := uint64(n.View().Token())
		how(n, target, callerName(ctx), func(err error) {
			var id uint64
			for _, b := range keptOperations(n.View(), []cluster.Subject{{Node: target}}, 0) {
				if b.operation.Verb == string(verb) && b.operation.ID >= since {
					id = b.operation.ID
				}
			}
			done(id, err)
		})
	})
	if err != nil {
		return err
	}
	return progress.tell(report.Result{Name: target, State: report.Done, Message: verb.Proved(), Operation: id})
}

func (a *api) TestFence(ctx context.Context, request *agentv1.TestFenceRequest) (*agentv1.TestFenceResponse, error) {
	name := a.nodeOrOwn(request.GetNode())
	checks, err := await(ctx, a.Agent, func(n *node.Node, done func([]cluster.FenceCheck, error)) {
		if err := command.CheckNode(n.View(), name); err != nil {
			done(nil, err)
		} else {
			n.TestFence(name, func(checks []cluster.FenceCheck) { done(checks, nil) })
		}
	})
	if err != nil {
		return nil, err
	}
	if len(checks) == 0 {
		return nil, errors.New(name + " has no fence device; add one with `holdfast config edit cluster`")
	}
	test := report.FenceTest{Node: name}
	for _, check := range checks {
		test.Checks = append(test.Checks, report.FenceCheck{
			Device: check.Device, From: a.Node, Error: strings.TrimPrefix(check.Error, check.Device+": "),
		})
	}
	document, err := json.Marshal(test)
	return &agentv1.TestFenceResponse{Document: document}, err
}

func (a *api) RestartAgent(ctx context.Context, _ *agentv1.RestartAgentRequest) (*agentv1.RestartAgentResponse, error) {
	a.Log.Info("a restart of the agent is asked for", "by", callerName(ctx))
	return &agentv1.RestartAgentResponse{Run: a.run}, a.Agent.Restart(ctx)
}

func (a *api) Recover(ctx context.Context, request *agentv1.RecoverRequest) (*agentv1.RecoverResponse, error) {
	summary, err := a.Agent.Recover(ctx, request.GetConfirmedDown(), callerName(ctx))
	return &agentv1.RecoverResponse{Summary: summary}, err
}

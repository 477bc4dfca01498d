package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-ha/holdfast/core/api/backup"
	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	membershipv1 "github.com/holdfast-ha/holdfast/proto/holdfast/membership/v1"
)

// consulTimeout outlasts an election in the managed Consul.
const consulTimeout = 15 * time.Second

var errUnmanaged = errors.New("holdfast does not manage this cluster's Consul; use Consul's own tools, such as `consul members`")

// membershipAPI implements the calls on who belongs to the cluster, and on backups.
type membershipAPI struct {
	membershipv1.UnimplementedMembershipServiceServer
	agent *api
}

// fromCurrent computes a value from the view, unless that may be out of date.
func fromCurrent[T any](ctx context.Context, a *api, f func(*view.View) T) (T, error) {
	return read(ctx, a, func(state State) (value T, err error) {
		if trouble := state.Condition.Trouble; trouble != "" {
			return value, errors.New(trouble)
		}
		return f(state.View), nil
	})
}

func (m membershipAPI) Introduce(ctx context.Context, _ *membershipv1.IntroduceRequest) (*membershipv1.IntroduceResponse, error) {
	return read(ctx, m.agent, func(state State) (*membershipv1.IntroduceResponse, error) {
		own, allowed := state.View.Entry(kv.AllowedKey(m.agent.Node)).Record.(*cluster.Allowed)
		member, joined := state.View.Live.Member(m.agent.Node)
		if !allowed || !joined {
			return nil, errors.New("this node is not a member")
		}
		return &membershipv1.IntroduceResponse{Address: member.Address, Key: own.Key}, nil
	})
}

// lockOut carries out a command that takes these nodes' keys away.
func (m membershipAPI) lockOut(ctx context.Context, names []string, c command.Command) (change command.Change, notes []string, err error) {
	a := m.agent
	if _, err = read(ctx, a, func(state State) (command.Change, error) { return c(state.View) }); err != nil {
		return change, nil, err
	}
	if a.Keeper != nil && len(names) > 0 {
		limited, cancel := context.WithTimeout(ctx, consulTimeout)
		defer cancel()
		if err := a.Keeper.CheckLoss(limited, names); err != nil {
			return change, nil, fmt.Errorf("%w; nothing was changed", err)
		}
	}
	if change, err = a.submit(ctx, c); err != nil || len(names) == 0 {
		return change, nil, err
	}
	limited, cancel := context.WithTimeout(ctx, consulTimeout)
	defer cancel()
	if a.Keeper == nil {
		notes = append(notes, "holdfast does not manage this Consul: delete the node's token there yourself.")
	} else if err := a.Keeper.Expel(limited); err != nil {
		notes = append(notes, fmt.Sprintf("Consul has yet to lock it out (%v); `holdfast cluster consul --wait` waits for that.", err))
	}
	notes, err = read(ctx, a, func(state State) ([]string, error) {
		for _, name := range names {
			if held := command.HeldBy(state.View, name); len(held) > 0 {
				notes = append(notes, fmt.Sprintf(
					"%s may still be running %v. "+
						"That moves once the node is known to have stopped it; `holdfast status` says what it waits for.", name, held))
			}
		}
		return notes, nil
	})
	return change, notes, err
}

func (m membershipAPI) RevokeNode(ctx context.Context, request *membershipv1.RevokeNodeRequest) (*membershipv1.RevokeNodeResponse, error) {
	name := m.agent.nodeOrOwn(request.GetNode())
	_, notes, err := m.lockOut(ctx, []string{name}, command.Revoke(name, m.agent.Node, callerName(ctx)))
	return &membershipv1.RevokeNodeResponse{Notes: notes}, err
}

func (m membershipAPI) RemoveNode(ctx context.Context, request *membershipv1.RemoveNodeRequest) (*membershipv1.RemoveNodeResponse, error) {
	name := m.agent.nodeOrOwn(request.GetNode())
	_, notes, err := m.lockOut(ctx, []string{name}, command.Remove(name, m.agent.Node, callerName(ctx)))
	return &membershipv1.RemoveNodeResponse{Notes: notes}, err
}

func (m membershipAPI) ExportAllowList(
	ctx context.Context, _ *membershipv1.ExportAllowListRequest,
) (*membershipv1.ExportAllowListResponse, error) {
	list, err := fromCurrent(ctx, m.agent, (*view.View).Allowed)
	return &membershipv1.ExportAllowListResponse{Text: backup.FormatAllowList(list)}, err
}

func (m membershipAPI) LoadAllowList(
	ctx context.Context, request *membershipv1.LoadAllowListRequest,
) (*membershipv1.LoadAllowListResponse, error) {
	list, err := backup.ParseAllowList(request.GetFileName(), request.GetText())
	if err != nil {
		return nil, err
	}
	var displaced []string
	if request.GetRevoke() {
		if displaced, err = fromCurrent(ctx, m.agent, func(v *view.View) []string { return command.Displaced(v, list) }); err != nil {
			return nil, err
		}
	}
	change, notes, err := m.lockOut(ctx, displaced, command.LoadAllowList(list, displaced, m.agent.Node, callerName(ctx)))
	response := &membershipv1.LoadAllowListResponse{Notes: notes}
	for _, event := range change.Events {
		response.Changes = append(response.Changes, event.Message)
	}
	return response, err
}

func (m membershipAPI) DescribeConsul(
	ctx context.Context, _ *membershipv1.DescribeConsulRequest,
) (*membershipv1.DescribeConsulResponse, error) {
	if m.agent.Keeper == nil {
		return nil, errUnmanaged
	}
	document, err := json.Marshal(report.DescribeConsul(m.agent.Keeper.Report(ctx)))
	return &membershipv1.DescribeConsulResponse{Document: document}, err
}

func (m membershipAPI) RepairConsul(ctx context.Context, _ *membershipv1.RepairConsulRequest) (*membershipv1.RepairConsulResponse, error) {
	const timeout = 2 * time.Minute
	if m.agent.Keeper == nil {
		return nil, errUnmanaged
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	m.agent.Log.Info("a repair of Consul is asked for", "by", callerName(ctx))
	aside, err := m.agent.Keeper.Repair(ctx)
	if err != nil && aside != "" {
		err = fmt.Errorf("%w\nIts old data is kept in %s", err, aside)
	}
	return &membershipv1.RepairConsulResponse{Node: m.agent.Node, SetAside: aside}, err
}

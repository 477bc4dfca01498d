package server

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/holdfast-ha/holdfast/core/api/doctor"
	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func (a *api) Doctor(ctx context.Context, _ *agentv1.DoctorRequest) (*agentv1.DoctorResponse, error) {
	var members []*cluster.Member
	var v *view.View
	c, err := read(ctx, a, func(state State) (doctor.Case, error) {
		v = state.View
		captured, agent := report.Capture(v), a.describe(state.Condition)
		c := doctor.Case{
			Input: new(*v.Input()), Agent: agent, Nodes: captured.ListNodes(agent), Pair: captured.Pair(agent),
			Drivers: map[string][]cluster.DriverVersion{}, Checkups: map[string]doctor.Checkup{},
		}
		_, c.Settings = v.Facts().Cluster.Settings(v.Facts())
		for _, member := range v.Live.Members {
			if member.Live() && (agent.PartnerTrouble == "" || member.Node == a.Node) {
				members, c.Drivers[member.Node] = append(members, member.Member), v.NodeReport(member.Node).Drivers
			}
		}
		return c, nil
	})
	if err != nil {
		return nil, err
	}
	checkups := make([]doctor.Checkup, len(members))
	var examining sync.WaitGroup
	for i, member := range members {
		examining.Go(func() { checkups[i] = a.Agent.Checkup(ctx, member) })
	}
	c.Input.Consul = a.consulServers(ctx, v)
	examining.Wait()
	for i, member := range members {
		c.Checkups[member.Node] = checkups[i]
	}
	document, err := compute(ctx, func() ([]byte, error) { return json.Marshal(doctor.Diagnose(c)) })
	return &agentv1.DoctorResponse{Document: document}, err
}

package admission

import (
	"cmp"
	"context"
	"encoding/json"
	"reflect"
	"slices"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
	"github.com/holdfast-ha/holdfast/sdk"
)

// Simulate forecasts what a request would lead to. consul is nil if its servers are not known.
func (s Stored) Simulate(
	ctx context.Context, request *agentv1.SimulateRequest, consul *placement.Consul, drivers config.Drivers,
) (*agentv1.SimulateResponse, error) {
	input := *s.view.Input()
	input.Consul = consul
	return s.simulate(ctx, &input, request, drivers)
}

// Simulate answers as an agent would, from an input that one has saved.
func Simulate(
	ctx context.Context, saved []byte, request *agentv1.SimulateRequest, drivers config.Drivers,
) (*agentv1.SimulateResponse, error) {
	s, input, err := load(saved)
	if err != nil {
		return nil, err
	}
	return s.simulate(ctx, input, request, drivers)
}

func (s Stored) simulate(
	ctx context.Context, input *placement.Input, request *agentv1.SimulateRequest, drivers config.Drivers,
) (response *agentv1.SimulateResponse, err error) {
	change := placement.Change{Fail: request.GetFail(), Drain: request.GetDrain()}
	for _, failure := range request.GetFailProbes() {
		change.FailProbes = append(change.FailProbes, placement.ParseProbeFailure(failure))
	}
	response = &agentv1.SimulateResponse{}
	if request.GetSave() {
		if response.Snapshot, err = s.save(input); err != nil {
			return nil, err
		}
	}
	simulation := report.Simulation{Validation: report.NewValidation(nil)}
	if len(request.GetApply()) > 0 {
		p, err := s.check(ctx, request.GetApply(), drivers, &index{})
		if err != nil {
			return nil, err
		}
		if simulation.Validation = report.NewValidation(p.problems); simulation.Valid {
			change.Apply, change.Needs = s.suppose(ctx, p, drivers)
			input = withSettings(input, p)
		}
	}
	if simulation.Valid {
		if err := change.Check(input); err != nil { // a probe may come with the files
			return nil, err
		}
		simulation.Forecast = report.NewForecast(placement.Simulate(input, change))
		if s.view != nil && input.Consul == nil && len(change.Fail) > 0 {
			simulation.Notes = append(simulation.Notes, "Consul has not said where its servers are: it is assumed to keep its quorum")
		}
	}
	response.Document, err = json.Marshal(simulation)
	return response, err
}

// suppose evaluates the proposed files, and the stored ones whose policy a new cluster.conf changes.
func (s Stored) suppose(
	ctx context.Context, p *proposal, drivers config.Drivers,
) (map[spec.Path]*spec.Policy, map[spec.Path]placement.Needs) {
	policies, needs := map[spec.Path]*spec.Policy{}, map[spec.Path]placement.Needs{}
	add := func(file *config.File, policy *spec.Policy) {
		need := placement.Needs{Claims: map[string][]sdk.Claim{}}
		for _, node := range slices.Concat(policy.Nodes, policy.DRPNodes) {
			instance, _ := file.Instance(ctx, p.facts, node, drivers, false)
			if need.Claims[node] = instance.Claims(); !need.Proof.Covers(instance.Proof) {
				need.Proof = instance.Proof
			}
		}
		policies[file.Path()], needs[file.Path()] = policy, need
	}
	for _, file := range p.files {
		policy, _ := file.Policy(p.facts)
		add(file, policy)
	}
	for service := range s.Services {
		if p.changesSettings && service.File != nil && p.files[service.Path] == nil {
			if policy, problems := service.File.Policy(p.facts); !problems.Failed() && !reflect.DeepEqual(policy, service.Policy) {
				add(service.File, policy)
			}
		}
	}
	return policies, needs
}

func withSettings(input *placement.Input, p *proposal) *placement.Input {
	if !p.changesSettings {
		return input
	}
	settings, _ := p.facts.Cluster.Settings(p.facts)
	changed := *input
	changed.Domains, changed.Nodes = settings.Domains, slices.Clone(input.Nodes)
	for i := range changed.Nodes {
		node := &changed.Nodes[i]
		own := settings.Nodes[node.Name]
		node.Env, node.AllowEnvs = own.Env, own.AllowEnvs
		node.HasFenceDevice, node.HasFabricDevice = own.FenceProof() == spec.ProofDevice, own.FenceProof() == spec.ProofFabric
		node.Probes = nil
		for _, defined := range own.Probes {
			probe := cmp.Or(input.Nodes[i].Probe(defined.Name), &placement.Probe{Name: defined.Name})
			node.Probes = append(node.Probes, *probe)
		}
	}
	return &changed
}

package agent

import (
	"context"
	"encoding/json"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/agent/setup"
	"github.com/holdfast-ha/holdfast/core/api/doctor"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/peer"
)

const checkupTimeout = time.Minute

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
		checkup.Error = peer.Plain(member, err).Error()
	}
	return checkup
}

// Examine lets callers that come together share one checkup.
func (h peerHandler) Examine(ctx context.Context) ([]byte, error) {
	select {
	case result := <-h.checkups.DoChan("", func() (any, error) { return h.examine() }):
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
	host := doctor.Host{Node: a.config.Node, Facts: state.View.Facts(), Drivers: a.drivers, StateDir: a.config.StateDir, Consul: a.consul}
	host.Directories = []doctor.Directory{{Path: filepath.Dir(a.drivers.SharedRunDir()), Holds: "the run directory"}}
	if a.keeper != nil {
		host.Directories = append(host.Directories, doctor.Directory{Path: a.keeper.DataDir(), Holds: "Consul's data"})
	}
	host.Held = map[spec.Path]bool{}
	for _, path := range state.View.Paths() {
		host.Held[path] = state.View.Service(path).HeldBy(a.config.Node) != nil
		if service := state.View.Service(path); service.Policy != nil && service.File != nil && mayOwn(service.Policy, a.config.Node) {
			host.Files = append(host.Files, service.File)
		}
	}
	a.values.Sync()
	checkup := host.Examine(ctx)
	checkup.Values = a.examineValues(state.View)
	if publisher := a.monitors.catalog; publisher != nil {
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

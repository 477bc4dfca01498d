package server

import (
	"context"
	"io"
	"net/http"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

const healthPrefix = urlPrefix + "health/"

// health is for load balancers. It answers alike for a service that runs elsewhere and for one that does not exist.
func (f *front) health(w http.ResponseWriter, r *http.Request) {
	var check func(context.Context, spec.Path) bool
	switch r.URL.RawQuery {
	case "", "role=primary":
		check = f.runs
	case "role=replica":
		check = f.hasReplica
	default: // a slip must not send readers to the primary
		http.Error(w, "the query must be role=primary or role=replica", http.StatusBadRequest)
		return
	}
	if path, err := spec.ParsePath(r.PathValue("service")); err != nil || !check(r.Context(), path) {
		http.Error(w, "no", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = io.WriteString(w, "yes\n") // the caller may have gone
}

// runs asks the node itself, whose report in the view is old while Consul is away. Only the service's owner is asked.
func (f *front) runs(ctx context.Context, path spec.Path) (runs bool) {
	a := f.api
	state, err := a.Agent.State(ctx)
	if err != nil || !state.Condition.Leased {
		return false
	}
	service := state.View.Service(path)
	own := func(slot *cluster.Slot) bool { return slot.Held() && slot.Owner == a.Node }
	if service == nil || !slices.ContainsFunc(service.Slots, own) || f.checking.Acquire(ctx, 1) != nil {
		return false
	}
	defer f.checking.Release(1)
	err = a.Agent.OnLoop(ctx, func(n *node.Node) { runs = n.Condition().Leased && serving(n.Present(path)) })
	return err == nil && runs
}

// hasReplica needs a current view: a replica that is cut off may have been left behind without knowing it.
func (f *front) hasReplica(ctx context.Context, path spec.Path) bool {
	state, err := f.api.Agent.State(ctx)
	return err == nil && state.Condition.Leased && state.Condition.Trouble == "" && state.View.Service(path) != nil &&
		state.View.InputOf(path).HealthyReplica(path, f.api.Node)
}

// serving reports whether an instance has started, and lacks no resource that it requires.
func serving(report *cluster.Instance) bool {
	if report == nil || report.Phase != cluster.Running {
		return false
	}
	for _, r := range report.Resources {
		if !r.Optional && (r.Status == spec.Down || r.Status == spec.StandbyDown) {
			return false
		}
	}
	return true
}

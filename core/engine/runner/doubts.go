package runner

import (
	"cmp"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// The rule that this file keeps: a resource whose check cannot tell holds the service up everywhere, until a stop
// here has succeeded. From then on the failing check is this node's condition. A stop may touch what the nodes
// share, so it is made only when a start waits for it, which is when the service runs nowhere.

// doubt is what is known of a resource that holdfast has not started here.
type doubt int

const (
	noDoubt doubt = iota
	// inDoubt follows a check that could not tell.
	inDoubt
	// settled follows a stop that has succeeded since, and unsettled one that has failed.
	settled
	unsettled
	// foundRunning follows a check that saw it run. It is somebody else's, and is never stopped.
	foundRunning
)

// weighDoubt takes the check of a resource that holdfast has not started, and returns what to make of it.
func (u *unit) weighDoubt(found sdk.Status, unsure bool) sdk.Status {
	switch {
	case !unsure && (found.State == sdk.Up || found.State == sdk.Warn):
		u.doubt = foundRunning
	case !unsure:
		u.doubt = noDoubt
	case u.doubt == noDoubt && found.Condition != "" && u.status == spec.Down:
		// As with a missing driver, the node cannot look for now. It was down, and holdfast has not started it since.
		u.doubt = settled
	case u.doubt == noDoubt:
		u.doubt = inDoubt
	}
	if unsure && u.doubt == settled {
		return sdk.Status{State: sdk.Down, Detail: found.Detail, Condition: cmp.Or(found.Condition, found.Detail, "its check fails")}
	}
	return found
}

// doubtful reports whether something is in the way, and a stop might settle all that is.
func (r *Runner) doubtful() bool {
	return r.phase == cluster.Idle && slices.ContainsFunc(r.units, r.obstructs) &&
		!slices.ContainsFunc(r.units, func(u *unit) bool { return r.obstructs(u) && u.doubt != inDoubt })
}

// settleDoubts stops the last resource that is in doubt. Its triggers are not run, as no start here has anything to undo.
func (r *Runner) settleDoubts() {
	if !r.want.Settle || !r.doubtful() || !r.Probed() || r.Acting() {
		return
	}
	for _, u := range slices.Backward(r.units) {
		if !r.obstructs(u) {
			continue
		}
		bare := *u.Resource
		bare.Hooks = nil
		r.env.Event(cluster.Event{
			Kind: cluster.EventWarning, Resource: u.ID, Message: "stopping it, to be sure that it does not run: " + u.fault(),
		})
		call := port.Call{Kind: port.CallStop, Resource: &bare, Settling: true, Timeout: r.spec.Timeouts.Stop}
		r.act(u, call, func(now boottime.Time, result port.Result, _ bool) {
			if u.doubt, u.unchecked, u.checkAt = settled, true, now; result.Err != nil {
				u.doubt = unsettled
				r.env.Event(cluster.Event{Kind: cluster.EventFailure, Resource: u.ID, Message: cluster.Shorten("stop failed: " + result.Err.Error())})
			}
		})
		return
	}
}

package runner

import (
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// Hasten brings the next check of what runs here forward. Unlike [Runner.Probe], it
// abandons none that is under way, and nothing waits for it.
func (r *Runner) Hasten() {
	for _, u := range r.units {
		switch {
		case !u.own:
		case u.checkable():
			u.checkAt = 0
		case u.action == nil: // its answer does not count, but its driver has records to write too
			call := port.Call{Kind: port.CallStatus, Resource: u.Resource, Started: true, Timeout: r.spec.Timeouts.Status}
			r.env.Call(call, func(boottime.Time, port.Result) {})
		}
	}
}

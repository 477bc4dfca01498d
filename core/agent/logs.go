package agent

import "github.com/holdfast-ha/holdfast/core/api/server"

// dropOrphanedLogs removes the logs of the services that were deleted while this agent was away.
func (a *Agent) dropOrphanedLogs() {
	logged := a.drivers.LoggedServices()
	for len(logged) > 0 {
		changed := a.Changed()
		state, err := a.State(a.ctx)
		if err != nil {
			return
		}
		if knowsAllServices(state) {
			for _, service := range logged {
				if state.View.Service(service) == nil {
					a.drivers.DropLogs(service)
				}
			}
			return
		}
		select {
		case <-changed:
		case <-a.ctx.Done():
		}
	}
}

func knowsAllServices(state server.State) bool {
	return state.Condition.Leased && state.Condition.Trouble == "" && state.Condition.FreshAt != 0 && state.View.Index() != 0
}

package agent

import (
	"github.com/holdfast-ha/holdfast/core/host/caps"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func (a *Agent) newCapKeeper(run runDir) *caps.Keeper {
	return &caps.Keeper{
		ServiceGroup: a.drivers.ServiceGroup, V1Roots: run.V1Roots, SharedRunDir: a.drivers.SharedRunDir(),
		Warn: func(service spec.Path, message string) {
			a.loop.post(func() {
				a.node.Note(cluster.Event{Kind: cluster.EventWarning, Service: string(service), Message: message})
			})
		},
	}
}

func (a *Agent) enforceCaps(service spec.Path, resourceID string) {
	a.caps.Enforce(service, resourceID)
}

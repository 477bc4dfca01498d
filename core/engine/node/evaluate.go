package node

import (
	"reflect"
	"time"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// unfitRetry is how soon a node notices that what a service lacked has come.
const unfitRetry = 5 * time.Second

// evaluation is the service's file as the drivers see it on this node.
type evaluation struct {
	evaluated  version
	evaluating bool
	evaluateAt boottime.Time
	configured *spec.Instance
	// unfit is why the evaluated version cannot run here. What runs is left as it is.
	unfit string
}

// version is everything that an evaluation depends on.
type version struct {
	file           *config.File
	facts, drivers uint64
}

func (n *Node) versionOf(service *view.Service) version {
	return version{file: service.File, facts: n.view.FactsVersion(), drivers: n.services.driversVersion}
}

// upToDate reports whether the present file has been evaluated.
func (in *instance) upToDate(service *view.Service) bool {
	return in.evaluated == in.node.versionOf(service)
}

func (in *instance) evaluate(service *view.Service) {
	n := in.node
	wanted := n.versionOf(service)
	if in.evaluating || !n.concerns(in.path) || in.evaluated == wanted && (in.unfit == "" || !in.due(in.evaluateAt)) {
		return
	}
	if service.Policy == nil {
		in.evaluated, in.unfit, in.evaluateAt = wanted, cluster.Shorten(service.Unreadable), never
		return
	}
	in.evaluating = true
	n.ports.Host.Evaluate(service.File, n.view.Facts(), then(n, func(evaluated *spec.Instance, err error) {
		in.evaluating, in.evaluated, in.unfit, in.evaluateAt = false, wanted, "", n.now.Add(unfitRetry)
		in.touch()
		switch {
		case err != nil:
			in.unfit = cluster.Shorten(err.Error() + n.unusableDrivers())
		case !reflect.DeepEqual(evaluated, in.configured):
			in.configured = evaluated
			in.runner.Configure(evaluated)
		}
	}))
}

// unusableDrivers ends a reason for being unfit: the types of such a driver look uninstalled.
func (n *Node) unusableDrivers() (text string) {
	for _, driver := range n.reporting.drivers {
		if driver.Error != "" {
			text += "; the " + driver.Name + " driver cannot be used: " + driver.Error
		}
	}
	return text
}

// SetDrivers tells the node which drivers it has, at first and after each change.
func (n *Node) SetDrivers(drivers []cluster.DriverVersion) {
	n.handle(func() {
		n.reporting.drivers, n.writer.stale = drivers, true
		n.services.driversVersion++
		n.services.reviewAll = true
	})
}

package instance

import (
	"reflect"
	"time"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/engine/loop"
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

func (s *Services) versionOf(service *view.Service) version {
	return version{file: service.File, facts: s.view().FactsVersion(), drivers: s.driversVersion}
}

// upToDate reports whether the present file has been evaluated.
func (in *instance) upToDate(service *view.Service) bool {
	return in.evaluated == in.set.versionOf(service)
}

func (in *instance) evaluate(service *view.Service) {
	s := in.set
	wanted := s.versionOf(service)
	if in.evaluating || !s.concerns(in.path) || in.evaluated == wanted && (in.unfit == "" || !in.due(in.evaluateAt)) {
		return
	}
	if service.Policy == nil {
		in.evaluated, in.unfit, in.evaluateAt = wanted, cluster.Shorten(service.Unreadable), loop.Never
		return
	}
	in.evaluating = true
	s.Ports.Host.Evaluate(service.File, s.view().Facts(), loop.Then(s.Loop, func(evaluated *spec.Instance, err error) {
		in.evaluating, in.evaluated, in.unfit, in.evaluateAt = false, wanted, "", s.Now().Add(unfitRetry)
		in.touch()
		switch {
		case err != nil:
			in.unfit = cluster.Shorten(err.Error())
		case !reflect.DeepEqual(evaluated, in.configured):
			in.configured = evaluated
			in.runner.Configure(evaluated)
		}
	}))
}

// Drivers are those that the node has.
func (s *Services) Drivers() []cluster.DriverVersion { return s.drivers }

// SetDrivers tells the node which drivers it has, at first and after each change.
func (s *Services) SetDrivers(drivers []cluster.DriverVersion) {
	s.Handle(func() {
		s.drivers = drivers
		s.writer.Review()
		s.driversVersion++
		s.reviewAll = true
	})
}

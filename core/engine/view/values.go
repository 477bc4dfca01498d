package view

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

// Values are the secrets and config values, sorted by key.
func (v *View) Values() []*cluster.Value { return v.values }

// Value returns nil for one that is not set.
func (v *View) Value(name valuefile.Name) *cluster.Value {
	value, _ := v.Entry(kv.ValueKey(name)).Record.(*cluster.Value)
	return value
}

func (v *View) listValues() {
	v.values = nil
	v.entries.Ascend(kv.Values, func(key kv.Key, entry kv.Entry) bool {
		if value, ok := entry.Record.(*cluster.Value); ok && key == kv.ValueKey(value.Name) {
			v.values = append(v.values, value)
		}
		return key.Under(kv.Values)
	})
}

// ValueUser is a file that names a value.
type ValueUser struct {
	// Service is empty for cluster.conf.
	Service spec.Path
	// Holds is set if something runs that was given the value when it started.
	Holds bool
}

// ValueUsers evaluates every file, so it is not for the node's own goroutine.
func (v *View) ValueUsers() map[valuefile.Name][]ValueUser {
	users := map[valuefile.Name][]ValueUser{}
	for _, name := range v.facts.Cluster.Values(v.facts) {
		users[name] = []ValueUser{{}}
	}
	for service := range v.Services {
		if service.File == nil || service.Policy == nil {
			continue
		}
		holds := map[valuefile.Name]bool{}
		for _, use := range service.File.Values(v.facts, slices.Concat(service.Policy.Nodes, service.Policy.DRPNodes)) {
			holds[use.Name] = holds[use.Name] || use.Kept && service.runs(use.Resource)
		}
		for name, held := range holds {
			users[name] = append(users[name], ValueUser{service.Path, held})
		}
	}
	return users
}

// runs reports whether a resource, other than a job, may be running on any node.
func (s *Service) runs(id string) bool {
	for _, instance := range s.Instances {
		if slices.ContainsFunc(instance.Resources, func(r cluster.ResourceStatus) bool {
			return r.ID == id && !r.Job && (instance.Phase != cluster.Idle || r.Status == spec.StandbyUp)
		}) {
			return true
		}
	}
	return false
}

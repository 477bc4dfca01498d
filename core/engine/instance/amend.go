package instance

import (
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/engine/writer"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// maxCauses keeps the intent of a service with many nodes small. One node is enough to notice a change.
const maxCauses = 32

// causesIn lists the failures for which a node has given a service up.
func causesIn(path spec.Path, node string, failures []cluster.Failure) (causes []cluster.Cause) {
	for _, f := range failures {
		if f.Final && f.Lasts != 0 && f.Definition != "" {
			causes = append(causes, cluster.Cause{Service: path, Node: node, Resource: f.Resource, Definition: f.Definition})
		}
	}
	return causes
}

// causesOf lists those of all nodes, for a service and its subgroups.
func causesOf(v *view.View, service *view.Service) (causes []cluster.Cause) {
	for _, path := range append([]spec.Path{service.Path}, service.Policy.Subgroups...) {
		if member := v.Service(path); member != nil {
			for _, node := range slices.Sorted(maps.Keys(member.Instances)) {
				causes = append(causes, causesIn(path, node, member.Instances[node].Failures)...)
			}
		}
	}
	return causes[:min(len(causes), maxCauses)]
}

// newTry lets a failed service start again once what failed here has been changed, and the report says so.
func (in *instance) newTry(service *view.Service) *writer.Proposal {
	s := in.set
	for _, failed := range []*view.Service{service, in.head()} {
		if failed == nil || failed.Intent.Failed == "" || in.runner.Spec() == nil || !in.checked(service) || in.reportOps() != nil {
			continue
		}
		for _, cause := range failed.Intent.Causes {
			if cause.Service == in.path && cause.Node == s.Config.Name && cause.Definition != in.runner.Definition(cause.Resource) {
				intent := failed.Intent
				intent.Failed, intent.Causes = "", nil
				return s.rewrite(failed.Path, &intent, cluster.EventPlace, "it gets a new try, as the settings of "+cause.Resource+" have changed")
			}
		}
	}
	return nil
}

func (s *Services) rewrite(path spec.Path, intent *cluster.Intent, kind cluster.EventKind, message string) *writer.Proposal {
	return &writer.Proposal{
		Subject: "intent " + string(path), Ops: []kv.Op{s.view().Entry(kv.IntentKey(path)).Replace(intent)},
		Events: []cluster.Event{{Kind: kind, Service: string(path), Message: message}},
	}
}

package config

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// checkPromotable refuses a resource that could not run as a replica on each node. The resources are in start order.
func (b *builder) checkPromotable(e *evaluator, in *spec.Instance) {
	count := 0
	for i := range in.Resources {
		r := &in.Resources[i]
		if !r.Promotable() {
			continue
		}
		at := e.byName[r.ID].place
		switch count++; {
		case b.flex:
			e.found.errorf(at, "a promotable resource has one primary, so its service cannot have topology = flex")
		case b.facts.HasOldMembers:
			e.found.errorf(at, "a promotable resource needs holdfast to be upgraded on every node; `holdfast status` says where it is not")
		case r.Container != "" || r.Stage == sdk.StageJob:
			e.found.errorf(at, "a promotable resource runs on each node by itself: it can be neither a job nor in a container")
		case count == spec.MaxPromotable+1:
			e.found.errorf(at, "a service may have at most %d promotable resources; move some to another service", spec.MaxPromotable)
		case r.Replication == sdk.Strict && len(b.peers()) < 2 && !b.offline:
			e.found.errorf(at, "its commits would wait for a replica, and the service has no second node; add one to nodes")
		}
		for _, base := range in.Resources[:i] {
			if base.Stage == sdk.StageFS && !base.Standby && !base.Disabled && base.OrderKey != "" && r.Mentions(base.OrderKey) {
				e.found.errorf(at, "each node keeps its own copy, but [%s] is mounted only on the owner; set standby = true there", base.ID)
			}
		}
		for _, sync := range in.Resources {
			for _, data := range r.DataPaths {
				holds := func(dir string) bool { return strings.HasPrefix(data+"/", strings.TrimSuffix(dir, "/")+"/") }
				if slices.ContainsFunc(sync.Overwrites, holds) {
					e.found.errorf(e.byName[sync.ID].place,
						"it would replace %s, which [%s] replicates by itself; sync only what lies beside that", data, r.ID)
				}
			}
		}
	}
}

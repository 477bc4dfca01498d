package instance

import (
	"cmp"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/runner"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// wantOfConditions says how the rest of the cluster bears on what the node lacks, or cannot check.
func (in *instance) wantOfConditions(want *runner.Want, service *view.Service) {
	s, policy := in.set, service.Policy
	if policy == nil {
		return
	}
	want.ProvisionAsked = service.Intent.Request != nil && service.Intent.Request.Provision
	_, led := s.plan.LeaderOf(in.path)
	want.Related = led || len(policy.Parents)+len(policy.Subgroups)+len(policy.HardAffinity)+len(policy.ReplicaOf) > 0
	want.Elsewhere = slices.ContainsFunc(service.Slots, func(slot *cluster.Slot) bool {
		return slot.Held() && slot.Owner != s.Config.Name && s.follower.IsLive(slot.Owner)
	})
	// Nobody else can run it while a slot of this node's earlier epoch waits for the node's own proof.
	owesProof := policy.Topology != spec.Flex && slices.ContainsFunc(service.Slots, func(slot *cluster.Slot) bool {
		eviction := s.view().Eviction(slot.Owner, slot.Epoch)
		return slot.Held() && slot.Owner == s.Config.Name && eviction != nil && !eviction.Proof.Covers(slot.Proof)
	})
	decision := s.plan.Of(in.path)
	want.Settle = (owesProof || decision != nil && decision.Settle) &&
		!s.state.frozen && !service.Intent.Frozen && !s.state.inSafeMode && !s.state.paused && s.member.Leased()
}

// condition is for the report.
func (in *instance) condition() string {
	switch {
	case in.idle() && in.slot() != nil && in.release == "":
		return "" // its start will tell
	case in.idle() || in.runner.OwesStart():
		return cmp.Or(in.runner.Condition(), in.unrecordable)
	}
	return in.runner.Condition()
}

// probeOps go with the report in which an owner first asks for a move. The other nodes may have
// the same condition and not know it yet, so the move waits until they have looked.
func (in *instance) probeOps(published *cluster.Instance) []kv.Op {
	service := in.service()
	if service == nil || in.release != "" || in.report.Phase != cluster.Running || in.report.Condition == "" ||
		published != nil && published.Phase == cluster.Running && published.Condition != "" {
		return nil
	}
	intent := service.Intent
	intent.Probe++
	return []kv.Op{in.set.view().Entry(kv.IntentKey(in.path)).Replace(&intent)}
}

// releaseCause keeps a start owed that only the node's condition has prevented. One that a command asked for ends with that.
func (in *instance) releaseCause(service *view.Service) cluster.ReleaseCause {
	if verdict, _ := in.runner.GaveUp(); in.release == cluster.ReleaseFailed && (verdict.Blameless || in.unrecordable != "") &&
		in.request(service) == nil {
		return cluster.ReleaseMoved
	}
	return in.release
}

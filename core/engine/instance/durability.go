package instance

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/membership"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// durability is the wait for a slot, as far as a start or a primary's commits rest on it.
type durability struct {
	token     cluster.Token
	primaries cluster.Primaries
	wait      *membership.Durability
	// proof is the one that is awaited, and earlier the last that was durable.
	proof, earlier spec.Proof
}

func (in *instance) reconcileDurability(slot *cluster.Slot) {
	d := &in.durability
	if slot == nil || d.token == slot.Token && d.proof == slot.Proof && slices.EqualFunc(d.primaries, slot.Primaries, sameConfirmation) {
		return
	}
	earlier := slot.Proof // a first start waits for the whole slot, and what is adopted runs already
	if d.token == slot.Token {
		earlier = in.durableProof()
	}
	*d = durability{
		token: slot.Token, primaries: slot.Primaries, proof: slot.Proof, earlier: earlier,
		wait: in.set.member.AwaitDurability(len(slot.Primaries) > 0, in.touch),
	}
}

func sameConfirmation(a, b cluster.Primary) bool {
	return a.Token == b.Token && a.Replication == b.Replication && slices.Equal(a.Confirming, b.Confirming)
}

func (in *instance) durable() bool { return in.durability.wait != nil && in.durability.wait.Reached() }

// durableProof is what a takeover needs, even after a restore. A resource that needs more must wait.
func (in *instance) durableProof() spec.Proof {
	if in.durable() {
		return in.durability.proof
	}
	return in.durability.earlier
}

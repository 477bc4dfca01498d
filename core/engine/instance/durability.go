package instance

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/membership"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// durability is the wait for a slot, as far as a start or a primary's commits rest on it.
type durability struct {
	token     cluster.Token
	primaries cluster.Primaries
	wait      *membership.Durability
}

func (in *instance) reconcileDurability(slot *cluster.Slot) {
	d := &in.durability
	if slot == nil || d.token == slot.Token && slices.EqualFunc(d.primaries, slot.Primaries, sameConfirmation) {
		return
	}
	*d = durability{token: slot.Token, primaries: slot.Primaries, wait: in.set.member.AwaitDurability(len(slot.Primaries) > 0, in.touch)}
}

func sameConfirmation(a, b cluster.Primary) bool {
	return a.Token == b.Token && a.Replication == b.Replication && slices.Equal(a.Confirming, b.Confirming)
}

func (in *instance) durable() bool { return in.durability.wait != nil && in.durability.wait.Reached() }

package fencing

import (
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/engine/writer"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// proposeWatchdogProofs records the watchdogs that must have fired, unless their
// nodes stopped everything. A node that has rejoined may be feeding its own again.
func (f *Fencer) proposeWatchdogProofs(b *writer.Batch) {
	for _, eviction := range f.view().Evictions() {
		member, known := f.view().Live.Member(eviction.Node)
		timeout, key := time.Duration(eviction.Watchdog), kv.EvictionKey(eviction.Node, eviction.Epoch)
		if timeout == 0 || eviction.Proof == "" || eviction.Proof.Covers(spec.ProofWatchdog) ||
			!known || member.Epoch != eviction.Epoch || member.Live() ||
			f.writer.Later(f.seen[key].Add(timeout+lease.Margin(timeout))) || !b.MyTurn(string(key)) {
			continue
		}
		proved := *eviction
		proved.Proof = spec.ProofWatchdog
		b.Propose(&writer.Proposal{
			Subject: string(key), Ops: []kv.Op{member.Entry.Unchanged(), f.view().Entry(key).Replace(&proved)},
			Events: []cluster.Event{{Kind: cluster.EventFence, Message: fmt.Sprintf("the watchdog of %s has had its %s", eviction.Node, timeout)}},
		})
	}
}

// ProposeCleanup removes the records of evictions that nothing needs any more.
func (f *Fencer) ProposeCleanup(b *writer.Batch) {
	for _, eviction := range f.view().Evictions() {
		key := kv.EvictionKey(eviction.Node, eviction.Epoch)
		if f.outlived(eviction) && b.MyTurn(string(key)) {
			b.Propose(&writer.Proposal{Subject: string(key), Ops: f.view().Entry(key).Remove()})
		}
	}
}

// outlived reports whether an eviction record is of no more use: its node has moved on,
// and no slot is held in its epoch.
func (f *Fencer) outlived(eviction *cluster.Eviction) bool {
	if member, known := f.view().Live.Member(eviction.Node); !known || member.Epoch <= eviction.Epoch {
		return false
	}
	for service := range f.view().Services {
		if slices.ContainsFunc(service.Slots, func(slot *cluster.Slot) bool {
			return slot.Held() && slot.Owner == eviction.Node && slot.Epoch == eviction.Epoch
		}) {
			return false
		}
	}
	return true
}

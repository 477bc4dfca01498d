package sim

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

type copyVersion struct {
	service spec.Path
	version sdk.Version
}

// owed is the data that a service's next owner must have, unless an operator gives it up.
type owed struct {
	// confirmed is that of the last sync which an owner has reported.
	confirmed *data
	// handedOver is all that the last owner had, if it gave the service up itself.
	handedOver *data
	// required is what the owner with this token must find.
	required []*data
	token    cluster.Token
}

func (w *world) owedOf(service spec.Path) *owed {
	if w.checker.owed[service] == nil {
		w.checker.owed[service] = new(owed)
	}
	return w.checker.owed[service]
}

// noteData follows the records that tell users which data is safe. It is given the slot before the write.
func (w *world) noteData(entry kv.Entry) {
	path, ofService := entry.Key.Service()
	if !ofService || !w.setup.service(path).synced || w.setup.service(path).flex {
		return
	}
	o, last := w.owedOf(path), w.checker.slots[kv.SlotKey(path, 0)]
	switch record := entry.Record.(type) {
	case *cluster.Instance:
		c := record.Copies.Of(syncID)
		if c != nil && last != nil && last.Owner == entry.Key.Leaf() && last.Epoch == record.Epoch && c.Version.Token == uint64(last.Token) {
			o.confirmed = w.checker.versions[copyVersion{path, c.Version}]
		}
	case *cluster.Slot:
		// A node that fails the service and cannot read its copy is taken to have lost its disk.
		unreadable := record.Released == cluster.ReleaseFailed && w.setup.driverTrouble > 0
		if record.Held() && record.Token > o.token {
			w.require(path, record, last)
		} else if !record.Held() && record.Released != cluster.ReleaseLost && !unreadable && last != nil && last.Held() {
			if c := w.machine(record.Owner).copyOf(path); c.ahead.Token == uint64(record.Token) || c.version.Token == uint64(record.Token) {
				o.handedOver = c.data
			}
		}
	}
}

func (w *world) require(path spec.Path, slot, last *cluster.Slot) {
	o := w.owedOf(path)
	intent, _ := w.consul.Get(kv.IntentKey(path)).Record.(*cluster.Intent)
	request := intent.Request
	deleted := !slot.Handover && o.token != 0
	excused := deleted || request != nil && (request.AcceptDataLoss && request.To == slot.Owner || request.Provision && w.setup.copiesWiped) ||
		!slot.Handover && w.setup.copiesWiped
	if excused {
		*o = owed{token: slot.Token}
		return
	}
	o.required, o.token, o.handedOver = []*data{o.confirmed, o.handedOver}, slot.Token, nil
	// What a node has received from the last owner counts even if that owner never learned of it.
	for _, m := range w.machines {
		member, joined := w.consul.Get(kv.MemberKey(m.name)).Record.(*cluster.Member)
		c := m.copyOf(path)
		if joined && member.Live() && member.Epoch == c.receivedIn &&
			last != nil && c.version.Token == uint64(last.Token) && w.setup.driverTrouble == 0 {
			o.required = append(o.required, c.data)
		}
	}
}

// checkPromotion is the promise on data: no service starts on a stale or missing copy.
func (w *world) checkPromotion(m *machine, path spec.Path, token cluster.Token) {
	o, has := w.owedOf(path), m.copyOf(path).data
	if token == o.token && slices.ContainsFunc(o.required, func(d *data) bool { return !has.includes(d) }) {
		w.fail(FitCopy, "stale data: %s starts %s on a copy that lacks what the cluster had", m.name, path)
	}
}

// checkWriter keeps a copy from being newer than it says.
func (w *world) checkWriter(m *machine, path spec.Path, grant sdk.Grant) {
	if m.copyOf(path).ahead.Token != grant.FencingToken {
		w.fail(FitCopy, "stale data: %s writes to a copy of %s that is not promoted", m.name, path)
	}
}

func (w *world) checkReceive(m *machine, path spec.Path) {
	if !w.setup.service(path).flex &&
		slices.ContainsFunc(m.running, func(r *resource) bool { return r.service == path && r.spec.ID == "app#1" }) {
		w.fail(FitCopy, "stale data: a sync overwrites %s on %s, which runs it", path, m.name)
	}
}

package rebuild

import (
	"cmp"
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

// diverged lists the nodes whose copies have transactions that the newest lacks. There
// are some only if an agent wrote to the restored Consul before anyone had noticed. A heartbeat counts if services run on it.
func (t Views) diverged() []string {
	_, newest := t.newest()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(t)), func(name string) bool {
		seen, _ := newest.Live.Member(name)
		outlived := t.outlived(seen.Member)
		return !t[name].Live.Identity.SameGeneration(newest.Live.Identity) || !slices.ContainsFunc(t[name].Entries(), func(entry kv.Entry) bool {
			switch record := entry.Record.(type) {
			case *cluster.ChangeLog:
				return !kv.Includes(newest.Entry(entry.Key), record.Sequence, entry.Index)
			case *cluster.Instance:
				path, _ := entry.Key.Service()
				runs := record.Phase == cluster.Starting || record.Phase == cluster.Running
				return outlived && runs && entry.Key == kv.InstanceKey(path, name)
			}
			return false
		})
	})
}

// outlived reports whether a node has had a heartbeat confirmed after its eviction, as only a restored Consul allows.
func (t Views) outlived(evicted *cluster.Member) bool {
	if evicted == nil || evicted.State != cluster.Evicted || !t.isMember(evicted.Node, evicted.Epoch) {
		return false
	}
	own, _ := t[evicted.Node].Live.Member(evicted.Node)
	return own.Heartbeat > evicted.Heartbeat
}

// merged is the newest copy with the changes of those that have diverged from it.
func (t Views) merged() *view.View {
	source, newest := t.newest()
	diverged := t.diverged()
	if len(diverged) == 0 {
		return newest
	}
	entries, slots := map[kv.Key]kv.Entry{}, map[kv.Key][]*cluster.Slot{}
	for _, name := range append([]string{source}, diverged...) {
		for _, entry := range t[name].Entries() {
			switch record := entry.Record.(type) {
			case *cluster.ClaimHolder:
				continue
			case *cluster.Eviction:
				if t.isMember(record.Node, record.Epoch) {
					continue
				}
			case *cluster.Slot:
				slots[entry.Key] = append(slots[entry.Key], record)
			case *cluster.Operations:
				entry.Record = abandoned(record)
			}
			if known, found := entries[entry.Key]; !found || entry.Index > known.Index {
				entries[entry.Key] = entry
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(slots)) {
		path, _ := key.Service()
		entry, slot := entries[key], t.settle(key, slots[key])
		entry.Record = slot
		entries[key] = entry
		for _, claim := range slot.Claims {
			holder := &cluster.ClaimHolder{Service: path, Slot: slot.Number}
			entries[kv.ClaimKey(claim)] = kv.Entry{Key: kv.ClaimKey(claim), Index: entry.Index, Record: holder}
		}
	}
	return view.Restore("", slices.Collect(maps.Values(entries)))
}

// abandoned ends the operations that are under way, as what they asked for may give way to the other side's wishes.
func abandoned(record *cluster.Operations) *cluster.Operations {
	ended := &cluster.Operations{Subject: record.Subject, Latest: slices.Clone(record.Latest)}
	for i := range ended.Latest {
		if operation := &ended.Latest[i]; operation.State == cluster.Waiting {
			const lost = "Consul was restored while it was under way, and its outcome is not known; run `holdfast status`"
			operation.End(cluster.Progress{State: cluster.Failed, Message: lost})
		}
	}
	return ended
}

// isMember reports whether a node has testified that it is a member in an epoch.
func (t Views) isMember(name string, epoch cluster.Epoch) bool {
	if t[name] == nil {
		return false
	}
	own, known := t[name].Live.Member(name)
	return known && own.Live() && own.Epoch == epoch
}

// settle chooses among versions of a slot. It stays with a node that runs the service. If two
// do, neither keeps it: both stop, and nothing starts until all have reported it down.
func (t Views) settle(key kv.Key, versions []*cluster.Slot) *cluster.Slot {
	path, _ := key.Service()
	var running []*cluster.Slot
	for _, name := range slices.Sorted(maps.Keys(t)) {
		slot, known := t[name].Entry(key).Record.(*cluster.Slot)
		report, reported := t[name].Entry(kv.InstanceKey(path, name)).Record.(*cluster.Instance)
		if known && slot.Held() && slot.Owner == name && t.isMember(name, slot.Epoch) && reported && report.Phase != cluster.Idle {
			running = append(running, slot)
		}
	}
	// Those who took the owner for lost have released the slot as they knew it, without what it has recorded since.
	authority := func(slot *cluster.Slot) int {
		switch {
		case !slot.Held() && slot.Released != cluster.ReleaseLost:
			return 2
		case t[slot.Owner] != nil && t[slot.Owner].Entry(key).Record == slot:
			return 1
		}
		return 0
	}
	latest := func(slots []*cluster.Slot) *cluster.Slot {
		return slices.MaxFunc(slots, func(a, b *cluster.Slot) int {
			return cmp.Or(cmp.Compare(a.Token, b.Token), cmp.Compare(authority(a), authority(b)), cmp.Compare(len(a.Released), len(b.Released)),
				cmp.Compare(len(a.Claims), len(b.Claims)))
		})
	}
	// Only a proof frees what is held by a node that has not given its view.
	unproved := slices.DeleteFunc(slices.Clone(versions), func(slot *cluster.Slot) bool { return !slot.Held() || t[slot.Owner] != nil })
	switch {
	case len(running) == 0 && len(unproved) > 0:
		return latest(unproved)
	case len(running) == 0 && latest(versions).Held() && t.isMember(latest(versions).Owner, latest(versions).Epoch):
		running = versions // its owner must start it under a new token, as a deleted slot may have had a higher one
	case len(running) == 0:
		return latest(versions)
	case len(running) == 1 && (len(unproved) == 0 || latest(unproved).Token < running[0].Token):
		return running[0]
	case len(running) == 1:
		return latest(unproved)
	}
	released := *latest(running)
	released.Released, released.Claims = cluster.ReleaseMoved, nil
	return &released
}

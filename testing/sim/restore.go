package sim

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/membership"
	"github.com/holdfast-ha/holdfast/core/engine/rebuild"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// snapshot is what a [KV] needs to go back to an index.
type snapshot struct {
	index       uint64
	lockIndexed map[kv.Key]bool
	sessions    map[kv.Session]string
}

func (keys *KV) save() snapshot {
	return snapshot{keys.index, maps.Clone(keys.lockIndexed), maps.Clone(keys.sessions)}
}

// restore goes on counting if the servers are the old ones. New ones use the lost indexes again.
func (keys *KV) restore(s snapshot, newServers bool) {
	for key, versions := range keys.versions {
		keys.versions[key] = slices.DeleteFunc(versions, func(entry kv.Entry) bool { return entry.Index > s.index })
	}
	if keys.lockIndexed, keys.sessions = s.lockIndexed, s.sessions; newServers {
		keys.index = s.index
	}
	keys.index++
}

func (c *consul) restore(s snapshot, newServers bool) {
	w := c.world
	c.KV.restore(s, newServers)
	c.restores++
	c.committed = slices.Repeat([]instant{math.MinInt64}, int(c.index)+1)
	for _, watch := range c.watches {
		watch.expires = w.now + oneOf(w, 0, w.upTo(watchWait))
		watch.mayExpire()
	}
	c.watches = nil
	w.forgetRecords()
}

// expectRestore begins to follow what each agent has saved.
func (w *world) expectRestore() {
	for _, m := range w.machines {
		if m.agent != nil && !w.restored {
			m.agent.saved = m.agent.node.View().Freeze()
		}
	}
	w.restored = true
}

// forgetRecords leaves the checker with what is true on the machines, which a restore does not change.
func (w *world) forgetRecords() {
	clear(w.checker.slots)
	clear(w.checker.evicted)
}

// restoreConsul takes Consul back to a snapshot from about when one node lost touch. That node
// returns knowing nothing later, while those that know more may not reach Consul, or it.
func (w *world) restoreConsul() {
	w.runFor(w.setup.lease + w.upTo(w.setup.lease))
	absent, poweredOff := oneOf(w, w.machines...), w.chance(0.5)
	if owner := w.checker.started[w.setup.services[0].path].machine; owner != nil && w.chance(0.7) {
		absent = owner
	}
	touching := func(from, to int) bool { return from == absent.number || to == absent.number }
	if poweredOff {
		absent.powerOff("power loss")
	} else {
		w.drop(absent.name, "is cut off", time.Hour, touching)
	}
	w.runFor(w.upTo(w.setup.lease / 2))
	saved := w.consul.save()
	w.tell("operator", "saves a snapshot at index %d", saved.index)
	if w.chance(0.5) {
		w.trouble()
	} else {
		w.after(w.upTo(2*w.setup.lease), w.meddle)
		w.runFor(w.between(w.setup.lease, 4*w.setup.lease))
		for _, undo := range w.undo {
			undo()
		}
	}
	w.restore(saved)
	absent.powerOn()

	span, consul, away := w.between(w.setup.lease, 5*w.setup.lease), w.consulEnd(), oneOf(w, w.random.Uint32(), math.MaxUint32)
	w.drop("others", "lose Consul", span, func(from, to int) bool {
		return !touching(from, to) && (from == consul || to == consul) && away>>(from+to-consul)&1 != 0
	})
	if w.chance(0.5) {
		w.drop(absent.name, "reaches only Consul", oneOf(w, span, w.upTo(span)), func(from, to int) bool {
			return touching(from, to) && from != consul && to != consul
		})
	}
	w.runFor(span)
}

func (w *world) restore(saved snapshot) {
	newServers := w.chance(0.5)
	w.faults++
	w.tell("consul", "FAULT is restored, on new servers: %t", newServers)
	w.consul.restore(saved, newServers)
}

// restoreBehindMany lets a few nodes go on while the others, often a majority, are away.
// After the restore it is the other way round, so that no node that is there remembers.
func (w *world) restoreBehindMany() {
	w.runFor(w.setup.lease + w.upTo(w.setup.lease))
	present := map[int]bool{oneOf(w, w.machines...).number: true, oneOf(w, w.machines...).number: w.chance(0.4)}
	if owner := w.checker.started[w.setup.services[0].path].machine; owner != nil && w.chance(0.5) {
		present = map[int]bool{owner.number: true}
	}
	consul := w.consulEnd()
	away := slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool { return present[m.number] })
	w.random.Shuffle(len(away), func(a, b int) { away[a], away[b] = away[b], away[a] })
	pause, off, restarting := oneOf(w, 0, 0, 2*w.setup.lease), oneOf(w, 0, 0.5, 1), oneOf(w, 0, 0, 0, 0.7)
	for _, m := range away {
		if w.chance(restarting) {
			m.pauseAgent(func() {})
			w.runFor(w.upTo(w.setup.lease))
		}
		w.runFor(w.upTo(pause))
		if w.chance(off) {
			m.powerOff("power loss")
		}
		w.drop(m.name, "is cut off", time.Hour, func(from, to int) bool {
			other := from + to - m.number
			return (from == m.number || to == m.number) && (other == consul || present[other])
		})
	}
	w.runFor(w.upTo(w.setup.lease))
	saved := w.consul.save()
	w.tell("operator", "saves a snapshot at index %d", saved.index)
	owedThen := map[spec.Path]*owed{}
	for path, o := range w.checker.owed {
		owedThen[path] = new(*o)
	}
	age := oneOf(w, 0, w.upTo(membership.LongAbsence), membership.LongAbsence+4*w.setup.lease)
	for _, m := range w.machines {
		age = max(age, max(m.lease, membership.ShortestAbsence)*11/10)
	}
	if m := w.machines[oneOf(w, slices.Sorted(maps.Keys(present))...)]; w.chance(0.2 + restarting) {
		w.after(w.upTo(age), func() { m.pauseAgent(func() {}) })
	}
	for range w.random.IntN(8) {
		w.after(w.upTo(age), func() {
			a := w.machines[oneOf(w, slices.Sorted(maps.Keys(present))...)].agent
			if m := oneOf(w, w.machines...); a != nil && !m.on() {
				a.node.ConfirmDown(m.name, "operator", func(err error) { w.tell("operator", "on %s: confirm-down %s: %v", a.name, m.name, err) })
			} else {
				w.meddle()
			}
		})
	}
	w.runFor(age)
	for _, undo := range w.undo {
		undo()
	}
	span := w.between(2*w.setup.lease, 8*w.setup.lease)
	w.drop("those that remember", "are cut off", span, func(from, to int) bool { return present[from] != present[to] })
	for _, m := range w.machines {
		if !present[m.number] {
			w.after(w.upTo(w.setup.lease/10), func() { m.powerOn(); m.startAgent() })
		} else if w.chance(0.3) {
			m.powerOff("power loss")
		}
	}
	w.restore(saved)
	clear(w.checker.started) // nobody who is there can know the tokens that were lost
	if age < membership.LongAbsence {
		w.checker.owed = owedThen // to the others, an owner that has synced or stopped since was lost before it could
	}
	w.runFor(span)
}

// recoverCluster is the operator's `cluster recover`, on a node whose status asks for it.
func (w *world) recoverCluster(confirmedDown ...string) {
	inSafeMode := slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool {
		return m.agent == nil || !m.agent.node.Condition().InSafeMode
	})
	if len(inSafeMode) == 0 {
		return
	}
	on, views := oneOf(w, inSafeMode...), rebuild.Views{}
	for next := on; next != nil; {
		if next.agent == nil || next.agent.frozen {
			return
		}
		lastView, err := next.agent.node.LastView()
		if err != nil {
			return
		}
		views[next.name] = view.Restore("", lastView.Entries())
		next = nil
		missing := slices.DeleteFunc(views.Missing(), func(m *cluster.Member) bool { return slices.Contains(confirmedDown, m.Node) })
		if len(missing) > 0 {
			next = w.machine(missing[0].Node)
		}
	}
	plan, err := views.Plan(confirmedDown)
	if err == nil {
		err = plan.Write(context.Background(), rebuilder{w.consul}, on.name, w.random.Uint64())
	}
	w.tell("operator", "on %s: cluster recover: %s: %v", on.name, plan.Summary, err)
}

// rebuilder is Consul as a recovery reaches it.
type rebuilder struct{ *consul }

func (r rebuilder) Read(_ context.Context, prefixes []kv.Key, _ kv.Consistency) ([]kv.Entry, error) {
	return r.KV.Read(prefixes, r.index), nil
}

func (r rebuilder) Txn(_ context.Context, ops []kv.Op) (kv.Result, error) {
	result, written, err := r.KV.Txn(ops)
	if slices.ContainsFunc(written, func(entry kv.Entry) bool { _, halts := entry.Record.(*cluster.SafeMode); return halts }) {
		r.world.forgetRecords()
	}
	r.wrote(written)
	return result, err
}

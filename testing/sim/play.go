package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

const (
	maxFaults = 40
	// troubledLeases is how long faults go on striking.
	troubledLeases = 6
)

func (w *world) play() {
	w.found()
	w.settle("the cluster does not come up")
	switch kind := w.random.IntN(20); {
	case w.setup.meddling:
		w.trouble()
	case kind == 0:
		w.rideOut()
	case kind == 1:
		w.blip()
	case kind <= 3 && w.setup.paired:
		w.cutLink()
	case kind <= 3:
		w.expectRestore()
		oneOf(w, w.restoreConsul, w.restoreConsul, w.restoreBehindMany)()
	case kind <= 5 && w.setup.probe.interval > 0:
		w.rideOutSharedFault()
	case kind == 6:
		w.sitOutConditions()
	default:
		w.trouble()
	}
	w.settle("after healing")
}

func (w *world) found() {
	founder := w.machines[0]
	founder.powerOn()
	for _, s := range w.setup.services {
		if s.replication != "" {
			w.commit(s.path)
		}
	}
	w.runFor(100 * time.Millisecond)
	for _, m := range w.machines[1:] {
		w.submit("node allow "+m.name, command.Allow(m.name, "key of "+m.name, "operator"))
		w.runFor(20 * time.Millisecond)
	}
	settings := command.Edit{Source: config.Source{Text: w.setup.settings()}}
	w.submit("apply cluster.conf", command.Apply([]command.Edit{settings}, "operator"))
	for _, m := range w.machines[1:] {
		w.after(w.upTo(w.setup.lease/6), m.powerOn)
	}
	w.runFor(w.setup.lease / 5)
}

// trouble strikes with a few kinds of fault, so that each kind meets each other often.
func (w *world) trouble() {
	kinds := slices.DeleteFunc(slices.Clone(faults), func(fault) bool { return w.chance(0.6) })
	kinds = slices.Concat(kinds, []fault{oneOf(w, faults...)}, w.probeFaults(), w.replicaFaults())
	length, favourite := troubledLeases*w.setup.lease, oneOf(w, w.machines...)
	if w.setup.paired { // a step down or up takes seconds, whatever the lease
		length += 20 * time.Second
	}
	w.troubled = true
	for range 2 + w.random.IntN(12) {
		w.after(w.upTo(length*3/4), func() { oneOf(w, kinds...)(w, oneOf(w, favourite, oneOf(w, w.machines...))) })
	}
	if w.setup.meddling {
		for range 10 + w.random.IntN(30) {
			w.after(w.upTo(length*3/4), w.meddle)
		}
	}
	w.runFor(length)
	w.troubled = false
	w.tell("world", "heals")
	for _, undo := range w.undo {
		undo()
	}
}

// rideOut strikes only with what must interrupt nothing.
func (w *world) rideOut() {
	w.runFor(w.setup.lease)
	before, m := w.everything(), oneOf(w, w.machines...)
	w.checker.tolerated = "trouble that it should ride out"
	span := w.between(w.setup.lease, 8*w.setup.lease)
	switch w.random.IntN(5) {
	case 0, 1:
		w.consul.elections++
		w.during("consul", "has no leader", span, func() { w.consul.elections-- })
	case 2:
		span = min(span, lease.VouchLimit*3/4)
		w.drop(m.name, "loses Consul", span, func(from, to int) bool {
			return from+to == m.number+w.consulEnd() && (from == m.number || to == m.number)
		})
	case 3:
		destroySession(w, m)
	default:
		restartAgent(w, m)
	}
	w.runFor(span + 2*w.setup.lease)
	if !slices.Equal(before, w.everything()) {
		w.fail(RidesOut, "trouble that should be ridden out has interrupted a service")
	}
	w.checker.tolerated = ""
}

// blip takes the whole network down. Services stop, but nobody is to blame.
func (w *world) blip() {
	w.runFor(w.setup.lease)
	for _, m := range w.machines {
		m.watchdog = 0 // whether a node stops in time is another matter
	}
	span := w.between(w.setup.lease/4, 4*w.setup.lease)
	w.checker.tolerated = "a blip of the whole network"
	w.drop("network", "is down", span, func(int, int) bool { return true })
	w.runFor(span + 3*w.setup.lease)
	w.checker.tolerated = ""
}

func (w *world) everything() []*resource {
	var all []*resource
	for _, m := range w.machines {
		if m.on() {
			all = append(all, m.running...)
		}
	}
	return all
}

// settle is the last promise: once all is healed, every service runs again.
func (w *world) settle(occasion string) {
	giveUp := w.now + 3*lease.Restart + 30*w.setup.lease
	if w.restored {
		giveUp += time.Duration(len(w.machines)) * lease.Restart // nodes that lost power amid planned restarts join one after another
	}
	for round := 0; w.failure == nil; round++ {
		if round%4 == 0 {
			for _, m := range w.machines {
				m.powerOn()
				m.startAgent()
			}
			if w.restored {
				w.recoverCluster()
			}
			w.tidy()
		}
		w.runFor(w.setup.lease / 6)
		amiss := w.amiss()
		if amiss == "" {
			return
		}
		if w.now > giveUp {
			w.fail(ComesBack, "%s: %s", occasion, amiss)
		}
	}
}

func (w *world) memberAmiss() string {
	for _, m := range w.machines {
		member, joined := w.consul.Get(kv.MemberKey(m.name)).Record.(*cluster.Member)
		if m.agent == nil || m.agent.ending || !joined || member.State != cluster.Active {
			return m.name + " is no active member"
		}
		if paired := w.setup.paired; paired && !member.Terms.Partner.Ready ||
			!paired && len(member.Terms.Peers) != min(len(w.machines)-1, w.setup.maxPeers) {
			return m.name + " has yet to settle its terms"
		}
		if condition := m.agent.node.Condition(); condition.Trouble != "" || !condition.Leased {
			return m.name + " has no lease: " + condition.Trouble
		}
	}
	return ""
}

// viewAmiss finds a change of membership that an agent has missed. In a large cluster no heartbeat would make that good.
func (w *world) viewAmiss() string {
	for _, m := range w.machines {
		for _, other := range w.machines {
			seen, known := m.agent.node.View().Live.Member(other.name)
			if !known || !seen.SameStanding(w.consul.Get(seen.Entry.Key).Record.(*cluster.Member)) {
				return fmt.Sprintf("%s has an outdated record of %s", m.name, other.name)
			}
		}
	}
	return ""
}

// amiss says what is not yet as it should be.
func (w *world) amiss() string {
	if amiss := w.memberAmiss(); amiss != "" {
		return amiss
	}
	if amiss := w.viewAmiss(); amiss != "" {
		return amiss
	}
	v := w.machines[0].agent.node.View()
	for _, s := range w.setup.services {
		wanted, parts := 1, 1
		switch {
		case s.flex:
			wanted = min(2, len(w.machines))
		case s.disk != "":
			parts = 3
		default:
			parts = 2
		}
		if s.replication != "" {
			parts++
		}
		whole := 0
		for _, m := range w.machines {
			if len(slices.DeleteFunc(slices.Clone(m.running), func(r *resource) bool { return r.service != s.path || r.spec.Standby })) == parts {
				whole++
			}
		}
		if slot := w.consul.Get(kv.SlotKey(s.path, 0)); slot.Record != nil && slot.Record.(*cluster.Slot).Held() && slot.Session == "" {
			return fmt.Sprintf("the slot of %s is not locked", s.path)
		}
		stored := v.Service(s.path)
		if stored == nil || string(stored.Text) != s.text() ||
			stored.Intent.Request != nil || stored.Intent.Provisioning != nil ||
			stored.Intent.Stopped || whole != wanted {
			return fmt.Sprintf("%s does not run: %s", s.path, placement.Explain(v.Input(), s.path).Why)
		}
		if amiss := w.replicaAmiss(s); amiss != "" {
			return amiss
		}
	}
	if waiting := v.Waiting(); len(waiting) > 0 {
		return fmt.Sprintf("an operation in %s has no outcome", waiting[0])
	}
	for _, decision := range placement.Place(v.Input()).Decisions {
		// A failback that a failed sync has called off is tried again only minutes later.
		if putOff := len(decision.Stops) > 0 && w.setup.syncsFailed && w.setup.service(decision.Service).synced; !putOff {
			return fmt.Sprintf("%s is not at rest: %s", decision.Service, placement.Explain(v.Input(), decision.Service).Why)
		}
	}
	return ""
}

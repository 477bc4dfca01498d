package sim

import (
	"net/netip"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// checker holds the promises against what is true on the machines and in Consul,
// never against what an agent believes.
type checker struct {
	// started is the latest start of each failover service.
	started map[spec.Path]ownership
	slots   map[kv.Key]*cluster.Slot
	// evicted is each machine's latest epoch that was ended with a proof.
	evicted map[*machine]cluster.Epoch
	// granted is the epoch for which each machine's guard has its deadline.
	granted map[*machine]cluster.Epoch
	// silentAt is when each address last missed a ping.
	silentAt map[netip.Addr]instant
	// owed is by service, and versions has the data that each sync sent.
	owed     map[spec.Path]*owed
	versions map[copyVersion]*data
	commits  map[spec.Path]*commits
	// tolerated names a fault that must evict nobody, while it lasts.
	tolerated string
	// overtaken is set for a write that was sent before a restore, and lands before any agent has marked Consul. No condition
	// can refuse it, as Consul is as it was at the sending. It is one more restored record, on which no start may rest.
	overtaken bool
}

type ownership struct {
	machine *machine
	token   cluster.Token
}

// checkStart is the first promise: no claim, and no failover service, has two holders.
func (w *world) checkStart(m *machine, started *resource, token cluster.Token) {
	if started.spec.Standby {
		return
	}
	single := !w.setup.service(started.service).flex
	for _, other := range w.machines {
		if !other.on() {
			continue
		}
		for _, r := range other.running {
			if r.reserved && other != m { // no start can use the disk without locking that machine out
				continue
			}
			shared := len(r.spec.Claims) > 0 && slices.Equal(r.spec.Claims, started.spec.Claims)
			if shared || single && other != m && r.service == started.service && !r.spec.Standby {
				w.fail(map[bool]Guarantee{false: OneHolder, true: OnePrimary}[r.spec.Primary], "two holders: %s starts %s %s while %s runs %s %s",
					m.name, started.service, started.spec.ID, other.name, r.service, r.spec.ID)
			}
		}
	}
	w.checkLingering(m, started)
	if record := m.guard.records[started.service]; record == nil || !record.Armed {
		w.fail(NoEarlyEviction, "%s starts %s %s, of which its guard knows nothing", m.name, started.service, started.spec.ID)
	}
	if last := w.checker.started[started.service]; single && (token < last.token || token == last.token && m != last.machine) {
		w.fail(TokensRise, "a token does not rise: %s starts %s with %d, after %d", m.name, started.service, token, last.token)
	}
	w.checker.started[started.service] = ownership{m, token}
}

func (w *world) checkWrite(entry kv.Entry) {
	w.noteData(entry)
	w.noteForgiveness(entry)
	switch record := entry.Record.(type) {
	case *cluster.Slot:
		last := w.checker.slots[entry.Key]
		if last != nil && record.Held() && record.Token <= last.Token &&
			(record.Token < last.Token || !last.Held() || record.Owner != last.Owner || record.Epoch != last.Epoch) {
			w.fail(TokensRise, "a token does not rise: %s goes to %s with %d, after %d", entry.Key, record.Owner, record.Token, last.Token)
		}
		w.checker.slots[entry.Key] = record
	case *cluster.Eviction:
		if !w.checker.overtaken {
			w.checkProof(w.machine(record.Node), record)
		}
	case *cluster.Member:
		if m := w.machine(record.Node); record.Live() && record.Epoch <= w.checker.evicted[m] {
			w.fail(NoEarlyEviction, "a heartbeat of %s has overwritten its eviction", m.name)
		}
	}
}

// checkProof holds a proof to its word, whether or not anybody goes on to rely on it.
func (w *world) checkProof(m *machine, eviction *cluster.Eviction) {
	if w.checker.tolerated != "" {
		w.fail(RidesOut, "%s is evicted for %s", m.name, w.checker.tolerated)
	}
	w.noteEviction(m, eviction)
	w.checker.evicted[m] = max(w.checker.evicted[m], eviction.Epoch)
	if !m.on() || w.checker.granted[m] > eviction.Epoch {
		return
	}
	w.checkDeadline(m, w.checker.granted[m])
	broken := NoGuess
	if eviction.Proof == spec.ProofLease {
		broken = NoEarlyEviction
	}
	for _, r := range m.running {
		if !r.spec.Standby && (eviction.Proof != spec.ProofLease || r.spec.Contained) {
			w.fail(broken, "%s is proved harmless by %s, but runs %s %s", m.name, eviction.Proof, r.service, r.spec.ID)
		}
	}
}

// checkDeadline is the lease's promise: an evicted epoch has no time left.
func (w *world) checkDeadline(m *machine, epoch cluster.Epoch) {
	if epoch != 0 {
		w.checker.granted[m] = epoch
	}
	if w.consul.restores > 0 && m.raisedUnleased {
		return // the guarantee assumes that the snapshot shows its lease
	}
	if left := m.guard.deadline.Sub(m.clock()); left > 0 && w.checker.granted[m] != 0 && w.checker.granted[m] <= w.checker.evicted[m] {
		w.fail(NoEarlyEviction, "%s is evicted from epoch %d with %s of its lease left", m.name, w.checker.granted[m], left)
	}
}

func (w *world) checkFence(by, victim *machine) {
	if w.checker.tolerated != "" {
		w.fail(RidesOut, "%s fences %s for %s", by.name, victim.name, w.checker.tolerated)
	}
}

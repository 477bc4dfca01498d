// Package rebuild writes a cluster's records anew after Consul has lost them,
// from the copies that its agents hold.
package rebuild

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Views are the agents' views, by node. Each has its own member record as
// its agent holds it.
type Views map[string]*view.View

// newest shows every slot on which any of the agents has acted.
func (t Views) newest() (string, *view.View) {
	name := slices.MaxFunc(slices.Sorted(maps.Keys(t)), func(a, b string) int { return cmp.Compare(t[a].Token(), t[b].Token()) })
	return name, t[name]
}

// members holds the latest record of each node.
func (t Views) members() map[string]view.Member {
	_, newest := t.newest()
	members := map[string]view.Member{}
	for _, name := range slices.Sorted(maps.Keys(t)) {
		v := t[name]
		for _, member := range v.Live.Members {
			// The end of a session gives a restored record a new index, so the epoch comes first.
			known, found := members[member.Node]
			if v.Live.Identity.SameGeneration(newest.Live.Identity) &&
				(!found || cmp.Or(cmp.Compare(member.Epoch, known.Epoch), cmp.Compare(member.Entry.Index, known.Entry.Index)) >= 0) {
				members[member.Node] = member
			}
		}
	}
	diverged := len(t.diverged()) > 0
	for name, v := range t {
		// A restarted agent's own copy comes from its disk, and may have older terms.
		own, known := v.Live.Member(name)
		seen := members[name].Member
		sameEpoch := known && seen != nil && seen.Live() && seen.Epoch == own.Epoch
		switch {
		case sameEpoch && own.Live() && own.Heartbeat >= seen.Heartbeat:
			members[name] = own
		case sameEpoch && !own.Live():
			members[name] = own // it has booted since
		case known && diverged && (seen == nil || own.Epoch >= seen.Epoch):
			members[name] = own // the other side's indexes, and its evictions, say nothing about this node
		case t.outlived(seen) && newest.Eviction(name, seen.Epoch) == nil:
			members[name] = own // it may have its lease again, and without the eviction record nobody has taken over
		}
	}
	return members
}

// Missing lists the members that have not given their views. One whose epoch has ended may have
// joined again in what these copies lack, so it is listed while it has a key.
func (t Views) Missing() []*cluster.Member {
	var missing []*cluster.Member
	members := t.members()
	_, newest := t.newest()
	for _, name := range slices.Sorted(maps.Keys(members)) {
		allowed, listed := newest.Entry(kv.AllowedKey(name)).Record.(*cluster.Allowed)
		if t[name] == nil && (members[name].Live() || listed && allowed.Key != "") {
			missing = append(missing, members[name].Member)
		}
	}
	return missing
}

// Plan is the records to write.
type Plan struct {
	Identity cluster.Identity
	Records  map[kv.Key]cluster.Record
	Summary  string
}

// Plan needs a view, or an operator's word that it is down, for every live member.
func (t Views) Plan(confirmedDown []string) (Plan, error) {
	source, _ := t.newest()
	newest := t.merged()
	plan := Plan{Identity: *newest.Live.Identity, Records: map[kv.Key]cluster.Record{}}
	plan.Identity.Generation++
	for _, v := range t {
		plan.Identity.Format = max(plan.Identity.Format, v.Level())
	}
	for _, entry := range newest.Entries() {
		switch record := entry.Record.(type) {
		case *cluster.Identity, *cluster.Member, *cluster.ChangeLog, *cluster.ShardVersion, *cluster.FenceLock:
		case *cluster.Instance:
			// Every node reports again before the service starts, but other services do not wait for that,
			// and one that is down may have the newest data.
			if len(record.Devices) > 0 || len(record.Copies)+len(record.Replicas) > 0 {
				path, _ := entry.Key.Service()
				report := *record
				if intent, ok := newest.Entry(kv.IntentKey(path)).Record.(*cluster.Intent); ok {
					report.Probe = min(report.Probe, intent.Probe) // in merged copies it may be ahead
				}
				plan.Records[entry.Key] = &report
			}
		case *cluster.Intent:
			intent := *record
			intent.Probe++
			plan.Records[entry.Key] = &intent
		case *cluster.Slot:
			slot := *record
			for _, primary := range record.Primaries {
				primary.Rebuilt = primary.Replication.Waits()
				slot.Primaries = slot.Primaries.With(primary)
			}
			plan.Records[entry.Key] = &slot
		default:
			plan.Records[entry.Key] = record
		}
	}
	members := t.members()
	for _, name := range confirmedDown {
		switch {
		case t[name] != nil:
			return Plan{}, fmt.Errorf("%s is not down: its agent answers", name)
		case members[name].Member == nil:
			return Plan{}, fmt.Errorf("%s has never been a member", name)
		}
	}
	var silent []string
	for name, member := range members {
		record := *member.Member
		eviction := cluster.Eviction{Node: name, Epoch: record.Epoch, Machine: record.Machine, Watchdog: record.Terms.Watchdog}
		switch known := newest.Eviction(name, record.Epoch); {
		case slices.Contains(confirmedDown, name) && record.State != cluster.Left:
			record.State, eviction.Proof, eviction.Reason = cluster.Evicted, spec.ProofOperator, "an operator confirmed it down"
		case known != nil:
			record.State = cluster.Evicted
		case record.State == cluster.Evicted:
			eviction.Proof, eviction.Reason = spec.ProofLease, "it was evicted just before Consul lost its records"
		case record.Live() && t[name] == nil:
			silent = append(silent, name)
		}
		if eviction.Proof != "" {
			plan.Records[kv.EvictionKey(name, record.Epoch)] = &eviction
		}
		plan.Records[kv.MemberKey(name)] = &record
	}
	if slices.Sort(silent); len(silent) > 0 {
		return Plan{}, fmt.Errorf("no answer from %s, which may know more or still run services: start its agent, "+
			"or make sure that it is off and add --confirm-down %s",
			strings.Join(silent, ", "), strings.Join(silent, " --confirm-down "))
	}
	plan.addMissingEvictions(newest, members)
	plan.Summary = fmt.Sprintf("rebuilt the records of %d services and %d nodes from the copy on %s",
		len(newest.Paths()), len(newest.Allowed()), source)
	return plan, nil
}

// addMissingEvictions is for a node that had just left, or joined again, when Consul lost its
// records. Without an eviction record, no proof could ever free the slots of its earlier epoch.
func (p Plan) addMissingEvictions(newest *view.View, members map[string]view.Member) {
	for _, entry := range newest.Entries() {
		slot, ok := entry.Record.(*cluster.Slot)
		if !ok || !slot.Held() {
			continue
		}
		key, owner := kv.EvictionKey(slot.Owner, slot.Epoch), members[slot.Owner].Member
		if p.Records[key] != nil || owner == nil || owner.Epoch < slot.Epoch || owner.Epoch == slot.Epoch && owner.State != cluster.Left {
			continue
		}
		eviction := &cluster.Eviction{Node: slot.Owner, Epoch: slot.Epoch, Reason: "its epoch ended just before Consul lost its records"}
		if owner.Since <= slot.Epoch {
			eviction.Machine, eviction.Proof = owner.Machine, spec.ProofLease
		}
		p.Records[key] = eviction
	}
}

// Consul is what a rebuild needs of [consul.Client].
type Consul interface {
	Read(ctx context.Context, prefixes []kv.Key, consistency kv.Consistency) ([]kv.Entry, error)
	Txn(ctx context.Context, ops []kv.Op) (kv.Result, error)
}

// Write replaces what Consul holds. Safe mode stays until the last transaction, so
// a rebuild that is cut short can simply be run again.
func (p Plan) Write(ctx context.Context, consul Consul, node string, nonce uint64) error {
	entries, err := consul.Read(ctx, []kv.Key{kv.Live, kv.Services}, kv.Consistent)
	if err != nil {
		return err
	}
	found := map[kv.Key]kv.Entry{kv.IdentityKey: {Key: kv.IdentityKey}, kv.SafeModeKey: {Key: kv.SafeModeKey}}
	for _, entry := range entries {
		found[entry.Key] = entry
	}
	if identity, ok := found[kv.IdentityKey].Record.(*cluster.Identity); ok {
		safeMode, inSafeMode := found[kv.SafeModeKey].Record.(*cluster.SafeMode)
		switch {
		case identity.ID != p.Identity.ID && inSafeMode && safeMode.Cluster == p.Identity.ID && !slices.ContainsFunc(entries, ofService):
			// One of this cluster's nodes founded it on the wiped Consul, and nothing in it is worth keeping.
		case identity.ID != p.Identity.ID:
			return fmt.Errorf("another cluster, %s, is in Consul: point the agents at the right Consul, "+
				"or stop that cluster's agents and delete its keys", identity.ID)
		case identity.Format > spec.BuildLevel:
			return errors.New("Consul holds the records of a later release; upgrade holdfast on this node")
		case identity.Generation >= p.Identity.Generation:
			return errors.New("the records have been rebuilt already")
		}
	}
	reason := fmt.Sprintf("Consul lost records, and rebuild %x is unfinished", nonce)
	safeMode := &cluster.SafeMode{Node: node, Reason: reason, Cluster: p.Identity.ID}
	begun, err := apply(ctx, consul, []kv.Op{
		found[kv.IdentityKey].Unchanged(), found[kv.SafeModeKey].Replace(safeMode),
		kv.DeleteTree(kv.State), kv.DeleteTree(kv.Changes),
		kv.DeleteTree(kv.Members), kv.DeleteTree(kv.Votes), kv.DeleteTree(kv.MemberChanges),
	})
	if err != nil {
		return err
	}
	ours := kv.Entry{Key: kv.SafeModeKey, Index: begun}
	ops := []kv.Op{ours.Unchanged()}
	for _, key := range slices.Sorted(maps.Keys(p.Records)) {
		put := kv.Put(key, p.Records[key])
		if len(ops) == kv.MaxOps || len(ops) > 1 && kv.Size(append(ops, put)) > kv.MaxBytes {
			if _, err := apply(ctx, consul, ops); err != nil {
				return err
			}
			ops = ops[:1]
		}
		ops = append(ops, put)
	}
	if _, err := apply(ctx, consul, ops); err != nil {
		return err
	}
	changeLog := kv.ChangeLogOps(kv.Entry{Key: kv.ChangeLogKey(node)}, nonce, nil)
	_, err = apply(ctx, consul, slices.Concat(ours.Remove(), []kv.Op{kv.Put(kv.IdentityKey, &p.Identity)}, changeLog))
	return err
}

func ofService(entry kv.Entry) bool { return entry.Key.Under(kv.Services) }

func apply(ctx context.Context, consul Consul, ops []kv.Op) (index uint64, err error) {
	result, err := consul.Txn(ctx, ops)
	if err == nil && !result.Applied() {
		err = errors.New("somebody else is writing to Consul, perhaps another recovery: try again")
	}
	return result.Index, err
}

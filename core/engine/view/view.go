// Package view is an agent's copy of the cluster's records, and what follows from
// them: parsed files, settings, and what placement decides. It does no I/O.
package view

import (
	"cmp"
	"maps"
	"slices"

	"github.com/tidwall/btree"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// View belongs to one goroutine. The values that it hands out are never changed
// afterwards, and may be passed to others; so may the copy that [View.Freeze] takes.
type View struct {
	Live Live

	stateDir string
	entries  *btree.Map[kv.Key, kv.Entry]
	index    uint64

	allowed    []*cluster.Allowed
	evictions  []*cluster.Eviction
	fenceLocks []*cluster.FenceLock
	services   *btree.Map[spec.Path, *Service]
	operations operationIndex
	values     []*cluster.Value

	facts        config.Facts
	factsVersion uint64
	settings     *spec.Settings
	settingsText cluster.Text

	placing
	history history
	// frozen is the latest copy, until the view changes.
	frozen *View
}

// Changes says what an update touched.
type Changes struct {
	Services []spec.Path
	// Nodes is set if anything changed that is not about one service.
	Nodes bool
}

// New returns an empty view for the agent with this state directory.
func New(stateDir string) *View {
	v := &View{stateDir: stateDir, entries: btree.NewMap[kv.Key, kv.Entry](degree), services: btree.NewMap[spec.Path, *Service](degree)}
	v.placer, v.history.origin = &placement.Placer{}, new(byte)
	v.operations.waiting = map[kv.Key]bool{}
	v.deriveFacts()
	v.replan(true)
	return v
}

// Restore rebuilds a view from [View.Entries].
func Restore(stateDir string, entries []kv.Entry) *View {
	v := New(stateDir)
	v.SetLive(ReadLive(entries))
	state := slices.DeleteFunc(slices.Clone(entries), func(e kv.Entry) bool { return !e.Key.Under(kv.State) })
	v.Apply(kv.Update{Entries: state, Complete: true})
	return v
}

// Entries returns the identity, the members and all of the state.
func (v *View) Entries() []kv.Entry {
	return append(v.Live.Entries(), v.entries.Values()...)
}

// SetLive takes a later membership. It reports whether more than heartbeats changed.
func (v *View) SetLive(live Live) bool {
	changed := !live.sameStanding(&v.Live)
	v.Live, v.frozen = live, nil
	if changed {
		v.deriveFacts()
		v.replan(true)
	}
	return changed
}

// Apply takes the next update of the state.
func (v *View) Apply(update kv.Update) Changes {
	entries := update.Entries
	if update.Complete {
		listed := make(map[kv.Key]bool, len(entries))
		for _, entry := range entries {
			listed[entry.Key] = true
		}
		for key := range v.entries.Scan {
			if !listed[key] {
				entries = append(entries, kv.Entry{Key: key})
			}
		}
	}
	var changes Changes
	drafts, ofValues := map[spec.Path]*Service{}, false
	for _, entry := range entries {
		previous := v.Entry(entry.Key)
		if entry.Index == previous.Index && (entry.Record == nil) == (previous.Record == nil) {
			continue
		}
		v.frozen = nil
		v.history.add(entry.Key)
		if entry.Record == nil {
			v.entries.Delete(entry.Key)
		} else {
			v.entries.Set(entry.Key, entry)
		}
		switch path, ofService := entry.Key.Service(); {
		case ofService:
			if drafts[path] == nil {
				known, _ := v.services.Get(path)
				drafts[path] = known.draft(path)
			}
			drafts[path].take(entry, previous)
		case entry.Key.Under(kv.Operations):
			v.operations.take(entry, previous)
		case entry.Key.Under(kv.Values):
			ofValues = true
		case entry.Key.Dates():
			v.index = max(v.index, entry.Index)
		case !entry.Key.Under(kv.Claims) && entry.Key != kv.EditsKey:
			changes.Nodes = true
			v.takeNodeRecord(entry, previous)
		}
	}
	if ofValues {
		v.listValues()
	}
	if changes.Nodes {
		v.deriveFacts()
	}
	changes.Services = slices.Sorted(maps.Keys(drafts))
	for _, path := range changes.Services {
		v.publish(drafts[path])
	}
	if changes.Nodes || len(drafts) > 0 {
		v.replan(changes.Nodes)
	}
	return changes
}

func (v *View) takeNodeRecord(entry, previous kv.Entry) {
	switch {
	case entry.Key.Under(kv.AllowList):
		v.allowed = swap(v.allowed, previous, entry, func(a, b *cluster.Allowed) int {
			return cmp.Or(cmp.Compare(a.Order, b.Order), cmp.Compare(a.Node, b.Node))
		})
	case entry.Key.Under(kv.Evictions):
		v.evictions = swap(v.evictions, previous, entry, func(a, b *cluster.Eviction) int {
			return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Epoch, b.Epoch))
		})
	case entry.Key.Under(kv.FenceLocks):
		v.fenceLocks = swap(v.fenceLocks, previous, entry, func(a, b *cluster.FenceLock) int { return cmp.Compare(a.Target, b.Target) })
	}
}

// swap returns a sorted copy of records with one entry's record in place of another's.
func swap[R interface {
	comparable
	cluster.Record
}](records []R, previous, entry kv.Entry, compare func(a, b R) int) []R {
	old, _ := previous.Record.(R)
	records = slices.DeleteFunc(slices.Clone(records), func(r R) bool { return r == old })
	if record, ok := entry.Record.(R); ok {
		records = append(records, record)
		slices.SortFunc(records, compare)
	}
	return records
}

// Entry returns a key of the state, whether or not it exists.
func (v *View) Entry(key kv.Key) kv.Entry {
	entry, _ := v.entries.Get(key)
	entry.Key = key
	return entry
}

// Index is that of the last transaction that the state includes.
func (v *View) Index() uint64 { return v.index }

// generationShift keeps tokens rising when a rebuilt Consul counts from 1 again.
const generationShift = 40

// Token is higher than that of every slot in the view, and lower than what any
// view that includes a later transaction gives.
func (v *View) Token() cluster.Token {
	return cluster.Token(v.Live.Identity.Generation<<generationShift + v.index)
}

// Allowed is the allow list, in installation order.
func (v *View) Allowed() []*cluster.Allowed { return v.allowed }

// Evictions are sorted by node and epoch.
func (v *View) Evictions() []*cluster.Eviction { return v.evictions }

// Eviction returns the record of an ended epoch, or nil.
func (v *View) Eviction(node string, epoch cluster.Epoch) *cluster.Eviction {
	for _, eviction := range v.evictions {
		if eviction.Node == node && eviction.Epoch == epoch {
			return eviction
		}
	}
	return nil
}

// FenceLocks are sorted by target.
func (v *View) FenceLocks() []*cluster.FenceLock { return v.fenceLocks }

// NodeIntent returns what operators have asked of a node.
func (v *View) NodeIntent(node string) cluster.NodeIntent {
	if intent, ok := v.Entry(kv.NodeIntentKey(node)).Record.(*cluster.NodeIntent); ok {
		return *intent
	}
	return cluster.NodeIntent{}
}

// ClusterFreeze is nil unless the whole cluster is frozen.
func (v *View) ClusterFreeze() *cluster.Freeze {
	freeze, _ := v.Entry(kv.FreezeKey).Record.(*cluster.Freeze)
	return freeze
}

// NodeReport returns what a node last said of itself.
func (v *View) NodeReport(node string) cluster.NodeReport {
	if report, ok := v.Entry(kv.NodeReportKey(node)).Record.(*cluster.NodeReport); ok {
		return *report
	}
	return cluster.NodeReport{}
}

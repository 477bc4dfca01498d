package sim

import (
	"fmt"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// commits is what the clients of a replicated service have been told.
type commits struct {
	// acknowledged includes all that were.
	acknowledged *data
	// latest is the last primary's token, and began what that had when it was promoted.
	latest uint64
	began  *data
	// forgiven is the token before which an operator has given commits up.
	forgiven uint64
	// deleted is set from a service's first slot until that, or a later one, has a record of a primary.
	deleted bool
}

func (w *world) commitsOf(service spec.Path) *commits {
	if w.checker.commits[service] == nil {
		w.checker.commits[service] = new(commits)
	}
	return w.checker.commits[service]
}

// acknowledge also holds a primary that has been replaced to the promise.
func (w *world) acknowledge(d *database, commit *data) {
	c := w.commitsOf(d.service)
	switch {
	case !d.replication.Waits() || d.owner.Token < c.forgiven:
	case d.owner.Token < c.latest && !c.began.includes(commit):
		w.fail(NoLostCommit, "a commit is lost: %s acknowledges one of %s after another node has been promoted", d.machine.name, d.service)
	case !c.acknowledged.includes(commit):
		c.acknowledged = commit
	}
}

func (w *world) checkPrimary(d *database) {
	c := w.commitsOf(d.service)
	w.note("%s is promoted on %s", d.service, d.machine.name)
	w.tell(d.machine.name, "is the primary of %s under %d, confirmed by %v", d.service, d.owner.Token, d.confirming)
	for _, m := range w.machines {
		if m != d.machine && m.on() && m.databaseOf(d.service).primary {
			w.fail(OnePrimary, "two primaries: %s is promoted for %s while %s takes writes", d.machine.name, d.service, m.name)
		}
	}
	if !d.replication.Waits() {
		c.acknowledged, c.forgiven = nil, d.owner.Token
	}
	if !d.data.includes(c.acknowledged) {
		w.fail(NoLostCommit, "a commit is lost: %s is promoted for %s without one that was acknowledged", d.machine.name, d.service)
	}
	c.latest, c.began = d.owner.Token, d.data
}

// checkFirstData is for a provisioning, whose empty database must not stand beside one that holds the commits.
func (w *world) checkFirstData(d *database) {
	for _, m := range w.machines {
		if owed := w.commitsOf(d.service).acknowledged; owed != nil && m.databaseOf(d.service).data.includes(owed) {
			w.fail(NoLostCommit, "%s makes %s anew, while %s has its commits", d.machine.name, d.service, m.name)
		}
	}
}

func (w *world) forgive(service spec.Path) {
	c := w.commitsOf(service)
	c.acknowledged, c.forgiven = nil, c.latest+1
}

// noteForgiveness finds the primaries that are chosen on an operator's word. It is given the slot before the write.
func (w *world) noteForgiveness(entry kv.Entry) {
	slot, isSlot := entry.Record.(*cluster.Slot)
	path, _ := entry.Key.Service()
	last := w.checker.slots[entry.Key]
	if !isSlot || w.setup.service(path).replication == "" {
		return
	}
	c := w.commitsOf(path)
	c.deleted = c.deleted || !slot.Handover && (last == nil || last.Token != slot.Token)
	record := slot.Primaries.Of(databaseID)
	if record == nil || record.Token != slot.Token || last != nil && last.Primaries.Of(databaseID) != nil &&
		last.Primaries.Of(databaseID).Token == record.Token {
		return
	}
	// After a delete, nothing tells of the nodes that the file leaves out.
	text, _ := w.consul.Get(kv.FileKey(path)).Record.(cluster.Text)
	if c.deleted && w.setup.service(path).nodes == "" && !strings.Contains(string(text), "nodes = *") {
		w.forgive(path)
	}
	intent, _ := w.consul.Get(kv.IntentKey(path)).Record.(*cluster.Intent)
	if request := intent.Request; request != nil && request.AcceptDataLoss && request.To == slot.Owner ||
		w.setup.copiesWiped && (c.deleted || request != nil && request.Provision) {
		w.forgive(path)
	}
	c.deleted = false
}

// replicaAmiss names a replica that is not back, or that its primary does not count on.
func (w *world) replicaAmiss(s *service) string {
	if s.replication == "" {
		return ""
	}
	input := w.machines[0].agent.node.View().Input()
	for _, m := range w.machines {
		d := m.databaseOf(s.path)
		if !input.FindService(s.path).Lists(input.FindNode(m.name)) || d.primary {
			continue
		}
		if d.source == nil || !d.source.primary || d.state != sdk.CopyWhole || !input.HealthyReplica(s.path, m.name) {
			return fmt.Sprintf("the replica of %s on %s is not back", s.path, m.name)
		}
	}
	return ""
}

package placement

import (
	"maps"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// world is a private copy of an input, changed as agents would change the
// cluster. Records are shared with the original until they are replaced.
type world struct {
	*Input
	token cluster.Token
}

func newWorld(input *Input) *world {
	w := &world{Input: &Input{
		Cluster:   input.Cluster,
		Nodes:     slices.Clone(input.Nodes),
		Domains:   input.Domains,
		Consul:    input.Consul,
		Evictions: slices.Clone(input.Evictions),
	}}
	for _, original := range input.Services {
		svc := *original
		svc.Slots, svc.Instances = slices.Clone(svc.Slots), map[string]*cluster.Instance{}
		maps.Copy(svc.Instances, original.Instances)
		w.Services = append(w.Services, &svc)
		if last := svc.lastSlot(); last != nil {
			w.token = max(w.token, last.Token)
		}
		if request := svc.Intent.Request; request != nil {
			w.token = max(w.token, request.Before)
		}
	}
	return w
}

// edit replaces a node's report by a copy, and returns that.
func (s *Service) edit(node string) *cluster.Instance {
	report := cluster.Instance{Phase: cluster.Idle, Avail: spec.Down}
	if old := s.Instances[node]; old != nil {
		report = *old
	}
	s.Instances[node] = &report
	return &report
}

func (s *Service) slot(number int) *cluster.Slot {
	if i := slices.IndexFunc(s.Slots, func(slot *cluster.Slot) bool { return slot.Number == number }); i >= 0 {
		return s.Slots[i]
	}
	return nil
}

func (s *Service) put(slot *cluster.Slot) {
	i, found := slices.BinarySearchFunc(s.Slots, slot.Number, func(old *cluster.Slot, number int) int { return old.Number - number })
	if found {
		s.Slots[i] = slot
	} else {
		s.Slots = slices.Insert(s.Slots, i, slot)
	}
}

// take gives a slot to a node. If the node has not said what proof it would need,
// the last slot's stands in, or else the strongest.
func (w *world) take(svc *Service, start Start) {
	node := w.node(start.Node)
	w.token++
	slot := &cluster.Slot{Number: start.Slot, Owner: node.Name, Epoch: node.Epoch, Token: w.token, Proof: spec.ProofDevice}
	slot.Forced = start.Forced
	if last := svc.lastSlot(); last != nil {
		slot.Proof, slot.Handover = last.Proof, true
	}
	if report := svc.report(node); report != nil {
		slot.Claims, slot.Copies = report.Claims, report.Copies
		if report.Proof != "" {
			slot.Proof = report.Proof
		}
	}
	w.succeed(svc, slot)
	svc.put(slot)
}

// run reports a slot's instance up.
func (s *Service) run(slot *cluster.Slot) {
	report := s.edit(slot.Owner)
	report.Epoch, report.Token, report.Phase, report.Avail = slot.Epoch, slot.Token, cluster.Running, spec.Up
	report.Obstacle, report.FreshBoot, report.Resources = "", false, nil
	report.Unrecovered = false
	report.Condition, report.Doubtful = "", false
}

// rest reports that a node runs nothing of the service.
func (s *Service) rest(node string) {
	report := s.edit(node)
	report.Phase, report.Avail, report.Resources = cluster.Idle, spec.Down, nil
}

func (s *Service) release(number int, cause cluster.ReleaseCause) {
	slot := *s.slot(number)
	slot.Released = cause
	s.put(&slot)
}

// conclude writes the parts of a decision that concern no one node, and reports
// whether there were any.
func (w *world) conclude(svc *Service, decision *Decision) bool {
	for _, number := range decision.Lost {
		svc.release(number, cluster.ReleaseLost)
	}
	if decision.Finish != nil {
		svc.Intent.Request, svc.Intent.Outcome = nil, *decision.Finish
	}
	if decision.Fail != "" {
		svc.Intent.Failed = decision.Fail
	}
	if decision.Remove {
		w.Services = slices.DeleteFunc(w.Services, func(other *Service) bool { return other == svc })
	}
	return len(decision.Lost) > 0 || decision.Finish != nil || decision.Fail != "" || decision.Remove
}

// catchUp brings a live node's report up to date, as if its checks found nothing new.
func (w *world) catchUp(svc *Service, node *Node) {
	defer w.settleReplicas(svc, node)
	report := svc.report(node)
	if report == nil || active(report) && !failedPhase(report.Phase) && w.slotOn(svc, node) == nil {
		svc.rest(node.Name)
	} else if report.Probe == svc.Intent.Probe && report.Revision == svc.Intent.Revision && !report.Unattended &&
		(len(report.Copies) == 0 || report.CopiesAfter >= w.Ended(svc)) {
		return
	}
	report = svc.edit(node.Name)
	report.Epoch, report.Probe, report.Revision = node.Epoch, svc.Intent.Probe, svc.Intent.Revision
	report.CopiesAfter, report.Unattended = w.Ended(svc), false
}

// evict ends a node's epoch with the given proof.
func (w *world) evict(node *Node, proof spec.Proof) {
	node.State = cluster.Evicted
	w.Evictions = append(w.Evictions, &cluster.Eviction{
		Node: node.Name, Epoch: node.Epoch, Machine: node.Machine, Proof: proof, Watchdog: node.Watchdog,
	})
}

func (w *world) prove(eviction *cluster.Eviction, proof spec.Proof) {
	proved := *eviction
	proved.Proof = proof
	w.Evictions[slices.Index(w.Evictions, eviction)] = &proved
}

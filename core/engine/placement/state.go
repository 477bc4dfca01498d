package placement

import (
	"cmp"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// defaultPriority orders services whose file cannot be read.
const defaultPriority = 50

func (s *Input) service(path spec.Path) *Service {
	i, found := slices.BinarySearchFunc(s.Services, path, func(svc *Service, path spec.Path) int {
		return cmp.Compare(svc.Path, path)
	})
	if !found {
		return nil
	}
	return s.Services[i]
}

// fewNodes are searched faster than a map of them is built.
const fewNodes = 8

func (s *Input) indexed() *Input {
	if len(s.Nodes) <= fewNodes {
		return s
	}
	indexed := *s
	indexed.positions = make(map[string]int, len(s.Nodes))
	for i := range s.Nodes {
		indexed.positions[s.Nodes[i].Name] = i
	}
	return &indexed
}

func (s *Input) nodeIndex(name string) int {
	if i, indexed := s.positions[name]; indexed {
		return i
	}
	for i := range s.Nodes {
		if s.Nodes[i].Name == name {
			return i
		}
	}
	return -1
}

func (s *Input) node(name string) *Node {
	if i := s.nodeIndex(name); i >= 0 {
		return &s.Nodes[i]
	}
	return nil
}

func (s *Input) eviction(node string, epoch cluster.Epoch) *cluster.Eviction {
	for _, eviction := range s.Evictions {
		if eviction.Epoch == epoch && eviction.Node == node {
			return eviction
		}
	}
	return nil
}

// live also asks the eviction records, which may be newer than the node's state.
func (s *Input) live(node *Node) bool {
	return node != nil && (node.State == cluster.Active || node.State == cluster.Leaving) &&
		s.eviction(node.Name, node.Epoch) == nil
}

// takeable is the one test of whether a slot may be given to a node.
func (s *Input) takeable(slot *cluster.Slot) bool {
	if !slot.Held() {
		return true
	}
	eviction := s.eviction(slot.Owner, slot.Epoch)
	return eviction != nil && eviction.Proof.Covers(slot.Proof)
}

// owner is the live node that holds the slot in its current epoch, or nil.
func (s *Input) owner(slot *cluster.Slot) *Node {
	if !slot.Held() {
		return nil
	}
	if node := s.node(slot.Owner); s.live(node) && node.Epoch == slot.Epoch {
		return node
	}
	return nil
}

// runner is the slot's owner if it has finished starting, or nil.
func (s *Input) runner(svc *Service, slot *cluster.Slot) *Node {
	if svc.phase(slot) != cluster.Running {
		return nil
	}
	return s.owner(slot)
}

// slotOn is the slot that the node holds in its current epoch, or nil.
func (s *Input) slotOn(svc *Service, node *Node) *cluster.Slot {
	for _, slot := range svc.Slots {
		if slot.Owner == node.Name && slot.Epoch == node.Epoch && slot.Held() && s.live(node) {
			return slot
		}
	}
	return nil
}

// mayRunOn reports whether any epoch of the node may still be running the service.
func (s *Input) mayRunOn(svc *Service, node string) bool {
	return slices.ContainsFunc(svc.Slots, func(slot *cluster.Slot) bool {
		return slot.Owner == node && !s.takeable(slot)
	})
}

func (s *Input) runsOn(svc *Service, node *Node) bool {
	slot := s.slotOn(svc, node)
	return slot != nil && svc.phase(slot) == cluster.Running
}

func (s *Input) upOn(svc *Service, node *Node) bool {
	return s.runsOn(svc, node) && available(svc.Instances[node.Name])
}

// available reports whether a running instance counts as up. One with nothing
// to test does, and so does one whose resources are all standby ones and up.
func available(report *cluster.Instance) bool {
	if report.Avail == spec.StandbyUp {
		return len(report.Resources) > 0 && !slices.ContainsFunc(report.Resources, func(r cluster.ResourceStatus) bool {
			return !r.Optional && r.Status == spec.Down
		})
	}
	return report.Avail == spec.Up || report.Avail == spec.NotApplicable
}

func (s *Input) clusterFrozen() bool { return len(s.Nodes) > 0 && s.Nodes[0].FrozenWithCluster }

// emptying nodes give up what they run.
func (n *Node) emptying() bool { return n.Drained || n.State == cluster.Leaving }

// report is what the node says of the service in its current epoch, or nil.
func (s *Service) report(node *Node) *cluster.Instance {
	if report := s.Instances[node.Name]; report != nil && report.Epoch == node.Epoch {
		return report
	}
	return nil
}

// phase is what the owner is doing under this slot. It is Idle until the report
// has caught up with the slot. A failed start or stop counts whatever its token.
func (s *Service) phase(slot *cluster.Slot) cluster.Phase {
	report := s.Instances[slot.Owner]
	if report == nil || report.Epoch != slot.Epoch || report.Token != slot.Token && !failedPhase(report.Phase) {
		return cluster.Idle
	}
	return report.Phase
}

func failedPhase(phase cluster.Phase) bool {
	return phase == cluster.StartFailed || phase == cluster.StopFailed
}

func active(report *cluster.Instance) bool {
	return report != nil && report.Phase != cluster.Idle && report.Phase != ""
}

// lastSlot is the slot taken most recently, or nil.
func (s *Service) lastSlot() *cluster.Slot {
	var last *cluster.Slot
	for _, slot := range s.Slots {
		if last == nil || slot.Token > last.Token {
			last = slot
		}
	}
	return last
}

func (s *Service) heldSlots() int {
	held := 0
	for _, slot := range s.Slots {
		if slot.Held() {
			held++
		}
	}
	return held
}

// failures counts those on the node that no clear has voided, and gives the
// latest final one.
func (s *Service) failures(node string) (count int, final *cluster.Failure) {
	report := s.Instances[node]
	if report == nil {
		return 0, nil
	}
	for i := range report.Failures {
		// A report may know of a clear that the intent at hand does not show yet.
		if failure := &report.Failures[i]; failure.Cleared >= s.Intent.ClearedFor(node).Cleared {
			count++
			if failure.Final {
				final = failure
			}
		}
	}
	return count, final
}

func (s *Service) priority() int {
	if s.Policy == nil {
		return defaultPriority
	}
	return s.Policy.Priority
}

func (s *Service) subgroups() []spec.Path {
	if s == nil || s.Policy == nil {
		return nil
	}
	return s.Policy.Subgroups
}

func (s *Service) softRelations() []spec.Path {
	if s.Policy == nil {
		return nil
	}
	return slices.Concat(s.Policy.SoftAffinity, s.Policy.SoftAntiAffinity)
}

func (s *Service) flex() bool { return s.Policy != nil && s.Policy.Topology == spec.Flex }

func (s *Service) disabledOn(node string) bool {
	return s.Policy != nil && slices.Contains(s.Policy.DisabledOn, node)
}

// keptDown services are kept down by an operator or by their failures.
func (s *Service) keptDown() bool {
	return s.Intent.Stopped || s.Intent.Deleting || s.Intent.Failed != ""
}

// placing is the pending request if it is one that placement carries out, or nil.
func (s *Service) placing() *cluster.Request {
	if s.Intent.Request.Places() {
		return s.Intent.Request
	}
	return nil
}

// owedByMove reports whether the slot was released in order to be taken elsewhere.
func (s *Service) owedByMove(slot *cluster.Slot) bool {
	return slot.Released == cluster.ReleaseMoved && (s.flex() || slot == s.lastSlot())
}

// command is the command line that applies a verb to the service.
func (s *Service) command(verb string) string { return "holdfast " + verb + " " + string(s.Path) }

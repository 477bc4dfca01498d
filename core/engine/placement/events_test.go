package placement

import (
	"flag"
	"os"
	"testing"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// TestMain fixes the seed of the property tests. -rapid.seed overrides it.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "400", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func clusterOf(names ...string) *world {
	w := newWorld(&Input{Domains: map[string]spec.Domain{}})
	for _, name := range names {
		w.Nodes = append(w.Nodes, Node{Name: name, State: cluster.Active, Epoch: 1})
	}
	return w
}

// add appends a service that every node has reported down.
func (w *world) add(path spec.Path, policy *spec.Policy) *Service {
	svc := &Service{Path: path, Policy: policy, Intent: cluster.Intent{Probe: 1}, Instances: map[string]*cluster.Instance{}}
	for i := range w.Nodes {
		w.catchUp(svc, &w.Nodes[i])
		svc.Instances[w.Nodes[i].Name].Proof = spec.ProofLease
	}
	w.Services = append(w.Services, svc)
	return svc
}

func (w *world) hold(svc *Service, node string) *cluster.Slot {
	number := 0
	for svc.slot(number) != nil && svc.slot(number).Held() {
		number++
	}
	w.take(svc, Start{Slot: number, Node: node})
	return svc.slot(number)
}

func (w *world) request(svc *Service, request cluster.Request) {
	request.ID, request.Before = svc.Intent.Outcome.Request+1, w.token
	svc.Intent.Request = &request
	svc.Intent.Stopped = svc.Intent.Stopped && request.Kind != cluster.RequestStart
}

func (s *Service) noteFailure(node string, final bool) {
	report := s.edit(node)
	report.Failures = append(report.Failures[:len(report.Failures):len(report.Failures)], cluster.Failure{
		Resource: "app#1", Reason: "exit status 1", Final: final, Cleared: s.Intent.Cleared,
		Expires: time.Date(2030, 1, 2, 3, len(report.Failures), 0, 0, time.UTC),
	})
}

// giveUp is a node's own stop and release after a failure.
func (s *Service) giveUp(slot *cluster.Slot) {
	s.noteFailure(slot.Owner, true)
	s.rest(slot.Owner)
	s.Instances[slot.Owner].Token = slot.Token
	s.release(slot.Number, cluster.ReleaseFailed)
}

func (s *Service) clear() {
	s.Intent.Cleared++
	s.Intent.Failed = ""
}

func (w *world) rejoin(node *Node) {
	node.State = cluster.Active
	node.Epoch++
}

// cleanUp is what a node does for one service once it is back.
func (w *world) cleanUp(svc *Service, node *Node) {
	for _, slot := range svc.Slots {
		if slot.Held() && slot.Owner == node.Name && slot.Epoch < node.Epoch {
			svc.release(slot.Number, cluster.ReleaseLost)
		}
	}
	w.catchUp(svc, node)
}

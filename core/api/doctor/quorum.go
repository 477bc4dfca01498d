package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
)

const joinWitness = "join a witness: an agent with --witness on one more machine"

// quorum finds the losses that would leave the members, or Consul, without a majority.
func (e *examination) quorum() {
	if e.Pair != nil {
		e.pair()
		return
	}
	e.evenMembers()
	if len(e.live) > 1 {
		e.consulServers()
	}
}

func (e *examination) evenMembers() {
	n, fix := len(e.live), joinWitness
	switch {
	case n == 0 || n%2 == 1:
		return
	case n < len(e.Nodes):
		fix = "bring the missing nodes back"
	case slices.ContainsFunc(e.live, func(node report.Node) bool { return node.Witness }):
		fix = "add a node, or take a witness away"
	}
	e.add(Finding{
		Warning, CheckWitness, "", "",
		fmt.Sprintf("with %d members, losing half leaves no majority to keep services up while Consul elects a leader", n), fix,
	})
}

func (e *examination) consulServers() {
	if consul := e.Input.Consul; consul != nil && len(consul.Servers) < 3 {
		fix := "run Consul servers on 3 or 5 machines"
		if consul.Managed {
			fix = "have three nodes up, of which one may be a witness; `holdfast cluster consul` shows what is pending"
		}
		e.add(Finding{
			Problem, CheckConsul, "", "",
			fmt.Sprintf("Consul has %d of the 3 servers that it needs to outlast one; without Consul nothing fails over", len(consul.Servers)), fix,
		})
		return
	}
	for _, node := range e.live {
		if loss := e.Input.QuorumLossWithout(node.Name); loss != nil {
			e.add(Finding{
				Problem, CheckConsul, node.Name, "", fmt.Sprintf("nothing would fail over if %s failed: %s", node.Name, loss.Reason),
				"bring the missing Consul servers back",
			})
		}
	}
}

func (e *examination) pair() {
	lacking := slices.DeleteFunc(slices.Clone(e.Pair.Nodes), func(name string) bool { return e.Input.FindNode(name).HasFenceDevice })
	if len(lacking) > 0 {
		e.add(Finding{
			Problem, CheckFencing, "", "",
			"a pair needs a fence device or a witness to fail over unattended, and no device can switch off " + strings.Join(lacking, " or "),
			"add a [fence#NAME] power device to cluster.conf, or " + joinWitness,
		})
	}
	switch {
	case e.Pair.State == report.PairAlone:
		away, fix := e.Pair.Away[0], "switch it on and start its agent; it rejoins by itself"
		if e.Input.FindNode(away).Drained {
			fix = "with its agent running, run `holdfast node undrain " + away + "`"
		}
		e.add(Finding{Warning, CheckPair, away, "", "the pair is not redundant without " + away, fix})
	case e.Pair.State != report.PairRedundant:
		e.add(Finding{
			Warning, CheckPair, "", "", "the pair is not redundant yet: one node lacks Consul's data or its vote",
			"wait some seconds; `holdfast cluster consul` shows what is pending",
		})
	case len(lacking) == 0:
		e.add(Finding{
			Warning, CheckWitness, "", "", "after the loss of either node, a pair starts and moves nothing until that node is fenced", joinWitness,
		})
	}
}

// withQuorum supposes that Consul outlasts the loss of any node. Where it would not, that is one finding, not one for each service.
func withQuorum(input *placement.Input) *placement.Input {
	supposed := *input
	supposed.Consul, supposed.Nodes = nil, slices.Clone(input.Nodes)
	for i := range supposed.Nodes {
		if node := &supposed.Nodes[i]; node.Partner.Node != "" {
			node.Partner.Ready, node.HasFenceDevice = true, true
		}
	}
	return &supposed
}

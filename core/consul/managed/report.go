package managed

import (
	"cmp"
	"context"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/holdfast-ha/holdfast/core/consul"
)

// Role is what a node is in Consul.
type Role string

// The roles.
const (
	Leader Role = "leader"
	Server Role = "server"
	// Nonvoter is a server that is not in the quorum at present.
	Nonvoter Role = "server without a vote"
	Client   Role = "client"
)

// Report describes the managed Consul.
type Report struct {
	// Nodes is empty if Consul does not answer.
	Nodes []NodeReport
	// Tolerates is how many more servers may fail.
	Tolerates int
	// Pending is what holdfast is still doing to it, or waits for.
	Pending string
	// Trouble says why Consul does not answer on this node, and Remedy what to do. LastLines are from Log.
	Trouble, Remedy, Log string
	LastLines            []string
}

// NodeReport is one node of a [Report].
type NodeReport struct {
	Name  string
	Role  Role
	Alive bool
}

// Report asks Consul.
func (k *Keeper) Report(ctx context.Context) Report {
	limited, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	_, s, err := k.survey(limited)
	if err != nil {
		return k.troubleReport(ctx, consul.Plain(err))
	}
	report, voters, alive := Report{Pending: cmp.Or(s.next().what, s.awaited())}, 0, 0
	for _, p := range s.membership.Nodes {
		node, seat := NodeReport{Name: p.Name, Role: Client, Alive: s.gossiping[p.Name]}, s.seats[p.id()]
		switch {
		case seat.leader:
			node.Role = Leader
		case seat.voter:
			node.Role = Server
		case p.Server:
			node.Role = Nonvoter
		}
		if seat.voter {
			if voters++; node.Alive {
				alive++
			}
		}
		report.Nodes = append(report.Nodes, node)
	}
	report.Tolerates = max(0, alive-voters/2-1)
	return report
}

// awaited names the nodes that are on their way up. A member that has gone down is not, and may stay off for any time.
func (s situation) awaited() string {
	if !s.InTouch {
		return "waiting for this node to join"
	}
	if late := s.parties(func(p Party) bool { return !s.Joined[p.Name] }); len(late) > 0 {
		return "waiting for " + names(late) + " to come up after `cluster join`: start the agent there, and see `holdfast status` there"
	}
	if late := s.parties(func(p Party) bool { return s.Live[p.Name] && !s.gossiping[p.Name] }); len(late) > 0 {
		return "waiting for Consul to come up on " + names(late) + ": see `holdfast cluster consul` there"
	}
	if late := s.parties(func(p Party) bool { return s.Partners[p.Name].Node != "" && !s.Partners[p.Name].Ready }); len(late) > 0 {
		return "waiting for " + names(late) + " to be ready to carry on alone"
	}
	return ""
}

func (k *Keeper) troubleReport(ctx context.Context, cause error) Report {
	report := Report{Nodes: []NodeReport{}, Trouble: cause.Error(), Log: k.path(logFiles)}
	f := k.failure.Load()
	switch silent := k.silentServers(ctx); {
	case f != nil && f.log == "":
		report.Trouble, report.Log, report.Remedy = string(k.absence()), "", "put that right; the agent keeps trying"
	case f != nil:
		report.Trouble, report.Log, report.LastLines = string(k.absence()), f.log, f.lines
		report.Remedy = "if its data is damaged, run `holdfast node repair-consul` here; for any other cause, the agent keeps trying"
		if k.onlyServer() {
			report.Remedy = "no other server has its data; if that is damaged, " + recoverAdvice
		}
	case silent != "":
		report.Remedy = "this node does not hear the servers on " + silent + ": check the network, and run `holdfast cluster consul` there. " +
			"If they are lost for good, run `holdfast node confirm-down NODE` here for each, and then `holdfast cluster recover`"
	}
	report.Pending = "waiting for Consul to answer: " + report.Trouble
	return report
}

// silentServers asks Consul's gossip, which works without a quorum.
func (k *Keeper) silentServers(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	s := situation{membership: k.Membership()}
	client, err := k.clientAs(s.membership.localToken())
	if err == nil {
		s.gossiping, err = gossipOf(ctx, client)
	}
	if err != nil || len(s.gossiping) == 0 {
		return ""
	}
	return names(s.parties(func(p Party) bool { return p.Server && !s.gossiping[p.Name] }))
}

func gossipOf(ctx context.Context, client *api.Client) (map[string]bool, error) {
	members, err := membersOf(ctx, client)
	alive := map[string]bool{}
	for _, member := range members {
		alive[member.Name] = member.Status == serfAlive
	}
	return alive, err
}

func membersOf(ctx context.Context, client *api.Client) (members []api.AgentMember, err error) {
	_, err = client.Raw().Query("/v1/agent/members", &members, new(api.QueryOptions).WithContext(ctx))
	return members, err
}

package managed

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// Standing is the membership as an agent sees it.
type Standing struct {
	// InTouch is set while the agent is a member whose heartbeats Consul confirms.
	InTouch bool
	// Allowed holds keys. The others hold names.
	Allowed      map[string]bool
	Joined, Live map[string]bool
	// Counted are the nodes that are live, or on whose vouches a live one counts.
	Counted map[string]bool
	// MayPair is set once all members' builds can form a pair. Partners are those that the live members' terms name.
	MayPair  bool
	Partners map[string]cluster.Partner
	// Resting is the node that has left a pair while it is drained, if one has.
	Resting string
}

// seat is a server's place in Raft.
type seat struct{ voter, leader bool }

// situation is all that the next step depends on.
type situation struct {
	Standing
	membership Membership
	// seats are by Consul's id, and gossiping by name.
	seats     map[string]seat
	gossiping map[string]bool
}

// step is one change on the way to a settled Consul. Without an action, it is a wait.
type step struct {
	// what is empty if Consul is settled.
	what string
	// unseat is taken out of Raft before the Consul membership is amended.
	unseat         string
	promote        []Party
	demote         Party
	replaceSecrets bool
	deleteToken    bool
}

func serversFor(nodes int, mayPair bool) int {
	switch {
	case nodes >= 5:
		return 5
	case nodes >= 3:
		return 3
	case nodes == 2 && mayPair:
		return 2
	}
	return 1
}

func (s situation) parties(keep func(Party) bool) []Party {
	return slices.DeleteFunc(slices.Clone(s.membership.Nodes), func(p Party) bool { return !keep(p) })
}

func names(parties []Party) string {
	var all []string
	for _, party := range parties {
		all = append(all, party.Name)
	}
	return strings.Join(all, ", ")
}

// formerSeat is the id of one whose node is no server any more, if there is one.
func (s situation) formerSeat() string {
	for _, id := range slices.Sorted(maps.Keys(s.seats)) {
		if !slices.ContainsFunc(s.membership.servers(), func(p Party) bool { return p.id() == id }) {
			return id
		}
	}
	return ""
}

// next puts the quorum first, and the secrets second.
func (s situation) next() step {
	if gone := s.parties(func(p Party) bool { return !s.Allowed[p.Key] }); len(gone) > 0 {
		return step{what: "locking out " + names(gone)}
	}
	servers := s.membership.servers()
	if id := s.formerSeat(); id != "" {
		return step{what: "taking a former server out of the quorum", unseat: id}
	}
	wanted := serversFor(len(s.parties(func(p Party) bool { return s.Joined[p.Name] })), s.MayPair)
	clients := s.parties(func(p Party) bool { return !p.Server && !p.ShutOut && s.Live[p.Name] && p.Name != s.Resting })
	if late := s.parties(func(p Party) bool { return p.ShutOut && s.Live[p.Name] }); len(late) > 0 {
		return step{what: "waiting for Consul to restart as a client on " + names(late)}
	}
	added := min(wanted-len(servers), len(clients))
	if wanted != 2 { // but for a pair, an even number of servers is no better than one fewer
		added -= 1 - (len(servers)+added)%2
	}
	if added > 0 {
		if late := s.parties(func(p Party) bool { return s.unprepared(p, wanted == 2) }); len(late) > 0 {
			return step{what: "waiting for " + names(late) + " to learn of the new servers"}
		}
		return step{what: "making servers of " + names(clients[:added]), promote: clients[:added]}
	}
	if late := s.parties(func(p Party) bool { return p.Server && s.Live[p.Name] && !s.seats[p.id()].voter }); len(late) > 0 {
		return step{what: "waiting for Consul to give a vote to " + names(late)}
	}
	if len(servers) > wanted {
		spare := s.parties(func(p Party) bool { return p.Server && !s.seats[p.id()].leader })
		slices.Reverse(spare)
		surplus := spare[max(0, slices.IndexFunc(spare, func(p Party) bool { return !s.Live[p.Name] }))]
		return step{what: "making a client of " + surplus.Name, unseat: surplus.id(), demote: surplus}
	}
	return s.nextForSecrets()
}

// unprepared reports whether a node holds up new servers. The first of a pair must be ready to lose
// the second before that gets a vote. Neither of a pair may count on going on alone once a third has one.
func (s situation) unprepared(p Party, forPair bool) bool {
	if forPair {
		return p.Server && !s.Partners[p.Name].Ready
	}
	return s.Partners[p.Name].Node != ""
}

func (s situation) nextForSecrets() step {
	switch {
	case s.membership.RetiredToken != "":
		// A Consul that has yet to restart would create the old token again.
		if late := s.parties(func(p Party) bool { return s.Live[p.Name] && !s.gossiping[p.Name] }); len(late) > 0 {
			return step{what: "waiting for Consul to restart with the new secrets on " + names(late)}
		}
		return step{what: "deleting the old token", deleteToken: true}
	case !s.membership.Exposed:
		return step{}
	}
	// While Consul restarts, the leases rest on vouches alone.
	for _, name := range slices.Sorted(maps.Keys(s.Counted)) {
		if len(s.parties(func(p Party) bool { return p.Name == name && s.Live[name] })) == 0 {
			return step{what: fmt.Sprintf("waiting for the lease of %s to end, before the secrets are replaced", name)}
		}
	}
	// Nobody would restart such a Consul, and the others could not follow it as their leader.
	if alone := s.parties(func(p Party) bool { return s.gossiping[p.Name] && !s.Live[p.Name] }); len(alone) > 0 {
		return step{
			what: "waiting for the agent to be started, or the machine to be turned off, before the secrets are replaced: " + names(alone),
		}
	}
	return step{what: "replacing the secrets", replaceSecrets: true}
}

// checkLoss refuses to do without nodes that the quorum needs.
func (s situation) checkLoss(lost []string) error {
	voters := 0
	for _, seat := range s.seats {
		if seat.voter {
			voters++
		}
	}
	voting := func(p Party) bool { return s.seats[p.id()].voter }
	going := s.parties(func(p Party) bool { return voting(p) && slices.Contains(lost, p.Name) })
	staying := s.parties(func(p Party) bool { return voting(p) && s.Live[p.Name] && !slices.Contains(lost, p.Name) })
	if len(going) == 1 && voters == 2 {
		return fmt.Errorf("%s runs one of Consul's two servers; first stop its agent, or run `holdfast node fence %[1]s`", going[0].Name)
	}
	if len(going) > 0 && 2*len(staying) <= voters {
		return fmt.Errorf("without %s, Consul would have %d of its %d servers, which is no majority; "+
			"first bring the others up, or join more nodes", names(going), len(staying), voters)
	}
	return nil
}

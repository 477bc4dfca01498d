package lease

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// VotedOut reports whether votes are enough to evict the member whose heartbeat
// has this index (rule 8). Any majority that could vouch for it then includes a
// peer that has stopped doing so. There is at most one vote a voter.
func VotedOut(member *cluster.Member, heartbeat uint64, votes []*cluster.Vote) bool {
	against := 0
	for _, vote := range votes {
		if vote.Target == member.Node && vote.Heartbeat == heartbeat && slices.Contains(member.Terms.Peers, vote.Voter) {
			against++
		}
	}
	return member.Live() && 2*against >= len(member.Terms.Peers)+1
}

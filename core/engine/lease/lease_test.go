package lease

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// at counts seconds from a moment well after the boot.
func at(seconds float64) boottime.Time {
	return boottime.Time(time.Hour + time.Duration(seconds*1000+0.5)*time.Millisecond)
}

func peer(name string) cluster.Peer { return cluster.Peer{Node: name, Since: 1} }

func terms(seconds time.Duration, peers ...string) cluster.Terms {
	t := cluster.Terms{Lease: cluster.Duration(seconds * time.Second)}
	for _, name := range peers {
		t.Peers = append(t.Peers, peer(name))
	}
	return t
}

// n1 is the member that the voters look at.
func n1(state cluster.MemberState, terms cluster.Terms) *cluster.Member {
	return &cluster.Member{Node: "n1", State: state, Epoch: 1, Terms: terms}
}

// watching has seen a heartbeat with a lease of 10 s at 0, under index 5.
func watching() *Voter {
	v := NewVoter()
	v.Observe(at(0), n1(cluster.Active, terms(10, "n2", "n3")), 5)
	return v
}

func healthy(now boottime.Time) Standing {
	return Standing{Lease: 3 * time.Second, HeartbeatSent: now, InTouchSince: at(0), HoldsLease: true}
}

func votes(v *Voter, seconds float64) bool {
	_, against := v.Judge(at(seconds), healthy(at(seconds)), "n1")
	return against
}

func vouches(v *Voter, seconds float64) bool {
	return v.Vouch(at(seconds), healthy(at(seconds)), "n1", 1)
}

func TestRule1OnlyAConfirmedHeartbeatStatesTerms(t *testing.T) {
	old, next := terms(10, "n2"), terms(10, "n2", "n3")
	h := NewHolder(old, at(0))
	require.True(t, h.Propose(at(1), next))
	h.Confirmed(old, at(1))
	require.Equal(t, old, h.Terms())
	h.Confirmed(next, at(2))
	require.Equal(t, next, h.Terms())
	_, pending := h.Proposed()
	require.False(t, pending)
}

func TestRule2OnlyNamedPeersVouch(t *testing.T) {
	h := NewHolder(terms(10, "n2", "n3"), at(0))
	h.Vouched(peer("n4"), at(5))
	h.Vouched(cluster.Peer{Node: "n2", Since: 2}, at(5))
	require.Equal(t, at(10), h.Deadline(at(6)))
}

func TestRule3DeadlineCountsFromTheLaterOfHeartbeatAndVouch(t *testing.T) {
	h := NewHolder(terms(10, "n2", "n3"), at(0))
	h.Confirmed(h.Terms(), at(2))
	h.Vouched(peer("n2"), at(1))
	require.Equal(t, at(12), h.Deadline(at(9)))
	h.Vouched(peer("n2"), at(4))
	h.Vouched(peer("n2"), at(3)) // a late answer
	require.Equal(t, at(14), h.Deadline(at(9)))
}

func TestRule3VouchesNeedAStrictMajority(t *testing.T) {
	for members, needed := range map[int]int{2: 1, 3: 1, 4: 2, 5: 2, 6: 3, 7: 3} {
		names := []string{"n2", "n3", "n4", "n5", "n6", "n7"}[:members-1]
		h := NewHolder(terms(10, names...), at(0))
		for i, name := range names[:needed] {
			require.Equal(t, at(10), h.Deadline(at(9)), "%d of %d members", i+1, members)
			h.Vouched(peer(name), at(float64(1+i)))
		}
		require.Equal(t, at(11), h.Deadline(at(9)), "the oldest of the majority counts")
	}
}

func TestRule3ANodeWithoutPeersIsItsOwnMajority(t *testing.T) {
	require.Equal(t, at(1010), NewHolder(terms(10), at(0)).Deadline(at(1000)))
	require.False(t, VotedOut(n1(cluster.Active, terms(10)), 5, against(5, "n2", "n3")))
}

func TestRule4TheShorterLeaseHoldsDuringAChange(t *testing.T) {
	for _, change := range [][2]time.Duration{{60, 3}, {3, 60}} {
		h := NewHolder(terms(change[0], "n2"), at(0))
		require.True(t, h.Propose(at(1), terms(change[1], "n2")))
		require.Equal(t, at(3), h.Deadline(at(1)))
	}
}

func TestRule4BothMajoritiesAreNeededDuringAChange(t *testing.T) {
	for _, order := range [][2]string{{"n2", "n3"}, {"n3", "n2"}} {
		h := NewHolder(terms(10, "n2"), at(0))
		require.True(t, h.Propose(at(1), terms(10, "n3")))
		h.Vouched(peer(order[0]), at(4))
		require.Equal(t, at(10), h.Deadline(at(5)))
		h.Vouched(peer(order[1]), at(3))
		require.Equal(t, at(13), h.Deadline(at(5)))
	}
}

func TestRule4AChangeWaitsForARenewalAndForTheLastChange(t *testing.T) {
	h := NewHolder(terms(60, "n2"), at(0))
	require.False(t, h.Propose(at(30), terms(3, "n2")), "the lease would end at once")
	h.Confirmed(h.Terms(), at(30))
	require.True(t, h.Propose(at(30), terms(3, "n2")))
	require.False(t, h.Propose(at(30), terms(5, "n2")))
}

func TestRule5AVoteWaitsForTheHeartbeatsLeaseAndMargin(t *testing.T) {
	v := watching()
	v.Observe(at(4), n1(cluster.Active, terms(10, "n2", "n3")), 5)
	v.Observe(at(4), n1(cluster.Active, terms(1, "n2", "n3")), 4)
	require.False(t, votes(v, 10.999))
	heartbeat, against := v.Judge(at(11), healthy(at(11)), "n1")
	require.True(t, against)
	require.EqualValues(t, 5, heartbeat)
}

func TestRule5AVoteWaitsAsLongAfterAVouch(t *testing.T) {
	v := watching()
	require.True(t, vouches(v, 9))
	require.False(t, votes(v, 19.999))
	require.True(t, votes(v, 20))
}

func TestRule5OnlyASettledNodeInTouchVotes(t *testing.T) {
	for name, spoil := range map[string]func(*Standing){
		"its heartbeats are not confirmed": func(s *Standing) { s.HeartbeatSent = at(1) },
		"it has no lease":                  func(s *Standing) { s.HoldsLease = false },
		"it has just regained its lease":   func(s *Standing) { s.Regained = at(9) },
		"it has just got through again":    func(s *Standing) { s.Reconnected = at(10.6) },
	} {
		v, own := watching(), healthy(at(11))
		spoil(&own)
		_, against := v.Judge(at(11), own, "n1")
		require.False(t, against, name)
		require.True(t, vouches(v, 11), name)
	}
}

func TestRule5OnlyASilenceOfConsulAndAllPeersEndsInAReconnection(t *testing.T) {
	h := NewHolder(terms(10, "n2", "n3"), at(0))
	h.Vouched(peer("n2"), at(4))
	h.Confirmed(h.Terms(), at(8))
	require.Zero(t, h.Reconnected(), "an election does not put a vote off")
	h.Vouched(peer("n3"), at(14))
	h.Confirmed(h.Terms(), at(15))
	require.Equal(t, at(14), h.Reconnected())
}

func TestRule6AVoterVouchesNoMoreUntilANewerHeartbeat(t *testing.T) {
	v := watching()
	require.True(t, votes(v, 11))
	require.False(t, vouches(v, 11))
	v.Observe(at(12), n1(cluster.Active, terms(10, "n2", "n3")), 6)
	require.False(t, votes(v, 12))
	require.True(t, vouches(v, 12))
}

func TestRule7ARestartedVoterKeepsToItsVote(t *testing.T) {
	v := watching()
	v.Recall(against(4, "n2")[0])
	require.True(t, vouches(v, 1))
	v.Recall(against(5, "n2")[0])
	require.False(t, vouches(v, 1))
}

func TestRule7NobodyVouchesForAnEpochThatIsUnseenOrOver(t *testing.T) {
	require.False(t, vouches(NewVoter(), 1))
	require.False(t, watching().Vouch(at(1), healthy(at(1)), "n1", 2))
	for _, state := range []cluster.MemberState{cluster.Evicted, cluster.Left} {
		v := watching()
		v.Observe(at(1), n1(state, terms(10, "n2", "n3")), 6)
		require.False(t, vouches(v, 1))
		require.False(t, votes(v, 100))
	}
}

func against(heartbeat uint64, voters ...string) (votes []*cluster.Vote) {
	for _, voter := range voters {
		votes = append(votes, &cluster.Vote{Voter: peer(voter), Target: "n1", Heartbeat: heartbeat})
	}
	return votes
}

func TestRule8OnlyNamedPeersVotesAgainstTheCurrentHeartbeatCount(t *testing.T) {
	member := n1(cluster.Active, terms(10, "n2", "n3"))
	require.True(t, VotedOut(member, 5, against(5, "n2", "n3")))
	require.False(t, VotedOut(n1(cluster.Evicted, member.Terms), 5, against(5, "n2", "n3")))
	for _, void := range []cluster.Vote{
		{Voter: peer("n3"), Target: "n1", Heartbeat: 4},
		{Voter: peer("n3"), Target: "n4", Heartbeat: 5},
		{Voter: peer("n4"), Target: "n1", Heartbeat: 5},
		{Voter: cluster.Peer{Node: "n3", Since: 2}, Target: "n1", Heartbeat: 5},
	} {
		require.False(t, VotedOut(member, 5, append(against(5, "n2"), &void)), "%+v", void)
	}
}

func TestRule8VotesEvictExactlyWhenTheRestCannotVouch(t *testing.T) {
	var names []string
	for members := 2; members <= 9; members++ {
		names = append(names, fmt.Sprint("n", members))
		for voters := range members {
			h := NewHolder(terms(10, names...), at(0))
			for _, name := range names[voters:] {
				h.Vouched(peer(name), at(5))
			}
			evicted := VotedOut(n1(cluster.Active, h.Terms()), 5, against(5, names[:voters]...))
			require.Equal(t, h.Deadline(at(6)) == at(10), evicted, "%d votes among %d members", voters, members)
		}
	}
}

func TestTimeoutRunsOutOnlyWhileTheVoterReachesConsul(t *testing.T) {
	require.True(t, vouches(watching(), 60))
	require.False(t, vouches(watching(), 61))
	require.True(t, watching().Vouch(at(9000), healthy(at(1)), "n1", 1), "Consul is down for all")
	back := healthy(at(9000))
	back.InTouchSince = at(8999)
	require.True(t, watching().Vouch(at(9000), back, "n1", 1), "Consul has just come back")
}

func TestEveryLeaseLeavesTimeForTheCut(t *testing.T) {
	for length := Shortest; length <= Default; length += time.Millisecond {
		terms := cluster.Terms{Lease: cluster.Duration(length), Peers: []cluster.Peer{{Node: "n2"}, {Node: "n3"}}}
		voter := NewVoter()
		voter.Observe(at(1), &cluster.Member{Node: "n1", State: cluster.Active, Terms: terms}, 1)
		due, _ := voter.Due("n1")
		require.Equal(t, max(length/10, 50*time.Millisecond), due.Sub(NewHolder(terms, at(1)).Deadline(at(1))), length)
	}
}

func TestLeaseMustBeInRange(t *testing.T) {
	require.NoError(t, Check(Shortest))
	require.NoError(t, Check(Longest))
	require.ErrorContains(t, Check(Shortest-1), "250ms to 5m0s")
	require.Error(t, Check(Longest+1))
}

func TestNodesChooseEachOtherAndALossChangesOnlyItsNeighbours(t *testing.T) {
	chosenAmong := func(names []string) map[string][]string {
		chosen := map[string][]string{}
		for _, name := range names {
			var others []cluster.Peer
			for _, other := range names {
				if other != name {
					others = append(others, cluster.Peer{Node: other})
				}
			}
			for _, peer := range Choose(name, others, DefaultMaxPeers) {
				chosen[name] = append(chosen[name], peer.Node)
			}
		}
		return chosen
	}
	for _, size := range []int{2, 17, 18, 100} {
		var names []string
		for i := range size {
			names = append(names, fmt.Sprintf("node%03d", i))
		}
		before, after := chosenAmong(names), chosenAmong(names[1:])
		for _, name := range names[1:] {
			require.Len(t, before[name], min(size-1, DefaultMaxPeers))
			require.IsIncreasing(t, before[name])
			for _, peer := range before[name] {
				require.Contains(t, before[peer], name)
			}
			require.Equal(t, slices.Contains(before[name], names[0]), !slices.Equal(before[name], after[name]))
		}
	}
}

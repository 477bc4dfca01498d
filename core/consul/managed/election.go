package managed

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

// Left to itself, Raft takes up to 5 s to replace a lost leader, and no setting shortens that. Each follower waits for
// 1 to 3 s, and until then refuses its vote. It then stands itself, in the same term as the first, so that neither wins
// and both wait for 1 to 2 s more. The keepers have one follower stand before any timer fires. Raft is safe whenever
// an election is held, so a mistake here costs only time.

const (
	// stallAfter is how long a write may take before the keeper looks for the leader.
	stallAfter = 100 * time.Millisecond
	// leaderLostAfter is more than the 500 ms after which a leader without a quorum steps down, and less than the followers' timers.
	leaderLostAfter = 600 * time.Millisecond
	// lookAgain is the least time between two looks, and how long the last voters get to answer once a majority has.
	lookAgain = 50 * time.Millisecond
)

// noticeStall makes a request, and has the keeper look for the leader if it is a write that fails or takes long.
func (k *Keeper) noticeStall(request *http.Request) (*http.Response, error) {
	if request.Method == http.MethodGet {
		return k.transport.RoundTrip(request)
	}
	defer time.AfterFunc(stallAfter, k.suspectLeader).Stop()
	response, err := k.transport.RoundTrip(request)
	if err != nil || response.StatusCode >= http.StatusInternalServerError {
		k.suspectLeader()
	}
	return response, err
}

func (k *Keeper) suspectLeader() {
	select {
	case k.stalled <- struct{}{}:
	default:
	}
}

// InspectRaft answers a keeper that has lost the leader. This node may be the one to stand, so it looks too.
func (k *Keeper) InspectRaft(ctx context.Context) (RaftState, error) {
	k.suspectLeader()
	return k.raftState(ctx)
}

func (k *Keeper) hastenElections(ctx context.Context) {
	for {
		select {
		case <-k.stalled:
			_ = sleep.For(ctx, max(k.lookForLeader(ctx), lookAgain))
		case <-ctx.Done():
			return
		}
	}
}

// lookForLeader calls an election if that is due and falls to this node. It returns how long another look would be in vain.
func (k *Keeper) lookForLeader(ctx context.Context) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	membership := k.Membership()
	self, _ := membership.party(k.public)
	if !self.Server {
		return leaderLostAfter
	}
	own, err := k.raftState(ctx)
	switch {
	case err != nil:
		return 0
	case !own.Follower || !slices.Contains(own.voters, self.id()):
		return leaderLostAfter
	case !own.lostLeader():
		return leaderLostAfter - own.Silence
	}
	others := slices.DeleteFunc(membership.servers(), func(p Party) bool { return p == self || !slices.Contains(own.voters, p.id()) })
	states := k.inspectVoters(ctx, others, len(own.voters)/2)
	if states[self.Name] = own; nominee(states, len(own.voters)) != self.Name {
		return 0
	}
	k.Log.Info("Consul has no leader: calling an election")
	k.complain("cannot call an election, so Consul will take some seconds to hold one", k.timeoutNow(ctx))
	return leaderLostAfter
}

// inspectVoters leaves out those that do not answer soon after the first that are needed.
func (k *Keeper) inspectVoters(ctx context.Context, voters []Party, needed int) map[string]RaftState {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type answer struct {
		from  string
		state RaftState
		err   error
	}
	answers, states := make(chan answer, len(voters)), map[string]RaftState{}
	for _, voter := range voters {
		go func() {
			state, err := k.Inspect(ctx, voter)
			answers <- answer{voter.Name, state, err}
		}()
	}
	for range voters {
		if a := <-answers; a.err == nil {
			if states[a.from] = a.state; len(states) == needed {
				time.AfterFunc(lookAgain, cancel)
			}
		}
	}
	return states
}

// nominee is the server that is to stand: of those with the latest log, which alone can win, the first by name. There is
// none unless a majority has lost the leader, nor if one of them still has it or stands already.
func nominee(states map[string]RaftState, voters int) (name string) {
	if 2*len(states) <= voters {
		return ""
	}
	for other, state := range states {
		if !state.lostLeader() {
			return ""
		}
		best := states[name]
		later := cmp.Or(cmp.Compare(state.LogTerm, best.LogTerm), cmp.Compare(state.LogIndex, best.LogIndex))
		if name == "" || later > 0 || later == 0 && other < name {
			name = other
		}
	}
	return name
}

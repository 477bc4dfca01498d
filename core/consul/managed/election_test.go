package managed

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOneServerStandsAndOnlyIfAMajorityHasLostTheLeader(t *testing.T) {
	type states = map[string]RaftState
	lost := func(term, index uint64) RaftState {
		return RaftState{Follower: true, Silence: leaderLostAfter, LogTerm: term, LogIndex: index}
	}
	led, standing := RaftState{Follower: true, Silence: 100 * time.Millisecond}, RaftState{Silence: time.Minute}
	for name, c := range map[string]struct {
		voters int
		states states
		want   string
	}{
		"equal logs":                {3, states{"n2": lost(2, 9), "n3": lost(2, 9)}, "n2"},
		"a longer log":              {3, states{"n2": lost(2, 9), "n3": lost(2, 10)}, "n3"},
		"a later term":              {3, states{"n2": lost(2, 10), "n3": lost(3, 9)}, "n3"},
		"the only server":           {1, states{"n2": lost(2, 9)}, "n2"},
		"cut off from all":          {3, states{"n2": lost(2, 9)}, ""},
		"cut off from the leader":   {3, states{"n2": lost(2, 9), "n3": led}, ""},
		"half of a pair":            {2, states{"n2": lost(2, 9)}, ""},
		"two of five":               {5, states{"n2": lost(2, 9), "n3": lost(2, 9)}, ""},
		"an election is being held": {5, states{"n2": standing, "n3": lost(2, 9), "n4": lost(2, 9), "n5": lost(2, 9)}, ""},
	} {
		assert.Equal(t, c.want, nominee(c.states, c.voters), name)
	}
}

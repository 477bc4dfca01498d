package managed

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// situationOf has a letter for each of n1, n2...: L leads, S is a server and C a client.
// In lower case the node is down, and with n it has never joined.
func situationOf(letters string) situation {
	s := situation{seats: map[string]seat{}, gossiping: map[string]bool{}, Standing: Standing{
		Allowed: map[string]bool{}, Joined: map[string]bool{}, Live: map[string]bool{}, Counted: map[string]bool{},
	}}
	for i, letter := range letters {
		p := Party{Name: fmt.Sprint("n", i+1), Key: fmt.Sprint("key", i+1), Server: letter == 'L' || letter == 'S' || letter == 's'}
		s.membership.Nodes, s.Allowed[p.Key], s.Joined[p.Name] = append(s.membership.Nodes, p), true, letter != 'n'
		if letter < 'a' {
			s.Live[p.Name], s.Counted[p.Name], s.gossiping[p.Name] = true, true, true
		}
		if p.Server {
			s.seats[p.id()] = seat{voter: true, leader: letter == 'L'}
		}
	}
	return s
}

func TestServersAreOneThreeOrFive(t *testing.T) {
	for letters, want := range map[string]string{
		"L": "", "LC": "", "LCn": "", "LCc": "", "LSS": "", "LSSC": "", "LSsC": "", "LSSCc": "", "LSSSSCC": "",
		"LCC":    "making servers of n2, n3",
		"LcCC":   "making servers of n3, n4",
		"LSC":    "making servers of n3",
		"LSSCC":  "making servers of n4, n5",
		"LCCCCC": "making servers of n2, n3, n4, n5",
		"LS":     "making a client of n2",
		"SL":     "making a client of n1",
		"LSSS":   "making a client of n4",
		"LsSS":   "making a client of n2",
	} {
		assert.Equal(t, want, situationOf(letters).next().what, letters)
	}
}

func TestAPairGetsAndLosesItsSecondServerOnlyWhenBothAreReady(t *testing.T) {
	paired := func(letters string, partners map[string]cluster.Partner) situation {
		s := situationOf(letters)
		s.MayPair, s.Partners = true, partners
		return s
	}
	ready := map[string]cluster.Partner{"n1": {Node: "n2", Ready: true}, "n2": {Node: "n1"}}
	assert.Equal(t, "waiting for n1 to learn of the new servers", paired("LC", nil).next().what)
	assert.Equal(t, "making servers of n2", paired("LC", ready).next().what)
	assert.Empty(t, paired("LS", ready).next().what)
	assert.Empty(t, paired("Ls", ready).next().what, "only the node that goes on alone takes the other's seat away")
	assert.Equal(t, "waiting for n1, n2 to learn of the new servers", paired("LSC", ready).next().what)
	assert.Equal(t, "making servers of n3", paired("LSC", nil).next().what)

	s := paired("LC", ready)
	s.Resting = "n2"
	assert.Empty(t, s.next().what)
	s.Resting, s.membership.Nodes[1].ShutOut = "", true
	assert.Equal(t, step{what: "waiting for Consul to restart as a client on n2"}, s.next())
}

func TestALockOutGoesStepByStep(t *testing.T) {
	s := situationOf("LSSC")
	gone := s.membership.Nodes[2]
	delete(s.Allowed, gone.Key)
	require.Equal(t, "locking out n3", s.next().what)

	s.membership.strike(func(p Party) bool { return p == gone })
	require.Equal(t, gone.id(), s.next().unseat)

	delete(s.seats, gone.id())
	require.Equal(t, "n4", names(s.next().promote))

	s.membership.Nodes[2].Server = true
	require.Equal(t, step{what: "waiting for Consul to give a vote to n4"}, s.next())

	s.seats[s.membership.Nodes[2].id()] = seat{voter: true}
	require.Contains(t, s.next().what, "waiting for the lease of n3")

	s.Live["n3"], s.Live["n2"] = false, false
	clear(s.Counted)
	require.Contains(t, s.next().what, "waiting for the agent to be started")

	s.Live["n2"] = true
	require.True(t, s.next().replaceSecrets)

	s.membership.Exposed, s.membership.RetiredToken, s.gossiping["n4"] = false, "old", false
	require.Equal(t, step{what: "waiting for Consul to restart with the new secrets on n4"}, s.next())

	s.gossiping["n4"] = true
	require.True(t, s.next().deleteToken)
}

func TestNoLockOutCostsTheQuorum(t *testing.T) {
	for _, c := range []struct {
		letters string
		lost    []string
		refused bool
	}{
		{"LC", []string{"n2"}, false},
		{"LC", []string{"n1"}, true},
		{"LS", []string{"n2"}, true},
		{"LSS", []string{"n1"}, false},
		{"LSs", []string{"n3"}, false},
		{"LSs", []string{"n2"}, true},
		{"LSsC", []string{"n4"}, false},
		{"LSSC", []string{"n2", "n3"}, true},
		{"LSSSS", []string{"n2", "n3"}, false},
	} {
		assert.Equal(t, c.refused, situationOf(c.letters).checkLoss(c.lost) != nil, "%v", c)
	}
}

func TestANodeIsAwaitedOnlyOnItsWayUp(t *testing.T) {
	s := situationOf("LSsn")
	s.InTouch = true
	assert.Contains(t, s.awaited(), "waiting for n4 to come up")
	s.Joined["n4"], s.Live["n4"] = true, true
	assert.Contains(t, s.awaited(), "waiting for Consul to come up on n4")
	s.gossiping["n4"] = true
	assert.Empty(t, s.awaited())
}

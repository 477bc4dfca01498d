package view

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/cluster"
	"github.com/holdfast-ha/holdfast/core/store"
)

// Live is the membership as one read showed it.
type Live struct {
	// Identity is nil on an empty prefix.
	Identity *cluster.Identity
	Halt     *cluster.Halt
	// Members are sorted by name.
	Members []Member
	Votes   []*cluster.Vote
}

// Member is a member record with the entry that it came in.
type Member struct {
	*cluster.Member
	Entry store.Entry
}

// ReadLive picks the membership out of entries that are sorted by key.
func ReadLive(entries []store.Entry) Live {
	live := Live{Members: make([]Member, 0, min(len(entries), 16))}
	for _, entry := range entries {
		switch record := entry.Record.(type) {
		case *cluster.Identity:
			live.Identity = record
		case *cluster.Halt:
			live.Halt = record
		case *cluster.Member:
			live.Members = append(live.Members, Member{Member: record, Entry: entry})
		case *cluster.Vote:
			live.Votes = append(live.Votes, record)
		}
	}
	return live
}

// Member returns a node's record. For a node that never joined, its record is nil
// and its entry stands for the missing key.
func (l *Live) Member(node string) (Member, bool) {
	i, found := slices.BinarySearchFunc(l.Members, node, func(m Member, node string) int { return strings.Compare(m.Node, node) })
	if !found {
		return Member{Entry: store.Entry{Key: store.MemberKey(node)}}, false
	}
	return l.Members[i], true
}

// Follows reports whether l can be a later state of the same cluster as earlier.
func (l *Live) Follows(earlier *Live) bool {
	if earlier.Identity != nil && (l.Identity == nil || *l.Identity != *earlier.Identity) {
		return false
	}
	for _, was := range earlier.Members {
		if now, _ := l.Member(was.Node); now.Entry.Index < was.Entry.Index {
			return false
		}
	}
	return true
}

// sameStanding reports whether only heartbeat counters tell two listings apart.
func (l *Live) sameStanding(other *Live) bool {
	return slices.EqualFunc(l.Members, other.Members, func(a, b Member) bool {
		return a.Member == b.Member || a.Node == b.Node && a.State == b.State && a.Epoch == b.Epoch &&
			a.Witness == b.Witness && a.Terms.Equal(b.Terms)
	})
}

// newcomer reports whether a member that counts on no peers has yet to name node.
func (l *Live) newcomer(node string) bool {
	return slices.ContainsFunc(l.Members, func(m Member) bool {
		return m.Node != node && m.State == cluster.Active && len(m.Terms.Peers) == 0
	})
}

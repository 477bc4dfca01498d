package view

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

// Live is the membership as one read showed it.
type Live struct {
	// Identity is nil on an empty prefix.
	Identity *cluster.Identity
	SafeMode *cluster.SafeMode
	// Members are sorted by name.
	Members []Member
	Votes   []*cluster.Vote

	identityIndex uint64
}

// Member is a member record with the entry that it came in.
type Member struct {
	*cluster.Member
	Entry kv.Entry
}

// BeatAfter reports whether its last heartbeat is known to be later than an index. The end of its session changes its key too.
func (m Member) BeatAfter(index uint64) bool { return m.Entry.Index > index && m.Entry.Session != "" }

// ReadLive picks the membership out of one read's entries, which may repeat.
func ReadLive(entries []kv.Entry) Live {
	live := Live{Members: make([]Member, 0, min(len(entries), 16))}
	for _, entry := range entries {
		switch record := entry.Record.(type) {
		case *cluster.Identity:
			live.Identity, live.identityIndex = record, entry.Index
		case *cluster.SafeMode:
			live.SafeMode = record
		case *cluster.Member:
			live.Members = append(live.Members, Member{Member: record, Entry: entry})
		case *cluster.Vote:
			live.Votes = append(live.Votes, record)
		}
	}
	slices.SortFunc(live.Members, func(a, b Member) int { return strings.Compare(a.Node, b.Node) })
	live.Members = slices.CompactFunc(live.Members, func(a, b Member) bool { return a.Node == b.Node })
	return live
}

// IdentityIndex is above the index of every record that a recovery has written.
func (l *Live) IdentityIndex() uint64 { return l.identityIndex }

// Entries returns the identity and the members.
func (l *Live) Entries() (entries []kv.Entry) {
	if l.Identity != nil {
		entries = append(entries, kv.Entry{Key: kv.IdentityKey, Record: l.Identity})
	}
	for _, member := range l.Members {
		entries = append(entries, member.Entry)
	}
	return entries
}

// Only returns the identity and those of the members that have one of the sorted names.
func (l *Live) Only(names []string) Live {
	part := Live{Identity: l.Identity, Members: make([]Member, 0, len(names))}
	for _, name := range names {
		if member, known := l.Member(name); known {
			part.Members = append(part.Members, member)
		}
	}
	return part
}

// With returns l with the votes of a read that showed only some members, and the newer record of each.
func (l *Live) With(part Live) Live {
	merged := Live{Identity: l.Identity, identityIndex: l.identityIndex, Members: slices.Clone(l.Members), Votes: part.Votes}
	if part.identityIndex > l.identityIndex {
		merged.Identity, merged.identityIndex = part.Identity, part.identityIndex
	}
	for _, member := range part.Members {
		switch i, known := merged.position(member.Node); {
		case !known:
			merged.Members = slices.Insert(merged.Members, i, member)
		case member.Entry.Index > merged.Members[i].Entry.Index:
			merged.Members[i] = member
		}
	}
	return merged
}

func (l *Live) position(node string) (int, bool) {
	return slices.BinarySearchFunc(l.Members, node, func(m Member, node string) int { return strings.Compare(m.Node, node) })
}

// Member returns a node's record. For a node that never joined, its record is nil
// and its entry stands for the missing key.
func (l *Live) Member(node string) (Member, bool) {
	i, found := l.position(node)
	if !found {
		return Member{Entry: kv.Entry{Key: kv.MemberKey(node)}}, false
	}
	return l.Members[i], true
}

// Follows reports whether l can be a later state of the same cluster as earlier.
func (l *Live) Follows(earlier *Live) bool {
	if was, now := earlier.Identity, l.Identity; was != nil && (now == nil || !now.SameGeneration(was) || now.Format < was.Format) {
		return false
	}
	for _, was := range earlier.Members {
		// Others may have written the key in a restored Consul, but only its node raises these counters.
		now, _ := l.Member(was.Node)
		if now.Entry.Index < was.Entry.Index || now.Member != nil &&
			(now.Epoch < was.Epoch || now.Epoch == was.Epoch && now.Heartbeat < was.Heartbeat && now.State != cluster.Left) {
			return false
		}
	}
	return true
}

// sameStanding reports whether only heartbeat counters tell two listings apart.
func (l *Live) sameStanding(other *Live) bool {
	if l.Identity != nil && other.Identity != nil && l.Identity.Format != other.Identity.Format {
		return false
	}
	return slices.EqualFunc(l.Members, other.Members, func(a, b Member) bool { return a.SameStanding(b.Member) })
}

func (l *Live) count() (members int) {
	for _, member := range l.Members {
		if member.Live() {
			members++
		}
	}
	return members
}

// loners are the members that count on no peers. Until they do, all others are newcomers.
func (l *Live) loners() (names []string) {
	for _, member := range l.Members {
		if member.State == cluster.Active && len(member.Terms.Peers) == 0 && member.Terms.Partner.Node == "" {
			names = append(names, member.Node)
		}
	}
	return names
}

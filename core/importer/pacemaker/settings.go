package pacemaker

import (
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// pair is an <nvpair>, or an attribute that stands for one.
type pair struct {
	name, value string
	node        *importer.Node
	read        bool
	// asksDefault is set if the value was #default, which reads as an empty one.
	asksDefault bool
}

// settings are the pairs that apply to something. Reading one counts it as translated.
type settings struct {
	im *importer.Import
	// pairs have the one that wins first.
	pairs  []*pair
	byName map[string][]*pair
	parent *settings
	// conditional are the sets that were left out, since they depend on a rule.
	conditional []*importer.Node
}

// settings gathers the sets of a kind. Those of earlier owners win.
func (t *translation) settings(parent *settings, kind string, owners ...*importer.Node) *settings {
	return t.settingsOn(nil, parent, kind, owners...)
}

// settingsOn is like settings, and with a node includes the sets whose rules hold there.
func (t *translation) settingsOn(node *clusterNode, parent *settings, kind string, owners ...*importer.Node) *settings {
	s := &settings{im: t.Import, parent: parent, byName: map[string][]*pair{}}
	for _, owner := range owners {
		var sets []*importer.Node
		for _, set := range owner.All(kind) {
			sets = append(sets, t.resolve(set))
		}
		slices.SortStableFunc(sets, func(a, b *importer.Node) int { return t.rank(b) - t.rank(a) })
		for _, set := range sets {
			if !t.Spend(set.Place, set.Size()) {
				return s
			}
			set.Get("score")
			if rule := set.Last("rule"); rule != nil {
				e := &evaluation{translation: t, node: node, reached: -1}
				holds := node != nil && e.holds(t.resolve(rule), 0)
				if node == nil || e.obstacle != "" {
					t.undecided[set], s.conditional = true, append(s.conditional, set)
					continue
				}
				if delete(t.undecided, set); !holds {
					set.Settle()
					continue
				}
			}
			t.readPairs(s, set)
		}
	}
	return s
}

// rank is higher for the set whose pairs win.
func (t *translation) rank(set *importer.Node) int {
	if set.Peek("id") == "cib-bootstrap-options" {
		return infinity + 1
	}
	return t.score(set, "score", 0)
}

func (t *translation) readPairs(s *settings, set *importer.Node) {
	// Pacemaker 1.0 and Heartbeat put the pairs one level down.
	for _, holder := range append(set.All("attributes"), set) {
		for _, n := range holder.Children {
			if n.Name != "nvpair" || !t.Spend(n.Place, n.Size()) {
				continue
			}
			source := n
			if id := n.Peek("id-ref"); id != "" {
				if source = t.byID.Find(id); source == nil || source.Name != n.Name {
					t.Refuse(n.Place, "the id-ref %.80q names no <nvpair>"+wholeCIB, id)
					return
				}
				t.Spend(n.Place, source.Size())
			}
			p := &pair{name: n.Peek("name"), value: source.Peek("value"), node: n}
			if p.name == "" {
				p.name = source.Peek("name")
			}
			if p.asksDefault = p.value == "#default"; p.asksDefault {
				p.value = ""
			}
			s.pairs, s.byName[strings.ToLower(p.name)] = append(s.pairs, p), append(s.byName[strings.ToLower(p.name)], p)
		}
	}
}

// find returns the pair that wins, under any of the names, or nil.
func (s *settings) find(names ...string) (winner *pair) {
	for ; s != nil; s = s.parent {
		for _, name := range names {
			pairs := s.byName[name]
			if winner == nil && len(pairs) > 0 && pairs[0].value != "" {
				winner = pairs[0]
			}
			for i := 0; i < len(pairs) && !pairs[i].read; i++ {
				pairs[i].node.Settle()
				pairs[i].read = true
			}
		}
	}
	return winner
}

// peek reads a value without counting it as translated.
func (s *settings) peek(name string) string {
	if pairs := s.byName[name]; len(pairs) > 0 {
		return pairs[0].value
	}
	return ""
}

func (s *settings) get(names ...string) string {
	if p := s.find(names...); p != nil {
		return p.value
	}
	return ""
}

func (s *settings) lower(names ...string) string { return strings.ToLower(s.get(names...)) }

// rest reads all the pairs that are not read yet.
func (s *settings) rest() []*pair {
	var rest []*pair
	for _, p := range s.pairs {
		if !p.read && s.find(strings.ToLower(p.name)) != nil {
			rest = append(rest, s.find(strings.ToLower(p.name)))
		}
	}
	return rest
}

// emptied names the parameters that are set to nothing, which to an agent is not the same as leaving them out.
func (s *settings) emptied() (names []string) {
	for _, p := range s.pairs {
		if p.value == "" && !p.asksDefault && p.name != "" && s.byName[strings.ToLower(p.name)][0] == p {
			names = append(names, p.name)
		}
	}
	return names
}

// parsed reads a setting. One that does not parse gives the fallback, and a note that ends in the complaint.
func parsed[T any](s *settings, names []string, parse func(string) (T, bool), fallback T, complaint string) T {
	p := s.find(names...)
	if p == nil {
		return fallback
	}
	value, valid := parse(p.value)
	if !valid {
		s.im.Note(importer.Dropped, p.node.Place, "%s %s", p.name, complaint)
		return fallback
	}
	return value
}

func (s *settings) flag(fallback bool, names ...string) bool {
	return parsed(s, names, parseFlag, fallback, "is neither true nor false")
}

func (s *settings) number(fallback int, names ...string) int {
	return parsed(s, names, parseScore, fallback, "is not a number")
}

func (s *settings) duration(names ...string) time.Duration {
	if p := s.find(names...); p != nil {
		return parseDuration(s.im, p.node.Place, p.name, p.value)
	}
	return 0
}

// peekDuration reads a time without counting it as translated.
func (s *settings) peekDuration(name string) time.Duration {
	d, _ := readDuration(s.peek(name))
	return d
}

package keepalived

import (
	"cmp"
	"maps"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// check is one thing that is tracked, as each node has it.
type check map[*share]*tracker

// best is the tracker of the best node that has one.
func (b *builder) best(c check) *tracker {
	return c[b.unit[slices.IndexFunc(b.unit, func(own *share) bool { return c[own] != nil })]]
}

// checks leaves out the interfaces whose carrier an address watches.
func (b *builder) checks() (checks []check) {
	byLabel := map[string]check{}
	for _, own := range b.unit {
		for _, tr := range own.trackers {
			if tr.device != "" && b.watched[link{own, tr.device}] {
				continue
			}
			if byLabel[tr.label] == nil {
				byLabel[tr.label] = check{}
				checks = append(checks, byLabel[tr.label])
			}
			byLabel[tr.label][own] = cmp.Or(byLabel[tr.label][own], tr)
		}
	}
	return checks
}

// outweighs reports whether a loss of priority puts the best node behind another.
func (b *builder) outweighs(loss int, other *share) bool {
	return len(b.unit) == 1 || max(b.unit[0].priority-loss, 1) < other.priority
}

// addProbes gives the service a probe for each tracker, or set of them, whose failure moved the addresses.
func (b *builder) addProbes() {
	s := b.service
	next := b.unit[min(1, len(b.unit)-1)]
	var heeded, light []check
	for _, c := range b.checks() {
		switch tr := b.best(c); {
		case tr.ignored != "":
			b.addIdleProbe(c, tr.ignored)
		case tr.weight == 0:
			heeded, b.hasFaults = append(heeded, c), true
			s.Note(importer.Differs, tr.at, "while %s fails on every node the service stays up, where keepalived gave it up", tr.label)
		case !b.preempts(s, next):
			b.addIdleProbe(c, "with nopreempt, a lower priority takes nothing from a master")
		case b.outweighs(tr.loss(), next):
			heeded = append(heeded, c)
		default:
			light = append(light, c)
		}
	}
	heeded = append(heeded, b.combine(light, next)...)
	var names []string
	for _, c := range heeded {
		names, b.hasWeights = append(names, b.probe(c)), b.hasWeights || b.best(c).weight != 0
		b.noteWeight(b.best(c), len(heeded))
	}
	s.SetProbes(names)
}

// noteWeight reports where priorities said more than a count of failing probes does.
func (b *builder) noteWeight(tr *tracker, probes int) {
	switch s := b.service; {
	case tr.weight == 0:
	case len(b.views) == 1:
		s.Note(importer.Differs, tr.at, "the weight of %s is taken to be enough to move the service, as one file does not tell", tr.label)
	case !b.outweighs(tr.loss(), b.unit[len(b.unit)-1]):
		s.Note(importer.Differs, tr.at, "a node that fails %s now ranks behind all that pass; its weight put it behind only some", tr.label)
	case len(b.unit) > 1 && !b.failback:
		s.Note(importer.Differs, tr.at, "the service also leaves another node that fails %s, which nopreempt kept it from", tr.label)
	case probes > 1:
		s.Note(importer.Differs, tr.at, "if each node fails something, the one that fails fewer probes wins, whatever the weight of %s", tr.label)
	}
}

// addIdleProbe keeps a script running, since it may do more than check.
func (b *builder) addIdleProbe(c check, why string) {
	tr := b.best(c)
	b.service.Note(importer.Differs, tr.at, "the result of %s moved nothing (%s), so it is only shown; to heed it, add %s to probes",
		tr.label, why, b.probe(c))
}

// combine makes a check of each smallest set of light ones whose weights add up to a move.
func (b *builder) combine(light []check, next *share) (combined []check) {
	const mostChecks, mostSets = 10, 10
	loss := func(set uint) (sum int) {
		for i, c := range light {
			sum += int(set>>i&1) * b.best(c).loss()
		}
		return sum
	}
	var sets []uint
	for set := uint(1); len(light) <= mostChecks && set < 1<<len(light); set++ {
		if b.outweighs(loss(set), next) && !slices.ContainsFunc(sets, func(smaller uint) bool { return set&smaller == smaller }) {
			sets = append(sets, set)
		}
	}
	if len(light) > mostChecks || len(sets) > mostSets {
		b.service.Disable(b.best(light[0]).at,
			"the small weights of %d trackers add up in too many ways; write a probe that sums them", len(light))
		return nil
	}
	var used uint
	for _, set := range sets {
		var members []check
		for rest := set; rest != 0; rest &= rest - 1 {
			members = append(members, light[bits.TrailingZeros(rest)])
		}
		if c := b.either(members); len(c) > 0 {
			combined, used = append(combined, c), used|set
			b.service.Note(importer.Differs, b.best(c).at, "%s moved the service only by failing together, so they are one probe, "+
				"which runs every %s and passes if one of them does", b.best(c).label, importer.Duration(b.best(c).interval))
		}
	}
	for i, c := range light {
		if used>>i&1 == 0 {
			b.addIdleProbe(c, "its weight does not bridge the priorities")
		}
	}
	return combined
}

// either passes while one of the members does. A node that lacks one of them cannot fail it.
func (b *builder) either(members []check) check {
	c := maps.Clone(members[0])
	for own := range c {
		if slices.ContainsFunc(members, func(member check) bool { return member[own] == nil }) {
			delete(c, own)
			continue
		}
		all := newTracker(c[own].at, "")
		var names, labels, lines []string
		var fall time.Duration
		rise := c[own].interval * time.Duration(c[own].rise)
		mixed := slices.ContainsFunc(members, func(member check) bool { return member[own].account != c[own].account })
		for _, member := range members {
			tr, line := member[own], member[own].line()
			if !mixed {
				all.account, line = tr.account, importer.Quote(tr.words...)
			}
			names, labels, lines = append(names, tr.name), append(labels, tr.label), append(lines, line)
			all.interval, all.timeout = max(all.interval, tr.interval), all.timeout+cmp.Or(tr.timeout, time.Second)
			fall, rise = max(fall, tr.interval*time.Duration(tr.fall)), min(rise, tr.interval*time.Duration(tr.rise))
			all.weight -= tr.loss()
		}
		all.name, all.label, all.words = strings.Join(names, "-or-"), strings.Join(labels, " and "), shell(strings.Join(lines, " || "))
		all.fall, all.rise = max(runs(fall, all.interval), 1), max(runs(rise, all.interval), 1)
		c[own] = all
	}
	return c
}

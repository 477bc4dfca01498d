package placement

import (
	"maps"
	"reflect"
	"slices"

	"github.com/tidwall/btree"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Placer decides as [Place] does, but looks only at what a change touches. It notes which other services each
// decision was read from, and keeps the decision until one of those changes. The zero value has no services.
type Placer struct {
	nodes    *Input
	services btree.Map[spec.Path, *Service]
	// namers lists, sorted, the services that name a subgroup. The first is its leader.
	namers  map[spec.Path][]spec.Path
	leaders map[spec.Path]*Service
	// leaderPaths has the same for readers on other goroutines.
	leaderPaths btree.Map[spec.Path, spec.Path]
	// held is nil from a change of the nodes until a decision needs it.
	held occupancy

	// sources are the other services that a service's decision was read from, and readers is the reverse.
	sources map[spec.Path][]spec.Path
	readers map[spec.Path]map[spec.Path]bool
	// contenders are decided again in every plan, together: they act, or ask what the nodes hold or the plan promises.
	contenders []spec.Path
	decisions  btree.Map[spec.Path, *Decision]
}

// inquiry is what the making of one service's decision has looked at.
type inquiry struct {
	about    *Service
	sources  []spec.Path
	contends bool
}

// consult notes that the decision being made rests on a service's records, or on who leads it.
func (p *planner) consult(path spec.Path) {
	if turn := p.turn; turn != nil && !turn.contends && path != turn.about.Path {
		turn.sources = append(turn.sources, path)
	}
}

// contend notes that the decision being made rests on more than the records of services that it names.
func (p *planner) contend() {
	// Before the first job nothing is promised, and a service that is found settled must keep all its sources.
	if p.turn != nil && p.jobs != nil {
		p.turn.contends = true
	}
}

// Decisions are those of one plan. They never change, so any goroutine may read them.
type Decisions struct {
	// Pending are those that ask for more than holding and waiting, in the order in which to act on them.
	Pending []Decision
	all     btree.Map[spec.Path, *Decision]
	leaders btree.Map[spec.Path, spec.Path]
}

// Of returns nil for a service that is simply as it should be.
func (d *Decisions) Of(path spec.Path) *Decision {
	decision, _ := d.all.Get(path)
	return decision
}

// LeaderOf names the service that has path among its subgroups, if there is one.
func (d *Decisions) LeaderOf(path spec.Path) (spec.Path, bool) { return d.leaders.Get(path) }

// Update takes the nodes as they now are, and the services that have changed, with nil for a deleted one. The
// services in nodes are not read. It also lists the services whose decisions it has made again or dropped.
func (pl *Placer) Update(nodes *Input, changed map[spec.Path]*Service) (*Decisions, []spec.Path) {
	if pl.nodes == nil {
		pl.namers, pl.leaders = map[spec.Path][]spec.Path{}, map[spec.Path]*Service{}
		pl.sources, pl.readers = map[spec.Path][]spec.Path{}, map[spec.Path]map[spec.Path]bool{}
	}
	everything := pl.nodes == nil || !sameButForLoad(pl.nodes, nodes)
	if pl.nodes = nodes.indexed(); everything {
		pl.held = nil
	}
	touched := pl.touchedBy(changed)
	pl.editHeld(touched, occupancy.remove)
	for path, svc := range changed {
		pl.put(path, svc)
	}
	pl.editHeld(touched, occupancy.insert)

	var decided []spec.Path
	for path, svc := range changed {
		if svc == nil {
			pl.setSources(path, nil)
			decided = pl.drop(path, decided)
		}
	}
	if everything {
		return pl.decide(pl.services.Values(), decided)
	}
	for _, path := range pl.contenders {
		touched[path] = true
	}
	return pl.decide(pl.among(touched), decided)
}

// sameButForLoad leaves the load out since only contenders read it.
func sameButForLoad(a, b *Input) bool {
	sameNode := func(a, b Node) bool {
		a.Load, b.Load = cluster.Load{}, cluster.Load{}
		return reflect.DeepEqual(a, b)
	}
	return a == b || a.Cluster == b.Cluster && slices.Equal(a.Evictions, b.Evictions) &&
		reflect.DeepEqual(a.Domains, b.Domains) && slices.EqualFunc(a.Nodes, b.Nodes, sameNode)
}

// touchedBy gives the changed services, the subgroups that they name or named, and all that were read from either.
func (pl *Placer) touchedBy(changed map[spec.Path]*Service) map[spec.Path]bool {
	touched := make(map[spec.Path]bool, len(changed))
	for path, svc := range changed {
		old, _ := pl.services.Get(path)
		for _, source := range slices.Concat([]spec.Path{path}, old.subgroups(), svc.subgroups()) {
			touched[source] = true
			maps.Copy(touched, pl.readers[source])
		}
	}
	return touched
}

func (pl *Placer) among(paths map[spec.Path]bool) []*Service {
	services := make([]*Service, 0, len(paths))
	for path := range paths {
		if svc, exists := pl.services.Get(path); exists {
			services = append(services, svc)
		}
	}
	return services
}

func (pl *Placer) planner() *planner {
	return &planner{Input: pl.nodes, kept: &pl.services, leaders: pl.leaders, held: pl.held}
}

func (pl *Placer) editHeld(paths map[spec.Path]bool, edit func(occupancy, topic, occupant)) {
	if pl.held == nil {
		return
	}
	p := pl.planner()
	for _, svc := range pl.among(paths) {
		p.occupied(svc, func(at topic, entry occupant) { edit(pl.held, at, entry) })
	}
}

func (pl *Placer) put(path spec.Path, svc *Service) {
	var old *Service
	if svc == nil {
		old, _ = pl.services.Delete(path)
	} else {
		old, _ = pl.services.Set(path, svc)
	}
	for _, sub := range slices.Concat(old.subgroups(), svc.subgroups()) {
		namers := slices.DeleteFunc(pl.namers[sub], func(namer spec.Path) bool { return namer == path })
		if slices.Contains(svc.subgroups(), sub) {
			namers = append(namers, path)
			slices.Sort(namers)
		}
		if len(namers) == 0 {
			delete(pl.namers, sub)
			delete(pl.leaders, sub)
			pl.leaderPaths.Delete(sub)
			continue
		}
		pl.namers[sub] = namers
		pl.leaderPaths.Set(sub, namers[0])
		pl.leaders[sub], _ = pl.services.Get(namers[0])
	}
}

func (pl *Placer) decide(services []*Service, decided []spec.Path) (*Decisions, []spec.Path) {
	p, turn := pl.planner(), &inquiry{}
	var unsettled []*Service
	for _, svc := range services {
		// What a leader occupies rests on its subgroups, whatever is decided.
		*turn, p.turn = inquiry{about: svc, sources: slices.Clone(svc.subgroups())}, turn
		if p.settled(svc) {
			decided = pl.drop(svc.Path, decided)
		} else {
			unsettled = append(unsettled, svc)
		}
		pl.setSources(svc.Path, turn.sources)
	}
	p.turn = nil
	p.decideEach(unsettled)

	var pending []Decision
	pl.held, pl.contenders = p.held, nil
	for _, svc := range unsettled {
		j := p.jobs[svc]
		if j.out.pending() {
			pending = append(pending, j.out)
		}
		if j.out.pending() || j.contends {
			pl.contenders = append(pl.contenders, svc.Path)
		} else {
			pl.setSources(svc.Path, slices.Concat(pl.sources[svc.Path], j.sources))
		}
		if j.out.empty() {
			decided = pl.drop(svc.Path, decided)
			continue
		}
		pl.decisions.Set(svc.Path, new(j.out))
		decided = append(decided, svc.Path)
	}
	return &Decisions{Pending: pending, all: *pl.decisions.Copy(), leaders: *pl.leaderPaths.Copy()}, decided
}

// drop adds a service to the list if it had a decision.
func (pl *Placer) drop(path spec.Path, list []spec.Path) []spec.Path {
	if _, had := pl.decisions.Get(path); !had {
		return list
	}
	pl.decisions.Delete(path)
	return append(list, path)
}

func (pl *Placer) setSources(reader spec.Path, sources []spec.Path) {
	slices.Sort(sources)
	if sources = slices.Compact(sources); slices.Equal(sources, pl.sources[reader]) {
		return
	}
	for _, source := range pl.sources[reader] {
		if delete(pl.readers[source], reader); len(pl.readers[source]) == 0 {
			delete(pl.readers, source)
		}
	}
	if pl.sources[reader] = sources; len(sources) == 0 {
		delete(pl.sources, reader)
	}
	for _, source := range sources {
		if pl.readers[source] == nil {
			pl.readers[source] = map[spec.Path]bool{}
		}
		pl.readers[source][reader] = true
	}
}

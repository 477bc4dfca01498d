package placement

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk"
)

// origin orders copies whose fencing tokens cannot be compared.
type origin int

const (
	noData origin = iota
	noHistory
	earlierCluster
	thisCluster
)

// unsent is the position of what an owner has written since its last sync.
const unsent = math.MaxUint64

// recency says how new a copy's data is.
type recency struct {
	origin          origin
	token, position uint64
}

func (r recency) compare(other recency) int {
	return cmp.Or(cmp.Compare(r.origin, other.origin), cmp.Compare(r.token, other.token), cmp.Compare(r.position, other.position))
}

func later(a, b recency) recency {
	if a.compare(b) < 0 {
		return b
	}
	return a
}

// newest is the data of one resource that a start must find.
type newest struct {
	resource string
	recency
	// holder is a node that has it, or had it last.
	holder *Node
	// unheard is set if the holder only may have it, as it has never said.
	unheard bool
	// digests are those of the copies without a history, if nothing tells which is the newest.
	digests map[string]string
	// silent is a node that is down, and may have other files without a history.
	silent *Node
	// copies is what each node could start on.
	copies map[string]recency
}

// newestData has an entry for each resource that decides where the service may start.
func (p *planner) newestData(svc *Service) []newest {
	all, known := p.data[svc]
	if known {
		return all
	}
	for _, resource := range p.mirrored(svc) {
		n := p.findNewest(svc, resource)
		if len(svc.Slots) == 0 && svc.Policy != nil && !svc.flex() {
			p.doubtBeforeFirstStart(svc, &n)
		}
		all = append(all, n)
	}
	if len(all) > 0 && !svc.flex() && !slices.ContainsFunc(all, func(n newest) bool { return n.origin != noData }) {
		// Blank copies will do, unless the first data may be on a node that cannot be asked.
		if holder := p.unheardOf(svc); holder != nil {
			all[0].recency, all[0].holder, all[0].unheard = recency{origin: noHistory}, holder, true
		}
	}
	if p.data == nil {
		p.data = map[*Service][]newest{}
	}
	p.data[svc] = all
	return all
}

// doubtBeforeFirstStart is for data that is older than the service's records, as after a rename or in a cluster that was formed anew.
func (p *planner) doubtBeforeFirstStart(svc *Service, n *newest) {
	digests := map[string]string{}
	for i := range p.Nodes {
		node := &p.Nodes[i]
		if node.Witness || position(svc.Policy, node, i) < 0 || svc.disabledOn(node.Name) {
			continue
		}
		switch c := svc.copyOn(node.Name, n.resource); {
		case n.origin == earlierCluster && c == nil && !p.live(node):
			n.token, n.holder, n.unheard = math.MaxUint64, node, true
		case n.origin == noHistory && c != nil && c.Digest != "":
			digests[node.Name] = c.Digest
		case n.origin == noHistory && !p.live(node) && !svc.hasLooked(node):
			n.silent = node
		}
	}
	if n.silent != nil && len(digests) > 0 || len(slices.Compact(slices.Collect(maps.Values(digests)))) > 1 {
		n.digests = digests
	}
}

// doubtOf says, like lack, why a node's files without a history may not be the newest.
func (n newest) doubtOf(node string) string {
	for _, other := range slices.Sorted(maps.Keys(n.digests)) {
		if n.digests[other] != n.digests[node] {
			return " has files of " + n.resource + " that differ from those on " + other + ", and no sync tells which are newer"
		}
	}
	return " has files of " + n.resource + " that no sync brought, and " + n.silent.Name + " (down) may have newer ones"
}

// hasLooked reports whether a node has ever told of its copies.
func (s *Service) hasLooked(node *Node) bool {
	report := s.Instances[node.Name]
	return report != nil && report.Probe != 0
}

// mirrored lists the resources that some node receives in the place where the service reads them.
func (p *planner) mirrored(svc *Service) []string {
	var resources map[string]bool
	for name, report := range svc.Instances {
		// A node that is down does not learn that a resource has left the file.
		if len(report.Copies) == 0 || report.Revision != svc.Intent.Revision && !p.live(p.node(name)) {
			continue
		}
		for _, c := range report.Copies {
			if resources == nil {
				resources = map[string]bool{}
			}
			resources[c.Resource] = resources[c.Resource] || c.Mirror
		}
	}
	if resources == nil {
		return nil
	}
	maps.DeleteFunc(resources, func(_ string, mirror bool) bool { return !mirror })
	return slices.Sorted(maps.Keys(resources))
}

// unheardOf is a node that is down, and was the owner when it was lost or has never told of its copies.
func (p *planner) unheardOf(svc *Service) *Node {
	last := svc.lastSlot()
	for i := range p.Nodes {
		node := &p.Nodes[i]
		if p.live(node) || node.State == "" || node.Witness || position(svc.Policy, node, i) < 0 || svc.disabledOn(node.Name) {
			continue
		}
		if last != nil && last.Owner == node.Name && lost(last) || !svc.hasLooked(node) {
			return node
		}
	}
	return nil
}

// lost reports whether a slot that has no live owner ended without a stop.
func lost(slot *cluster.Slot) bool { return slot.Held() || slot.Released == cluster.ReleaseLost }

// copyOn is the last that a node has said of its copy, in whichever epoch, or nil.
func (s *Service) copyOn(node, resource string) *cluster.Copy {
	if report := s.Instances[node]; report != nil && report.Copies.Of(resource) != nil {
		return report.Copies.Of(resource)
	}
	// A node that the file no longer lists withdraws its report.
	if last := s.lastSlot(); last != nil && last.Owner == node {
		return last.Copies.Of(resource)
	}
	return nil
}

func (p *planner) findNewest(svc *Service, resource string) newest {
	n := newest{resource: resource, copies: map[string]recency{}}
	raise := func(to recency, holder *Node) {
		if order := to.compare(n.recency); order > 0 || order == 0 && p.live(holder) && !p.live(n.holder) {
			n.recency, n.holder = to, holder
		}
	}
	var shared recency
	var sharers []*Node
	for i := range p.Nodes {
		node := &p.Nodes[i]
		c := svc.copyOn(node.Name, resource)
		has, binding := p.recencyOn(svc, node, resource, c)
		if n.copies[node.Name] = has; c != nil && c.Shared {
			shared, sharers = later(shared, has), append(sharers, node)
		}
		raise(binding, node)
	}
	for _, node := range sharers {
		if n.copies[node.Name] = shared; p.live(node) && !svc.flex() {
			raise(shared, node)
		}
	}
	return n
}

// recencyOn says how new a node's copy is, and how much of that the next owner must have.
// The two differ for what a lost owner wrote after its last sync: waiting for that would end failover.
func (p *planner) recencyOn(svc *Service, node *Node, resource string, c *cluster.Copy) (has, binding recency) {
	last := svc.lastSlot()
	wasOwner := last != nil && last.Owner == node.Name && !svc.flex()
	var ownership recency
	if wasOwner {
		ownership = recency{thisCluster, uint64(last.Token), unsent}
	}
	switch {
	case c != nil && c.State == sdk.CopyBlank:
		return recency{}, recency{}
	case c != nil && c.State == sdk.CopyPartial:
		return recency{}, p.recencyOf(c.Version)
	case wasOwner && last.Copies.Of(resource) == nil && !p.keptHistory(last, c):
		return ownership, ownership // it ran the service without keeping the copy's history
	case c == nil:
		return recency{}, recency{}
	}
	synced := later(recency{origin: noHistory}, p.recencyOf(c.Version))
	if wasOwner && c.Version.IsZero() && c.Ahead.IsZero() && (p.live(node) || !lost(last)) {
		synced.token = uint64(last.Token) // a change of the paths ends every history, and the service last ran on these files
	}
	has = synced
	if !c.Ahead.IsZero() {
		has = p.recencyOf(c.Ahead)
		has.position = unsent
	}
	if c.Shared && wasOwner && lost(last) {
		has = ownership
	}
	reachable := p.live(node) && (c.State == sdk.CopyWhole || !wasOwner || last.Released != cluster.ReleaseFailed)
	switch {
	case svc.flex():
		return has, synced
	case reachable, node.State == cluster.Left, wasOwner && !p.live(node) && !lost(last):
		return has, has
	case c.Version.IsZero() && !svc.hasReceived(resource, c.Ahead):
		return has, has // nothing of it is anywhere else
	}
	return has, synced
}

// keptHistory reports whether a lost owner's copy names its token. A level 1 agent that releases the slot drops the slot's own list.
func (p *planner) keptHistory(last *cluster.Slot, c *cluster.Copy) bool {
	owner := sdk.Version{Cluster: p.Cluster, Token: uint64(last.Token)}
	return last.Released == cluster.ReleaseLost && len(last.Copies) == 0 && c != nil && c.Ahead.SameOwner(owner)
}

// hasReceived reports whether any node has a sync from an owner, which may have been lost before it could say so.
func (s *Service) hasReceived(resource string, owner sdk.Version) bool {
	for _, report := range s.Instances {
		if c := report.Copies.Of(resource); c != nil && c.Version.SameOwner(owner) {
			return true
		}
	}
	return false
}

func (p *planner) recencyOf(v sdk.Version) recency {
	switch {
	case v.IsZero():
		return recency{}
	case v.Cluster != p.Cluster:
		return recency{earlierCluster, v.Token, v.Position}
	}
	return recency{thisCluster, v.Token, v.Position}
}

package config

import (
	"context"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// maxSpelledNodes bounds the work of a check without a cluster, which evaluates the file for each name in it.
const maxSpelledNodes = 256

func (fc *fileContext) namesTooManyNodes() bool {
	return fc.offline && len(fc.peers()) > maxSpelledNodes
}

// outline is what the checks across nodes need of one node's instance. The instances
// themselves are not kept, as they would take as many times the memory as there are nodes.
type outline struct {
	node   string
	proof  spec.Proof
	claims []resourceClaim
	// subsets are the subset sections that have a resource.
	subsets []*section
	// enabled and monitored say that some resource is so.
	enabled, monitored bool
	hasMonitorAction   bool
	// triggered is the last resource that the guard cannot cut and that has triggers. uncut says that one has none.
	triggered string
	uncut     bool
	// unreservable says that one of those would outlive the cut even with scsireserv.
	unreservable bool
}

type resourceClaim struct {
	resource string
	claim    sdk.Claim
	// local is set if each node has a disk of its own by that name.
	local bool
}

func (fc *fileContext) outline(node string, in *spec.Instance) outline {
	o := outline{node: node, proof: in.Proof, hasMonitorAction: len(in.MonitorActions) > 0}
	for _, r := range in.Resources {
		for _, claim := range r.Claims {
			o.claims = append(o.claims, resourceClaim{r.ID, claim, r.LocalDisk()})
		}
		if subset := fc.subsetOf(fc.byName[r.ID].group, r); subset != nil && !slices.Contains(o.subsets, subset) {
			o.subsets = append(o.subsets, subset)
		}
		o.enabled, o.monitored = o.enabled || !r.Disabled, o.monitored || r.Monitor
		switch {
		case !r.OutlivesCut():
		case r.HasTriggers():
			o.triggered, o.unreservable = r.ID, true
		default:
			o.uncut = true
			o.unreservable = o.unreservable || r.WantsReservation() || !slices.Contains(r.LiveKeywords, spec.ReserveKeyword)
		}
	}
	return o
}

// Claims lists what the service claims on any of its nodes, for [Check]'s held.
func (f *File) Claims(ctx context.Context, facts Facts, drivers Drivers) ([]sdk.Claim, Problems) {
	b := f.newBuilder(facts, drivers)
	var claims []sdk.Claim
	for _, in := range b.instances(ctx) {
		for _, c := range in.claims {
			claims = append(claims, c.claim)
		}
	}
	return unique(claims), b.found.excuse(runnable).Sorted()
}

// instances evaluates the file for all its nodes. If nothing in it depends on the node, once is enough.
func (b *builder) instances(ctx context.Context) []outline {
	nodes := b.peers()
	if len(nodes) == 0 {
		nodes = []string{standInNode}
	}
	if b.namesTooManyNodes() {
		b.found.errorf(b.file.placeOf("nodes"), "the file names more than the limit of %d nodes", maxSpelledNodes)
		nodes = nodes[:1]
	}
	in, varies := b.instance(ctx, nodes[0], false)
	instances := []outline{b.outline(nodes[0], in)}
	for _, node := range nodes[1:] {
		next := instances[0]
		if next.node = node; varies || b.flex && len(next.claims) > 0 {
			in, _ = b.instance(ctx, node, false)
			next, b.found = b.outline(node, in), b.found.Sorted()
		}
		instances = append(instances, next)
	}
	return instances
}

func describeClaim(claim sdk.Claim) string { return strings.Replace(string(claim), ":", " ", 1) }

func (e *evaluator) checkOwnClaims(in *spec.Instance) {
	raisedBy := map[sdk.Claim]string{}
	for _, r := range in.Resources {
		at := e.byName[r.ID].place
		for _, claim := range r.Claims {
			if r.Standby && !r.LocalDisk() { // a shared one is refused at its start
				e.found.errorf(at, "a standby resource runs on every node, but %s can be held by only one", describeClaim(claim))
			} else if r.Standby && e.facts.HasOldMembers {
				e.found.errorf(at, "a standby disk needs holdfast to be upgraded on every node; `holdfast status` says where it is not")
			}
			// A disk and its file system may claim one device; nothing can share an address.
			if r.Stage == sdk.StageAddress {
				if other := raisedBy[claim]; other != "" && other != r.ID {
					e.found.errorf(at, "%s is already that of [%s]", describeClaim(claim), other)
				}
				raisedBy[claim] = r.ID
			}
		}
	}
}

func (b *builder) checkFlexClaims(instances []outline) {
	holders := map[sdk.Claim]string{}
	for _, in := range instances {
		for _, c := range in.claims {
			if holder, held := holders[c.claim]; held && holder != in.node && !c.local {
				b.found.errorf(b.byName[c.resource].place,
					"several instances of this flex service would hold %s; give each node its own with KEYWORD@NODE",
					describeClaim(c.claim))
			}
			holders[c.claim] = in.node
		}
	}
}

// claimLedger finds the claims that two services make.
type claimLedger struct {
	// held are those of the services that are not being changed, and perhaps of those that are.
	held    map[sdk.Claim]spec.Path
	changed []spec.Path
	made    map[sdk.Claim]spec.Path
}

func (l *claimLedger) enter(b *builder, instances []outline) {
	path := b.file.Path()
	for _, in := range instances {
		for _, c := range in.claims {
			other := l.made[c.claim]
			if holder := l.held[c.claim]; other == "" && holder != "" && !slices.Contains(l.changed, holder) {
				other = holder
			}
			if other != "" && other != path {
				b.found.errorf(b.byName[c.resource].place,
					"%s and %s both claim %s, which only one service may hold", path, other, describeClaim(c.claim))
				continue
			}
			l.made[c.claim] = path
		}
	}
}

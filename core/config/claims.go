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

type nodeInstance struct {
	node string
	*spec.Instance
}

// Claims lists what the service claims on any of its nodes, for [Check]'s held.
func (f *File) Claims(ctx context.Context, facts Facts, drivers Drivers) ([]sdk.Claim, Problems) {
	b := f.newBuilder(facts, drivers)
	var claims []sdk.Claim
	for _, in := range b.instances(ctx) {
		claims = append(claims, in.Claims()...)
	}
	return unique(claims), b.found.excuse(runnable).Sorted()
}

// instances evaluates the file for all its nodes. Those that are alike share an instance.
func (b *builder) instances(ctx context.Context) []nodeInstance {
	nodes := b.peers()
	if len(nodes) == 0 {
		nodes = []string{standInNode}
	}
	if b.offline && len(nodes) > maxSpelledNodes {
		b.found.errorf(b.file.placeOf("nodes"), "the file names more than the limit of %d nodes", maxSpelledNodes)
		nodes = nodes[:1]
	}
	first, varies := b.instance(ctx, nodes[0], false)
	instances := []nodeInstance{{nodes[0], first}}
	for _, node := range nodes[1:] {
		in := first
		if varies || b.flex && len(first.Claims()) > 0 {
			in, _ = b.instance(ctx, node, false)
			b.found = b.found.Sorted()
		}
		instances = append(instances, nodeInstance{node, in})
	}
	return instances
}

func describeClaim(claim sdk.Claim) string { return strings.Replace(string(claim), ":", " ", 1) }

func (e *evaluator) checkOwnClaims(in *spec.Instance) {
	raisedBy := map[sdk.Claim]string{}
	for _, r := range in.Resources {
		at := e.byName[r.ID].place
		for _, claim := range r.Claims {
			if r.Standby {
				e.found.errorf(at, "a standby resource runs on every node, but %s can be held by only one", describeClaim(claim))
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

func (b *builder) checkFlexClaims(instances []nodeInstance) {
	holders := map[sdk.Claim]string{}
	for _, in := range instances {
		for _, r := range in.Resources {
			for _, claim := range r.Claims {
				if holder, held := holders[claim]; held && holder != in.node {
					b.found.errorf(b.byName[r.ID].place,
						"several instances of this flex service would hold %s; give each node its own with KEYWORD@NODE", describeClaim(claim))
				}
				holders[claim] = in.node
			}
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

func (l *claimLedger) enter(b *builder, instances []nodeInstance) {
	path := b.file.Path()
	for _, in := range instances {
		for _, r := range in.Resources {
			for _, claim := range r.Claims {
				other := l.made[claim]
				if holder := l.held[claim]; other == "" && holder != "" && !slices.Contains(l.changed, holder) {
					other = holder
				}
				if other != "" && other != path {
					b.found.errorf(b.byName[r.ID].place, "%s and %s both claim %s, which only one service may hold", path, other, describeClaim(claim))
					continue
				}
				l.made[claim] = path
			}
		}
	}
}

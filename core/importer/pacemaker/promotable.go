package pacemaker

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// plainAgents have no promote action.
var plainAgents = slices.Concat(addressAgents, strings.Fields("Filesystem LVM LVM-activate exportfs nfsserver"))

func (p *primitive) isDRBD() bool { return p.class == "ocf" && strings.EqualFold(p.agent, "drbd") }

// isScored is true of a replica that an OCF agent runs, whose promotion scores choose the primary.
func isScored(p *primitive) bool { return p.top.promotable && !p.isDRBD() }

// obstacleToPromotion says why a primitive of a promotable clone cannot be a replica with one primary.
func (p *primitive) obstacleToPromotion() string {
	meta := p.top.meta
	meta.get("promoted-node-max", "master-node-max") // of no effect with one instance on a node
	switch most := meta.number(1, "promoted-max", "master-max"); {
	case most != 1:
		return "it is promoted on " + strconv.Itoa(most) + " nodes at once, and holdfast promotes on one"
	case p.class != "ocf" || p.is(plainAgents...):
		return "it is in a promotable clone, and its agent cannot be promoted"
	case p.isDRBD() && !slices.Contains([]string{".", "/etc/drbd.conf"}, path.Clean(p.parameters.get("drbdconf"))):
		return "its drbdconf is not /etc/drbd.conf; define the resource in /etc/drbd.d"
	}
	return ""
}

// limitReplicas narrows the nodes to clone-max, since each node of the service gets a replica.
func (b *builder) limitReplicas(primitives []*primitive, allowed *nodeSet) {
	for _, p := range primitives {
		if !p.top.promotable {
			continue
		}
		nodes, most := allowed.names(b.nodes), p.top.meta.number(infinity, "clone-max")
		if most >= len(nodes) {
			continue
		}
		kept := 0
		for _, tier := range importer.Tiers(nodes, func(node string) int { return p.scores[b.node(node)] }) {
			if kept < most && kept+len(tier) > most {
				b.service.Disable(p.top.meta.find("clone-max").node.Place,
					"%s has %d replicas, and nothing says which of its %d nodes hold the data; name those in nodes", p.top.id, most, len(nodes))
				return
			}
			if kept += len(tier); kept > most {
				for _, node := range tier {
					allowed.remove(b.node(node))
				}
			}
		}
	}
}

func (b *builder) asReplica(p *primitive) (timeouts map[string]string) {
	r := p.resource
	if p.isDRBD() {
		if len(b.allowed) > 2 {
			b.service.Disable(p.node.Place,
				"%s could run on %d nodes, and holdfast's DRBD has two copies; name those in nodes", p.id, len(b.allowed))
		}
		r.Stage = importer.Disk
		r.Set("type", "drbd")
		r.Require("res", p.parameters.get("drbd_resource"), "drbd_resource")
		b.service.Note(importer.ToDo, p.node.Place,
			"%s: see that /proc/drbd shows version 8.4 and that DRBD's files have `disk { fencing resource-and-stonith; }`; "+
				"after the adoption, remove their crm-fence-peer and crm-unfence-peer handlers", p.id)
		return map[string]string{}
	}
	b.asOCF(p)
	r.Set("promotable", "true")
	timeouts = map[string]string{"promote": "promote_timeout", "demote": "demote_timeout", "notify": "notify_timeout"}
	maps.Copy(timeouts, programTimeouts)
	return timeouts
}

// relateToReplicas handles a link between two services that names a role other than the promoted one.
// It reports whether nothing is left to do for the link.
func (l link) relateToReplicas(s, other *importer.Service) (done bool) {
	at, label := l.node.Place, l.node.Label
	switch {
	case l.isOrder():
		if l.follower.isReplica() && l.score == infinity {
			s.Note(importer.Differs, at, "%s: only the promotion waits for %s, and the replicas start without it", label, other.Name)
		}
		return l.leader.isReplica() && s.Names(importer.ReplicaOf, other)
	case l.score == 0 || !l.follower.isReplica() && !l.leader.isReplica():
		return false
	case l.score != infinity && l.score != -infinity:
		s.Note(importer.Dropped, at, "%s: a preference for or against replicas", label)
	case l.score == infinity && l.follower.isReplica() && l.leader.top.cloned && !l.leader.isPromoted() &&
		!l.leader.isUnpromoted() && !l.follower.isUnpromoted():
		s.Note(importer.Differs, at, "%s: the replicas run on the nodes of %s, whether or not it is up there", label, other.Name)
		return l.leader.top.promotable
	case l.score == -infinity || l.follower.isReplica() || l.follower.top.cloned:
		s.Disable(at, "%s ties it to replicas in a way that holdfast has not: each node of a service has one, whatever else runs there", label)
	case l.leader.isUnpromoted():
		s.Relate(at, importer.ReplicaOf, other)
		s.Note(importer.Differs, at, "it runs beside a healthy replica of %s and, while there is none, beside the primary", other.Name)
	default:
		s.Note(importer.Differs, at,
			"it ran beside any instance of %s, and now only beside the promoted one; for the others, there is replica_of",
			other.Name)
		return false
	}
	return true
}

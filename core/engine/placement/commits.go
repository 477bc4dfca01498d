package placement

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk"
)

// The rule that this file keeps: a replica is promoted only if it provably holds every acknowledged commit. The last
// primary has them all. If its record promises a second copy, so has the furthest of the confirming nodes, but only
// all of those together can show which that is. Only an operator's word lets a service start on less.

// finalVersion is that of a whole copy which has been read since the primary could last send to it.
func (s *Input) finalVersion(svc *Service, name string, record *cluster.Primary) (_ sdk.Version, known bool) {
	c := s.replicaOn(svc, name, record.Resource)
	if c == nil || c.After < record.Token || c.State != sdk.CopyWhole || c.Foreign ||
		!c.Version.Includes(record.Base, s.Cluster) && name == record.Node {
		return sdk.Version{}, false
	}
	return c.Version, !c.Version.IsZero() || name == record.Node
}

// requirement is the least that the next primary must have.
type requirement struct {
	sdk.Version
	// holder has it, unless it is the record's base.
	holder string
	// unknown, if set, are nodes whose copies would have to be known for there to be any requirement.
	unknown []string
}

// required goes by the record, which may be nil, as far as that can be trusted.
func (s *Input) required(svc *Service, resource string, record *cluster.Primary) requirement {
	if record == nil {
		return s.requiredOfAll(svc, resource)
	}
	required := s.requiredByRecord(svc, record)
	if record.Rebuilt {
		all := s.requiredOfAll(svc, resource)
		if !required.Includes(all.Version, s.Cluster) {
			required.Version, required.holder = all.Version, all.holder
		}
		required.unknown = slices.Compact(slices.Sorted(slices.Values(slices.Concat(required.unknown, all.unknown))))
	}
	return required
}

func (s *Input) requiredByRecord(svc *Service, record *cluster.Primary) requirement {
	primary := requirement{holder: record.Node}
	version, known := s.finalVersion(svc, record.Node, record)
	if primary.Version = version; !known {
		primary.unknown = []string{record.Node}
	}
	if len(record.Confirming) == 0 {
		return primary
	}
	furthest := requirement{Version: record.Base}
	for _, name := range record.Confirming {
		switch version, known := s.finalVersion(svc, name, record); {
		case !known:
			furthest.unknown = append(furthest.unknown, name)
		case version.Token == uint64(record.Token) && !furthest.Includes(version, s.Cluster):
			furthest.Version, furthest.holder = version, name
		}
	}
	if !record.Promises() && len(furthest.unknown) < len(record.Confirming) {
		furthest.unknown = nil // any one of them is within the lag that the file accepts
	}
	switch {
	case known && !primary.Includes(furthest.Version, s.Cluster):
		// Its disk has lost writes, unless it has just sent its last in a clean stop.
		if handedOver(svc.lastSlot()) {
			furthest.unknown = nil
		}
		return furthest
	case known && !record.Promises() && handedOver(svc.lastSlot()):
	case furthest.unknown == nil:
		return furthest
	case !known:
		primary.unknown = append(primary.unknown, furthest.unknown...)
	}
	return primary
}

func handedOver(slot *cluster.Slot) bool {
	return !lost(slot) && slot.Released != cluster.ReleaseFailed
}

// requiredOfAll is for data without a record, as after a delete. Only all of the nodes together can tell which copy is the furthest.
func (s *Input) requiredOfAll(svc *Service, resource string) (furthest requirement) {
	var strangers []string
	for _, name := range slices.Concat(svc.Policy.Nodes, svc.Policy.DRPNodes) {
		switch node, c := s.node(name), s.replicaOn(svc, name, resource); {
		case svc.disabledOn(name), node != nil && node.Witness:
		case node == nil || node.State == "":
			strangers = append(strangers, name)
		case !s.live(node), s.yetToAnswer(svc, node), c == nil && svc.report(node).Unfit != "", c != nil && c.State == sdk.CopyUnreadable:
			furthest.unknown = append(furthest.unknown, name)
		case c != nil && !furthest.Includes(c.Version, s.Cluster):
			furthest.Version, furthest.holder = c.Version, name
		}
	}
	if furthest.Cluster != s.Cluster { // data that is older than the cluster may be on a node that has yet to join it
		furthest.unknown = append(furthest.unknown, strangers...)
	}
	return furthest
}

// whereCommitsAre ends a sentence on the commits that a node lacks. It is among the holders only if it has lost some.
func (s *Input) whereCommitsAre(svc *Service, resource, lacking string, holders []string) string {
	var described []string
	for _, name := range holders {
		switch c := s.replicaOn(svc, name, resource); {
		case name == lacking:
		case !s.live(s.node(name)):
			described = append(described, name+" (down)")
		case c == nil || c.State == sdk.CopyWhole:
			described = append(described, name)
		default:
			described = append(described, name+" (its copy is "+string(c.State)+")")
		}
	}
	if described == nil {
		return " that it once had"
	}
	return " that are on " + strings.Join(described, " or ")
}

// Package channel decides, from a node's view, who may send a service's data to whom.
package channel

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
)

// ErrStale marks a refusal that no later view can lift.
var ErrStale = errors.New("a later owner has the service")

// Request is a run's wish to reach its resource on another node, to be judged by a view.
type Request port.SyncRequest

// Peers lists a service's nodes and DRP nodes, other than self, without the means to reach them.
func Peers(v *view.View, path spec.Path, self string) []sdk.Peer {
	service := v.Service(path)
	if service == nil || service.Policy == nil {
		return nil
	}
	described := func(name string) placement.Node { return placement.Node{Name: name, Env: v.Settings().Nodes[name].Env} }
	var peers []sdk.Peer
	for _, name := range slices.Concat(service.Policy.Nodes, service.Policy.DRPNodes) {
		member, joined := v.Live.Member(name)
		if name == self || joined && member.Witness || slices.ContainsFunc(peers, func(p sdk.Peer) bool { return p.Node == name }) {
			continue
		}
		peer := sdk.Peer{
			Node: name, DRP: !slices.Contains(service.Policy.Nodes, name), Down: Live(v, name) == nil,
			Barred: placement.Barred(service.Policy, described(self), described(name)),
		}
		if err := Reachable(Live(v, name)); err != nil && peer.Barred == "" {
			peer.Barred = err.Error() // so that the sync to the others counts
		}
		peers = append(peers, peer)
	}
	return peers
}

// Companions lists the services that run with a service: its leader, the subgroups, and those bound to it by hard_affinity.
func Companions(v *view.View, path spec.Path) (companions []spec.Path) {
	headOf := func(path spec.Path) spec.Path {
		leader, _ := v.Plan().LeaderOf(path)
		return cmp.Or(leader, path)
	}
	follows := func(path, other spec.Path) bool {
		service := v.Service(path)
		return service != nil && service.Policy != nil && slices.Contains(service.Policy.HardAffinity, other)
	}
	for _, other := range v.Paths() {
		if headOf(other) == headOf(path) || follows(other, path) || follows(path, other) {
			companions = append(companions, other)
		}
	}
	return companions
}

// Live returns a node's record, or nil if it is no live member.
func Live(v *view.View, name string) *cluster.Member {
	if member, known := v.Live.Member(name); known && member.Live() {
		return member.Member
	}
	return nil
}

// Reachable refuses a sync from or to a member whose build keeps no history of its copies.
func Reachable(member *cluster.Member) error {
	if member != nil && member.FeatureLevel() < spec.Level2 {
		return fmt.Errorf("%s runs a holdfast that cannot sync with this one; upgrade it", member.Node)
	}
	return nil
}

// Owned returns nil if the sender holds a slot with its token, in a live epoch.
func (r Request) Owned(v *view.View) error {
	service := v.Service(r.Service)
	if service == nil {
		return fmt.Errorf("there is no service %s", r.Service)
	}
	member := Live(v, r.From)
	if member != nil && v.Eviction(r.From, member.Epoch) == nil && slices.ContainsFunc(service.Slots, func(slot *cluster.Slot) bool {
		return slot.Held() && slot.Owner == r.From && slot.Token == r.Token && slot.Epoch == member.Epoch
	}) {
		return nil
	}
	err := fmt.Errorf("%s does not own %s under the fencing token %d", r.From, r.Service, r.Token)
	if len(service.Slots) > 0 && !slices.ContainsFunc(service.Slots, func(slot *cluster.Slot) bool { return slot.Token <= r.Token }) {
		return fmt.Errorf("%w: %w", err, ErrStale)
	}
	return err
}

// Admit returns nil if the node self may take the sender's data.
func (r Request) Admit(v *view.View, self string) error {
	if err := errors.Join(r.Owned(v), Reachable(Live(v, r.From))); err != nil {
		return err
	}
	service := v.Service(r.Service)
	peers := Peers(v, r.Service, r.From)
	i := slices.IndexFunc(peers, func(p sdk.Peer) bool { return p.Node == self })
	member, report := Live(v, self), service.Instances[self]
	holds := slices.ContainsFunc(service.Slots, func(slot *cluster.Slot) bool { return slot.Held() && slot.Owner == self })
	switch {
	case i < 0:
		return fmt.Errorf("%s is not one of the other nodes of %s", self, r.Service)
	case peers[i].Barred != "":
		return errors.New(peers[i].Barred)
	case member == nil:
		return fmt.Errorf("%s is not a member of the cluster", self)
	case report == nil || report.Epoch != member.Epoch || report.Revision < r.Revision:
		return fmt.Errorf("%s has yet to read the file of %s", self, r.Service)
	case report.Unfit != "":
		return fmt.Errorf("%s is unfit for %s: %s", self, r.Service, report.Unfit)
	case service.Policy.Topology != spec.Flex && (holds || report.Phase != cluster.Idle):
		return fmt.Errorf("%s has not stopped %s", self, r.Service)
	}
	return nil
}

package instance

import (
	"net/netip"
	"reflect"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/runner"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/sdk"
)

// wantOfReplicas says how the cluster stands for each promotable resource.
func (in *instance) wantOfReplicas(want *runner.Want, service *view.Service, slot *cluster.Slot) {
	s, ids := in.set, in.runner.Promotable()
	if len(ids) == 0 || service.Policy == nil {
		return
	}
	input := in.input()
	want.Replications = map[string]*runner.Replication{}
	for _, id := range ids {
		record, ended := input.PrimaryOf(&service.Service, id)
		r := &runner.Replication{Topology: in.topology(service, id, record, ended)}
		r.MayFollow = !s.state.inSafeMode && s.member.Leased() && r.Topology.Primary != s.Config.Name
		if want.Replications[id] = r; ended {
			r.Ended = record.Token
		}
		if slot == nil || slot.Token != in.token {
			continue
		}
		r.Adopt, r.Durable = in.askedToAdopt(), in.durable()
		r.Others, r.Available = input.Others(&service.Service, s.Config.Name)
		r.Heirs = placement.Heirs(input, &service.Service, r.Available)
		r.DataElsewhere = input.DataElsewhere(&service.Service, s.Config.Name, id)
		for _, node := range r.Available {
			if report := service.CurrentReport(input.FindNode(node)); report != nil {
				if c := report.Replicas.Of(id); c != nil && c.State == sdk.CopyWhole && c.Version.Token == uint64(slot.Token) {
					r.Following = append(r.Following, node)
				}
			}
		}
		switch {
		case record == nil || record.Token != slot.Token:
			_, r.Refusal = placement.Succeed(input, &service.Service, s.Config.Name, id, slot.Token)
		case in.ownsRecords(slot):
			if r.Record = record; !s.state.inSafeMode && s.member.Leased() {
				r.Grant = in.grant(slot)
			}
		}
	}
}

// input has the service, and the leader whose request it obeys.
func (in *instance) input() *placement.Input { return in.set.view().InputOf(in.path, in.head().Path) }

// ownsRecords reports whether this run of the agent has written the slot, so that no batch of an earlier one can still land.
func (in *instance) ownsRecords(slot *cluster.Slot) bool {
	s := in.set
	if session := s.view().Entry(kv.SlotKey(in.path, slot.Number)).Session; session != "" && session == s.member.Session() {
		in.wroteSlot = slot.Token
	}
	return in.wroteSlot == slot.Token
}

func (in *instance) topology(service *view.Service, id string, record *cluster.Primary, ended bool) sdk.Topology {
	v := in.set.view()
	t := sdk.Topology{Serial: uint64(v.Token()), Cluster: v.Live.Identity.ID}
	if ended {
		t.Previous = record.Node
	} else if record != nil {
		t.Primary, t.Token = record.Node, uint64(record.Token)
	}
	for _, name := range slices.Concat(service.Policy.Nodes, service.Policy.DRPNodes) {
		joined, known := v.Live.Member(name)
		if known && joined.Witness || t.Member(name).Node != "" {
			continue
		}
		member := sdk.Member{Node: name, Live: in.set.follower.IsLive(name)}
		if known {
			if address, err := netip.ParseAddrPort(joined.Address); err == nil {
				member.Address = address.Addr().String()
			}
		}
		if report := service.Instances[name]; report != nil && report.Replicas.Of(id) != nil {
			c := report.Replicas.Of(id)
			member.Role, member.Facts = c.Role, c.Facts
			t.Promoted = t.Promoted || name == t.Primary && member.Live && uint64(c.Promoted) == t.Token
		}
		t.Members = append(t.Members, member)
	}
	return t
}

// primaries returns a slot's records with this node as the primary of each promotable resource, and whether it can be of all.
func (in *instance) primaries(service *view.Service, stored cluster.Primaries, token cluster.Token) (_ cluster.Primaries, all bool) {
	all = true
	for _, id := range in.runner.Promotable() {
		var next cluster.Primary
		if record := stored.Of(id); record != nil && record.Token == token {
			next = in.runner.Amend(*record)
		} else {
			next, _ = placement.Succeed(in.input(), &service.Service, in.set.Config.Name, id, token)
		}
		if next.Token == 0 {
			all = false
		} else if !reflect.DeepEqual(stored.Of(id), &next) {
			stored = stored.With(next)
		}
	}
	return stored, all
}

// restartsBefore is the next live node that has yet to restart its replicas for a request, which they do in turn before the primary.
func (in *instance) restartsBefore(service *view.Service, request *cluster.Request) (next, failure string) {
	if request.Kind != cluster.RequestRestart || service.Policy == nil {
		return "", ""
	}
	input := in.set.view().InputOf()
	for _, name := range slices.Concat(service.Policy.Nodes, service.Policy.DRPNodes) {
		switch report := service.CurrentReport(input.FindNode(name)); {
		case report == nil || len(report.Replicas) == 0 || service.HeldBy(name) != nil || request.Node != "" && request.Node != name:
		case report.Handled.Request != request.ID:
			return name, ""
		case report.Handled.Error != "":
			return "", "it has not been restarted, as its replica on " + name + " has not come back: " + report.Handled.Error
		}
	}
	return "", ""
}

// answerAsReplica carries out this node's turn of a restart.
func (in *instance) answerAsReplica(service *view.Service, request *cluster.Request) {
	if next, _ := in.restartsBefore(service, request); next != in.set.Config.Name || !in.upToDate(service) || !in.looked() {
		return
	}
	if in.handling != request.ID {
		in.handling = request.ID
		ids := request.Resources
		if request.Node != "" && len(ids) == 0 {
			ids = in.runner.Promotable()
		}
		if in.touch(); !in.runner.RestartReplicas(ids) {
			in.handled = cluster.Outcome{Request: request.ID}
		}
	} else if settled, err := in.runner.ReplicasSettled(); settled {
		if in.handled = (cluster.Outcome{Request: request.ID}); err != nil {
			in.handled.Error = cluster.Shorten(err.Error())
		}
	}
}

// lastToken is for a replica that will not be read, so that no node waits for it.
func lastToken(service *view.Service) (token cluster.Token) {
	for _, slot := range service.Slots {
		token = max(token, slot.Token)
	}
	return token
}

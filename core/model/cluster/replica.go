package cluster

import (
	"slices"

	"github.com/holdfast-ha/holdfast/sdk"
)

// Replica is what a node reports of its copy of a promotable resource.
type Replica struct {
	Resource    string          `json:"resource"`
	Replication sdk.Replication `json:"replication"`
	sdk.Replica
	// After is the token of the last primary from which it was detached before it was read.
	After Token `json:"after,omitempty"`
	// Promoted is the token under which it is the primary, if it is.
	Promoted Token `json:"promoted,omitempty"`
	// Starting is set for a short while before it has been started and read again.
	Starting bool `json:"starting,omitempty"`
	// Slow is set for as long as that goes on afterwards. Other nodes no longer wait for it, but nobody gives it up.
	Slow bool `json:"slow,omitempty"`
	// Failed says why it does not run, and Unattached why it does not follow the primary. The node tries again by itself.
	Failed     string `json:"failed,omitempty"`
	Unattached string `json:"unattached,omitempty"`
}

// Replicas are in start order.
type Replicas []Replica

// Of returns a resource's replica, or nil.
func (r Replicas) Of(resource string) *Replica {
	if i := slices.IndexFunc(r, func(one Replica) bool { return one.Resource == resource }); i >= 0 {
		return &r[i]
	}
	return nil
}

// Primary is the record of where a promotable resource's acknowledged commits are. All of them are on Node. If the
// record [Primary.Promises], each is also within Base, or on one of the Confirming nodes under Token.
type Primary struct {
	Resource    string          `json:"resource"`
	Node        string          `json:"node"`
	Token       Token           `json:"fencing_token"`
	Replication sdk.Replication `json:"replication"`
	// Confirming are sorted. Under [sdk.Asynchronous] they are merely in sync.
	Confirming []string `json:"confirming,omitempty"`
	// Spare are the other nodes that are in sync, sorted. No commit is acknowledged on their word.
	Spare []string    `json:"spare,omitempty"`
	Base  sdk.Version `json:"base,omitzero"`
	// Rebuilt is set by `cluster recover`, which may have lacked a later record, until the primary has written it again.
	Rebuilt bool `json:"rebuilt,omitempty"`
}

// InSync reports whether a node's replica is close behind the primary.
func (p *Primary) InSync(node string) bool {
	return slices.Contains(p.Confirming, node) || slices.Contains(p.Spare, node)
}

// Promises reports whether a node other than the primary has each acknowledged commit.
func (p *Primary) Promises() bool { return p.Replication.Waits() && len(p.Confirming) > 0 }

// Primaries pass from one owner of a slot to the next, also for resources that are disabled meanwhile.
type Primaries []Primary

// Of returns a resource's record, or nil.
func (p Primaries) Of(resource string) *Primary {
	if i := slices.IndexFunc(p, func(one Primary) bool { return one.Resource == resource }); i >= 0 {
		return &p[i]
	}
	return nil
}

// With returns a copy that has the record in place of its resource's.
func (p Primaries) With(record Primary) Primaries {
	p = slices.Clone(p)
	if old := p.Of(record.Resource); old != nil {
		*old = record
		return p
	}
	return append(p, record)
}

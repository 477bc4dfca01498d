package port

import (
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Server is the managed Consul on this node.
type Server interface {
	Seating() Seating
	// HasVote asks Consul's leader whether this node's server has a vote, and none but the partner's has or is to get one.
	HasVote(partner string, timeout time.Duration, done func(bool, error))
	// GoAlone starts this node's Consul anew as the only server. The step is taken whole or not at all,
	// whenever power fails. The other server is then shut out until it has given up its own data.
	GoAlone(loss Loss, done func(error))
}

// Seating is who runs the managed Consul, as this node has it on its disk.
type Seating struct {
	// Other is the second node, if there are just two.
	Other string
	// Serves is set if this node is a server, and Shared if there are two servers.
	Serves, Shared bool
	// Loss is why this node last went on alone, if it has.
	Loss Loss
}

// Loss is the end of a partner's epoch, which Consul could not record at the time.
type Loss struct {
	Node  string        `json:"node"`
	Epoch cluster.Epoch `json:"epoch"`
	Boot  string        `json:"boot"`
	// Proof is empty if Consul had the end of that epoch already. How names the device.
	Proof spec.Proof `json:"proof,omitempty"`
	How   string     `json:"how,omitempty"`
	// By is the operator who asked for it, if one did.
	By string `json:"by,omitempty"`
}

// Proves reports whether the loss shows a member that Consul still calls live to be off.
func (l Loss) Proves(member *cluster.Member) bool {
	return l.Proof != "" && member.Live() && member.Node == l.Node && member.Epoch == l.Epoch && member.Boot == l.Boot
}

package port

import (
	"fmt"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Survey asks whether other services name any of what an unprovision would destroy.
type Survey struct {
	// Node is the one that is asked.
	Node    string
	Targets []NodeTarget
	Facts   config.Facts
	Others  []Neighbour
}

// NodeTarget is a target with the node that would destroy it.
type NodeTarget struct {
	Node string
	cluster.Target
}

// Refusal says why the target must stay.
func (t NodeTarget) Refusal(because string) error {
	return fmt.Errorf("%s would destroy %s on %s, but %s; change that service, or set unprovision = false in [%[1]s]",
		t.Resource, t.Name, t.Node, because)
}

// Neighbour is another service on one of its nodes: as it runs there, or else as its file says.
type Neighbour struct {
	Service spec.Path
	Node    string
	Running *spec.Instance
	File    *config.File
}

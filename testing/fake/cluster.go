package fake

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Node is a whole node on its machine, for the parts that need all the others beneath them.
type Node struct {
	*Machine
	Engine *node.Node
}

// Cluster is three nodes that have joined.
type Cluster struct {
	*World
	N1, N2, N3 *Node
}

// Found writes a cluster's identity, and allows the nodes.
func (w *World) Found(names ...string) {
	ops := []kv.Op{kv.Put(kv.IdentityKey, &cluster.Identity{Format: cluster.Format, ID: "cluster"})}
	for i, name := range names {
		ops = append(ops, kv.Put(kv.AllowedKey(name), &cluster.Allowed{Node: name, Key: "key of " + name, Order: i + 1}))
	}
	w.WriteBatch(names[0], ops...)
}

// NewCluster returns once each node has its lease.
func NewCluster(t *testing.T) *Cluster {
	w := NewWorld(t)
	w.Found("n1", "n2", "n3")
	return w.Form()
}

// Form is [NewCluster] for a world in which the cluster has been founded.
func (w *World) Form() *Cluster {
	c := &Cluster{World: w}
	start := func(name string) *Node {
		m := c.Add(name)
		n := node.New(m.Config, m.Ports())
		m.Wake, m.Peer = n.Wake, n
		c.Until(name+" has joined", func() bool { return n.Condition().Leased && n.Condition().Trouble == "" })
		return &Node{m, n}
	}
	c.N1, c.N2, c.N3 = start("n1"), start("n2"), start("n3")
	c.Run(Lease) // for all to name each other in their terms
	return c
}

// Do has n3 carry a command out.
func (c *Cluster) Do(do command.Command) {
	c.t.Helper()
	landed := false
	c.N3.Engine.Submit(do, func(_ command.Change, err error) {
		require.NoError(c.t, err)
		landed = true
	})
	c.Until("the command has landed", func() bool { return landed })
}

// Apply stores a new service's file, or cluster.conf if the path is empty.
func (c *Cluster) Apply(path spec.Path, text string) {
	c.t.Helper()
	c.Do(command.Apply([]command.Edit{{Source: config.Source{Path: path, Text: text, ID: string(path), Home: "n1"}}}, "operator"))
}

// Owners lists the nodes on which a service's resource is up.
func (c *Cluster) Owners(service string) (names []string) {
	for _, m := range c.machines {
		if m.Running[service] {
			names = append(names, m.Config.Name)
		}
	}
	return names
}

// UntilOn waits for a service to be up on one node alone.
func (c *Cluster) UntilOn(service, name string) {
	c.t.Helper()
	c.Until(service+" runs on "+name, func() bool { return slices.Equal(c.Owners(service), []string{name}) })
}

// PowerOff ends all that runs on the machine.
func (m *Machine) PowerOff() {
	m.Frozen = true
	clear(m.Running)
}

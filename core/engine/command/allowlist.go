package command

import (
	"fmt"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Revoke takes a node's key away. It proves nothing: the node keeps its place and
// its slots, so that it is evicted and fenced like any other that falls silent.
func Revoke(name, self, by string) Command {
	return func(v *view.View) (Change, error) {
		if err := CheckNode(v, name); err != nil {
			return Change{}, err
		}
		entry := v.Entry(kv.AllowedKey(name))
		revoked := *entry.Record.(*cluster.Allowed)
		switch {
		case name == self:
			return Change{}, fmt.Errorf("%s cannot lock itself out: run this on another member", name)
		case revoked.Key == "":
			return Change{}, nil
		}
		revoked.Key = ""
		return whileAllowed(v, self, Change{Ops: []kv.Op{entry.Replace(&revoked)}, Events: nodeEvent(by, "node revoke %s", name)})
	}
}

// whileAllowed keeps two nodes from revoking each other.
func whileAllowed(v *view.View, self string, c Change) (Change, error) {
	own := v.Entry(kv.AllowedKey(self))
	if allowed, ok := own.Record.(*cluster.Allowed); !ok || allowed.Key == "" {
		return Change{}, fmt.Errorf("%s is not allowed itself: run this on a member", self)
	}
	if len(c.Ops) > 0 && !slices.ContainsFunc(c.Ops, func(op kv.Op) bool { return op.Key == own.Key }) {
		c.Ops = append(c.Ops, own.Unchanged())
	}
	return c, nil
}

// HeldBy lists the services of which a node holds a slot.
func HeldBy(v *view.View, name string) []spec.Path {
	return slices.DeleteFunc(slices.Clone(v.Paths()), func(path spec.Path) bool {
		return !slices.ContainsFunc(v.Service(path).Slots, func(slot *cluster.Slot) bool { return slot.Held() && slot.Owner == name })
	})
}

// Remove forgets a node that runs nothing. Its member record stays, as one that
// vanished would be taken for a restored Consul.
func Remove(name, self, by string) Command {
	return func(v *view.View) (Change, error) {
		member, joined := v.Live.Member(name)
		if err := CheckNode(v, name); err != nil {
			return Change{}, err
		}
		switch held := HeldBy(v, name); {
		case name == self:
			return Change{}, fmt.Errorf("%s cannot remove itself: stop its agent, and run this on another member", name)
		case joined && member.Live():
			return Change{}, fmt.Errorf("%s is a live member; stop its agent, which hands its services over, "+
				"or lock it out at once with `holdfast node revoke %[1]s`", name)
		case len(held) > 0:
			return Change{}, fmt.Errorf("%s may still be running %s; run `holdfast node fence %[1]s`, "+
				"or make sure that it is off and run `holdfast node confirm-down %[1]s`", name, held[0])
		}
		change := Change{Events: nodeEvent(by, "node remove %s", name), Ops: append(v.Entry(kv.AllowedKey(name)).Remove(),
			member.Entry.Unchanged(), kv.Delete(kv.NodeIntentKey(name)), kv.Delete(kv.NodeReportKey(name)))}
		return whileAllowed(v, self, change)
	}
}

// Displaced lists the nodes whose present keys a list would take away.
func Displaced(v *view.View, list []cluster.Allowed) []string {
	var names []string
	for _, present := range v.Allowed() {
		same := func(a cluster.Allowed) bool { return a.Node == present.Node && a.Key == present.Key }
		if present.Key != "" && !slices.ContainsFunc(list, same) {
			names = append(names, present.Node)
		}
	}
	return names
}

// LoadAllowList replaces the allow list, all or nothing. A node that it leaves out
// is revoked, and comes last. Only the nodes in mayDisplace can lose their keys.
func LoadAllowList(list []cluster.Allowed, mayDisplace []string, self, by string) Command {
	return func(v *view.View) (Change, error) {
		for _, name := range Displaced(v, list) {
			switch {
			case name == self:
				return Change{}, fmt.Errorf("the list takes away the key of %s, which cannot lock itself out: "+
					"run this on another member", name)
			case !slices.Contains(mayDisplace, name):
				return Change{}, fmt.Errorf("the list takes away the key of %s, so nothing was changed; give --revoke to allow that", name)
			}
		}
		whole := slices.Clone(list)
		for _, present := range v.Allowed() {
			if !slices.ContainsFunc(list, func(a cluster.Allowed) bool { return a.Node == present.Node }) {
				whole = append(whole, cluster.Allowed{Node: present.Node})
			}
		}
		var change Change
		order := -1
		for _, wanted := range whole {
			// A number that still fits stays, so that few entries are written.
			order++
			if present, known := v.Entry(kv.AllowedKey(wanted.Node)).Record.(*cluster.Allowed); known {
				order = max(order, present.Order)
			}
			wanted.Order = order
			if err := change.setAllowed(v, wanted, by); err != nil {
				return Change{}, err
			}
		}
		return whileAllowed(v, self, change)
	}
}

func (c *Change) setAllowed(v *view.View, wanted cluster.Allowed, by string) error {
	entry := v.Entry(kv.AllowedKey(wanted.Node))
	present, known := entry.Record.(*cluster.Allowed)
	member, joined := v.Live.Member(wanted.Node)
	message := "node allow %s"
	switch {
	case known && *present == wanted:
		return nil
	case known && present.Key == wanted.Key:
		message = "%s has moved in the order of installation"
	case wanted.Key == "":
		message = "node revoke %s"
	case joined && member.Live():
		return fmt.Errorf("%s is a live member with another key; stop its agent first", wanted.Node)
	}
	c.Ops, c.Events = append(c.Ops, entry.Replace(&wanted)), append(c.Events, nodeEvent(by, message, wanted.Node)...)
	return nil
}

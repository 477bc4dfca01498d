package keepalived

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// instance is a vrrp_instance in one node's view.
type instance struct {
	*importer.Node
	view *view
	name string
	// group is its vrrp_sync_group, if it has one.
	group *importer.Node
	// joined leads to the instance whose service this one shares.
	joined *instance
}

func (in *instance) head() *instance {
	for in.joined != nil {
		if in.joined.joined != nil {
			in.joined = in.joined.joined
		}
		in = in.joined
	}
	return in
}

func (in *instance) id() string { return in.Last("virtual_router_id").Arg(0) }

func (in *instance) addresses() []*importer.Node {
	var lines []*importer.Node
	for _, block := range in.All("virtual_ipaddress", "virtual_ipaddress_excluded") {
		lines = append(lines, block.Children...)
	}
	return lines
}

// zoneOf tells a link-local address apart from the same one on another interface. It is empty for any other.
func (in *instance) zoneOf(line *importer.Node) string {
	if address, _ := netip.ParseAddr(addressOf(line.Peek(""))); !address.Is6() || !address.IsLinkLocalUnicast() {
		return ""
	}
	if i := slices.IndexFunc(line.Attrs, func(a *importer.Attr) bool { return strings.EqualFold(a.Value, "dev") }); i >= 0 {
		return "%" + line.Arg(i+1)
	}
	return "%" + in.Last("interface").Arg(0)
}

// addressOf gives one spelling to the address that a word holds.
func addressOf(word string) string {
	text, _, _ := strings.Cut(word, "/")
	if address, err := netip.ParseAddr(text); err == nil {
		return address.String()
	}
	return text
}

// share is what one node has of a service.
type share struct {
	view      *view
	instances []*instance
	// blocks are the instances and then their groups.
	blocks []*importer.Node
	// servers are its virtual servers, with their groups.
	servers  []*importer.Node
	trackers []*tracker
	// priority is the node's while all its trackers pass.
	priority int
}

// unit is what moves together: an instance or a sync group, in the view of each node that has it.
type unit []*share

// join makes one service of the instances that have a key in common.
func join(all []*instance, keys func(*instance) []string) {
	firstWith := map[string]*instance{}
	for _, in := range all {
		for _, key := range keys(in) {
			if first := firstWith[key]; first == nil {
				firstWith[key] = in
			} else if a, b := first.head(), in.head(); a != b {
				b.joined = a
			}
		}
	}
}

// joinByID pairs the instances that no address or name has. VRRP knows only the id, and apart each would be a master.
func (t *translation) joinByID(all []*instance) {
	views := map[*instance][]*view{}
	for _, in := range all {
		views[in.head()] = append(views[in.head()], in.view)
	}
	// An id may be used again on another network, so those with one interface are paired first.
	for _, byInterface := range []bool{true, false} {
		earlier := map[string][]*instance{}
		for _, in := range all {
			key := in.id()
			if key == "" {
				continue
			} else if byInterface {
				key += " " + in.Last("interface").Arg(0)
			}
			for _, other := range earlier[key] {
				a, b := other.head(), in.head()
				if !t.Spend(in.Place, len(views[a])+len(views[b])) {
					return
				}
				if min(len(views[a]), len(views[b])) == 1 &&
					!slices.ContainsFunc(views[a], func(v *view) bool { return slices.Contains(views[b], v) }) {
					b.joined, views[a] = a, append(views[a], views[b]...)
					t.Note(importer.ToDo, in.Place, "%s is taken for the peer of %s, as they have one virtual_router_id; "+
						"if they are on different networks, import them apart", in.Label, other.Label)
				}
			}
			earlier[key] = append(earlier[key], in)
		}
	}
}

func (t *translation) readUnits() []unit {
	var all []*instance
	for _, v := range t.views {
		all = append(all, t.readInstances(v)...)
	}
	join(all, func(in *instance) (keys []string) {
		for _, line := range in.addresses() {
			keys = append(keys, addressOf(line.Peek(""))+in.zoneOf(line))
		}
		return append(keys, "id "+in.id()+" "+strings.ToLower(in.name))
	})
	t.joinByID(all)
	join(all, func(in *instance) []string {
		if in.group == nil {
			return nil
		}
		return []string{in.view.node + " " + in.group.String()}
	})
	var units []unit
	index := map[*instance]int{}
	for _, in := range all {
		i, known := index[in.head()]
		if !known {
			i, index[in.head()], units = len(units), len(units), append(units, nil)
		}
		if len(units[i]) == 0 || units[i][len(units[i])-1].view != in.view {
			units[i] = append(units[i], &share{view: in.view})
		}
		own := units[i][len(units[i])-1]
		own.instances, own.blocks = append(own.instances, in), append(own.blocks, in.Node)
	}
	for _, u := range units {
		for _, own := range u {
			seen := map[*importer.Node]bool{nil: true}
			for _, in := range own.instances {
				if !seen[in.group] {
					seen[in.group], own.blocks = true, append(own.blocks, in.group)
				}
			}
		}
	}
	return units
}

func (t *translation) readInstances(v *view) []*instance {
	var instances []*instance
	var byName importer.Catalog[*instance]
	for _, n := range v.root.All("vrrp_instance") {
		in := &instance{Node: n, view: v, name: n.Arg(0)}
		switch {
		case in.name == "":
			t.Refuse(n.Place, "vrrp_instance lacks its name")
		case !byName.Add(in.name, in):
			t.Refuse(n.Place,
				"%s is also defined on line %d; give each node's file as an argument of its own", n.Label, byName.Find(in.name).Line)
		}
		instances = append(instances, in)
	}
	for _, group := range v.root.All("vrrp_sync_group") {
		group.Arg(0)
		empty := true
		for _, block := range group.All("group") {
			for _, line := range block.Children {
				for _, name := range line.Take().Rest() {
					switch in := byName.Find(name.Value); {
					case in == nil:
						t.Note(importer.Dropped, line.Place, "%s: there is no vrrp_instance %.80q", group.Label, name.Value)
					case in.group != nil && in.group != group:
						t.Note(importer.Dropped, line.Place, "%s: %s is in %s already", group.Label, in.name, in.group.Label)
					default:
						in.group, empty = group, false
					}
				}
			}
		}
		if empty {
			t.Dismiss(importer.Dropped, group, "it has no instances")
		}
	}
	return instances
}

// number reads a keyword's whole number.
func (t *translation) number(block *importer.Node, name string, fallback int) int {
	n := block.Last(name)
	if n == nil {
		return fallback
	}
	value, err := strconv.ParseInt(n.Arg(0), 10, 32)
	if err != nil {
		t.Note(importer.Dropped, n.Place, "%s is not a whole number, so %d is taken", name, fallback)
		return fallback
	}
	return int(value)
}

package rgmanager

import (
	"cmp"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// device is a <fencedevice>.
type device struct {
	node    *importer.Node
	agent   string
	options []importer.Option
	used    bool
}

func options(n *importer.Node) []importer.Option {
	var all []importer.Option
	for _, a := range n.Rest() {
		all = append(all, importer.FenceOption(a.Name, a.Value))
	}
	return all
}

func (t *translation) makeFencing(root *importer.Node, members []*importer.Node) {
	var devices []*device
	var byName importer.Catalog[*device]
	for _, n := range root.Under("fencedevices", "fencedevice") {
		name := n.Get("name")
		d := &device{node: n, agent: n.Get("agent")}
		if d.options = options(n); byName.Add(name, d) {
			devices = append(devices, d)
		} else {
			t.Dismiss(importer.Dropped, n, "an earlier device has that name")
		}
	}
	var all []importer.Fencing
	for i, member := range members {
		fencing := importer.Fencing{Node: t.nodes[i]}
		var unfenced []string
		for _, unfence := range member.All("unfence") {
			kind, why := importer.Unneeded, "a service registers with its disks when it starts"
			for _, use := range unfence.All("device") {
				unfenced = append(unfenced, use.Get("name"))
				if d := byName.Find(use.Get("name")); d == nil || !(importer.Fence{Agent: d.agent}).Reserves() {
					kind, why = importer.Dropped, "a node does not open its own ports at start; after it has been fenced, switch them on by hand"
				}
			}
			t.Dismiss(kind, unfence, why)
		}
		for _, method := range member.Under("fence", "method") {
			method.Get("name")
			fencing.Levels = append(fencing.Levels, t.readMethod(method, &byName, unfenced))
		}
		all = append(all, fencing)
	}
	for _, d := range devices {
		if !d.used {
			t.Note(importer.Unneeded, d.node.Place, "%s: no node uses it", d.node.Label)
		}
	}
	t.SetFencing(root.Place, all)
}

func (t *translation) readMethod(method *importer.Node, devices *importer.Catalog[*device], unfenced []string) []importer.Fence {
	var level []importer.Fence
	for _, use := range method.All("device") {
		name := use.Get("name")
		d := devices.Find(name)
		if d == nil {
			use.Settle()
			level = append(level, importer.Fence{At: use.Place, Device: name, Fault: "no <fencedevice> has that name"})
			continue
		}
		if d.used = true; !t.Spend(use.Place, d.node.Size()+len(level)) {
			return nil
		}
		fence, action := d.with(options(use))
		// A node can only undo for itself what has left it running.
		fence.Fabric = slices.ContainsFunc(unfenced, func(other string) bool { return devices.Find(other) == d })
		same := slices.IndexFunc(level,
			func(f importer.Fence) bool { return f.Device == fence.Device && slices.Equal(f.Options, fence.Options) })
		switch action {
		case "on", "enable":
			if same < 0 {
				t.Note(importer.Dropped, use.Place, "%s: it switches on what the method has not switched off", use.Label)
			} else {
				level[same].PowerOn = true
			}
			continue
		case "", "reboot":
			fence.PowerOn = true
		case "off", "disable":
		default:
			fence.Fault = "its action is neither off nor reboot"
		}
		if same < 0 {
			level = append(level, fence)
		}
	}
	return level
}

// with adds a node's options, which win, and takes the action out of them.
func (d *device) with(own []importer.Option) (_ importer.Fence, action string) {
	fence := importer.Fence{At: d.node.Place, Device: d.node.Get("name"), Agent: d.agent}
	for _, option := range slices.Concat(d.options, own) {
		if option.Name == "action" || option.Name == "option" {
			action = strings.ToLower(option.Value)
			continue
		}
		fence.Options = append(slices.DeleteFunc(fence.Options, func(o importer.Option) bool { return o.Name == option.Name }), option)
	}
	slices.SortFunc(fence.Options, func(a, b importer.Option) int { return cmp.Compare(a.Name, b.Name) })
	return fence, action
}

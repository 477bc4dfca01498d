package keepalived

import (
	"cmp"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// address is a line of virtual_ipaddress.
type address struct {
	line           *importer.Node
	length, device string
	tracked        bool
}

func (b *builder) readAddress(own *share, in *instance, line *importer.Node) address {
	a := address{line: line.Take(), device: in.Last("interface").Arg(0), tracked: in.Last("dont_track_primary") == nil, length: "32"}
	if _, length, given := strings.Cut(line.Arg(0), "/"); given {
		a.length = length
	} else if strings.Contains(line.Arg(0), ":") {
		a.length = "128"
	}
	label := ""
	for i := 1; i < len(line.Attrs); i++ {
		switch option := strings.ToLower(line.Arg(i)); option {
		case "dev":
			i++
			a.device, a.tracked = line.Arg(i), a.tracked || line.Arg(i) != a.device
		case "label":
			i++
			label = line.Arg(i)
		case "no_track":
			a.tracked = false
		case "brd", "broadcast", "scope", "peer", "preferred_lft", "track_group":
			if i++; option != "scope" || !strings.EqualFold(line.Arg(i), "global") {
				line.Arg(i)
				b.service.Note(importer.Dropped, line.Place, "the %s of %s", option, addressOf(line.Arg(0)))
			}
		default:
			b.service.Note(importer.Dropped, line.Place, "the option %.40q of %.80s", option, addressOf(line.Arg(0)))
		}
	}
	if a.tracked {
		b.watched[link{own, a.device}] = true
	}
	if strings.HasPrefix(label, a.device+":") && a.device != "" {
		a.device = label
	} else if label != "" {
		b.service.Note(importer.Dropped, line.Place,
			"the label of %s, which does not begin with its interface and a colon", addressOf(line.Arg(0)))
	}
	return a
}

func (b *builder) addAddresses() {
	s := b.service
	var names []string
	byName := map[string]map[*share]address{}
	for _, own := range b.unit {
		// Nodes may call their interfaces differently, so the zones of a link-local address are matched by their order.
		zones := map[string][]string{}
		for _, in := range own.instances {
			in.Last("interface").Arg(0)
			for _, line := range in.addresses() {
				if line.Name == "include" || !b.Spend(line.Place, len(in.Children)) {
					continue
				}
				name := addressOf(line.Peek(""))
				if zone := in.zoneOf(line); zone != "" {
					if !slices.Contains(zones[name], zone) {
						zones[name] = append(zones[name], zone)
					}
					name += strings.Repeat(" ", slices.Index(zones[name], zone))
				}
				if byName[name] == nil {
					names, byName[name] = append(names, name), map[*share]address{}
				}
				if _, twice := byName[name][own]; twice {
					s.Note(importer.Dropped, line.Place, "%.80s is listed twice", name)
				}
				byName[name][own] = b.readAddress(own, in, line)
			}
		}
	}
	for _, name := range names {
		if b.Err() == nil {
			b.addAddress(strings.TrimSpace(name), byName[name])
		}
	}
	b.disableForNamespace()
	if len(names) == 0 {
		b.addresses = append(b.addresses, s.AddFlag("an address"))
		s.Note(importer.ToDo, s.At, "it has no address by which --adopt could find its master, so freeze the other nodes while you apply it")
	}
}

func (b *builder) addAddress(name string, byShare map[*share]address) {
	first := byShare[b.unit[slices.IndexFunc(b.unit, func(own *share) bool { return byShare[own].line != nil })]]
	r := b.service.Add(first.line.Place, importer.Address, "the address "+name)
	r.SetAddress(name)
	of := func(own *share) address { return cmp.Or(byShare[own], first) }
	b.unit.setEach(b.service, r.Text, "netmask", func(own *share) string { return of(own).length })
	b.unit.setEach(b.service, r.Text, "dev", func(own *share) string { return of(own).device })
	if !first.tracked {
		r.Set("check_carrier", "false")
	}
	if len(byShare) < len(b.unit) {
		b.service.Note(importer.Differs, first.line.Place, "%s is not in every node's file, and is now raised on any of them", name)
	}
	b.addresses = append(b.addresses, r)
}

func (b *builder) disableForNamespace() {
	for _, own := range b.unit {
		if !b.Spend(b.service.At, len(own.view.root.Children)) {
			return
		}
		if n := own.view.root.Last("net_namespace"); n != nil {
			b.service.Disable(n.Place, "its addresses are in a network namespace, and holdfast raises them in the agent's")
		}
	}
}

package keepalived

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// routeProtocol marks a route as keepalived does, so that a stop removes those that it left, and never the node's own.
const routeProtocol = "18"

// route is a line of virtual_routes, in the words of `ip route`.
type route struct {
	family []string
	verb   string
	words  []string
}

func (b *builder) readRoute(line *importer.Node) route {
	r := route{verb: "prepend"}
	var hops []string
	for i := 0; i < len(line.Take().Attrs); i++ {
		switch word := strings.ToLower(line.Arg(i)); word {
		case "no_track":
		case "add", "prepend":
		case "append":
			r.verb = word
		case "gw":
			r.words = append(r.words, "via")
		case "inet", "inet6":
			if i > 0 && strings.EqualFold(line.Arg(i-1), "via") {
				r.words = append(r.words, word)
			} else {
				r.family = []string{"-f", word}
			}
		case "default6":
			r.family, r.words = []string{"-f", "inet6"}, append(r.words, "default")
		case "or":
			i++
			hops = append(hops, line.Arg(i))
		case "track_group", "use_vmac":
			b.service.Disable(line.Place, "this route has %q, which `ip route` does not know", word)
		default:
			r.words = append(r.words, line.Arg(i))
		}
	}
	// What follows the first nexthop belongs to that.
	end := slices.Index(append(slices.Clone(r.words), "nexthop"), "nexthop")
	if !slices.Contains(r.words, "proto") && !slices.Contains(r.words, "protocol") {
		r.words = slices.Insert(r.words, end, "proto", routeProtocol)
	}
	if hops != nil {
		r.spread(hops)
	}
	return r
}

// spread makes a route with several gateways of `via A or B`.
func (r *route) spread(others []string) {
	cut := func(key string) (pair []string) {
		if i := slices.Index(r.words, key); i >= 0 && i+1 < len(r.words) {
			pair = slices.Clone(r.words[i : i+2])
			r.words = slices.Delete(r.words, i, i+2)
		}
		return pair
	}
	first, device := cut("via"), cut("dev")
	r.words = slices.Concat(r.words, []string{"nexthop"}, first, device)
	for _, gateway := range others {
		r.words = slices.Concat(r.words, []string{"nexthop", "via", gateway}, device)
	}
}

func (r route) command(verb string) string {
	return importer.Quote(slices.Concat([]string{"ip"}, r.family, []string{"route", verb}, r.words)...)
}

// routeLines are the commands that add a node's virtual_routes in front of its own, and remove them.
func (b *builder) routeLines(own *share) (add, remove string) {
	var adding, removing []string
	for _, in := range own.instances {
		for _, block := range in.All("virtual_routes") {
			for _, line := range block.Children {
				if line.Name == "include" {
					continue
				}
				r := b.readRoute(line)
				// It fails for any complaint but that the route is there already, as at an adoption.
				adding = append(adding, "! "+r.command(r.verb)+" 2>&1 | grep -v 'File exists'")
				removing = append(removing, r.command("del"))
				b.service.Note(importer.Differs, block.Place,
					"virtual_routes become `ip route` commands at start and stop, and are not checked in between")
			}
		}
	}
	slices.Reverse(removing)
	return strings.Join(adding, " && "), strings.Join(removing, "; ")
}

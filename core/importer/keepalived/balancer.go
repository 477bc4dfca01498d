package keepalived

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

// span is a range of addresses. It is not valid for a firewall mark, which may stand for any.
type span struct{ first, last netip.Addr }

// parseSpan reads ADDRESS, ADDRESS/LENGTH, ADDRESS-ADDRESS, or ADDRESS-END in which END replaces the last part.
func parseSpan(word string) span {
	if prefix, err := netip.ParsePrefix(word); err == nil {
		bytes := prefix.Addr().AsSlice()
		for bit := prefix.Bits(); bit < len(bytes)*8; bit++ {
			bytes[bit/8] |= 0x80 >> (bit % 8)
		}
		last, _ := netip.AddrFromSlice(bytes)
		return span{prefix.Masked().Addr(), last}
	}
	from, to, ranged := strings.Cut(word, "-")
	if !ranged {
		to = from
	} else if !strings.ContainsAny(to, ".:") {
		to = from[:strings.LastIndexAny(from, ".:")+1] + to
	}
	first, _ := netip.ParseAddr(from)
	last, _ := netip.ParseAddr(to)
	return span{first, last}
}

func (s span) valid() bool { return s.first.IsValid() && s.last.IsValid() }

func (s span) has(address netip.Addr) bool {
	return address.Compare(s.first) >= 0 && address.Compare(s.last) <= 0
}

// assignServers gives each virtual_server to the one unit that has its addresses, and returns the others.
func (t *translation) assignServers(units []unit) (rest unit) {
	for _, v := range t.views {
		holders := map[netip.Addr]*share{}
		for _, u := range units {
			for _, own := range u {
				for _, in := range own.instances {
					for _, line := range in.addresses() {
						if address, err := netip.ParseAddr(addressOf(line.Peek(""))); err == nil && own.view == v {
							holders[address] = own
						}
					}
				}
			}
		}
		var groups importer.Catalog[*importer.Node]
		for _, group := range v.root.All("virtual_server_group") {
			groups.Add(group.Arg(0), group)
			group.Settle()
		}
		others := &share{view: v}
		for _, server := range v.root.All("virtual_server") {
			blocks, spans := []*importer.Node{server}, []span{parseSpan(server.Arg(0))}
			if group := groups.Find(server.Arg(1)); group != nil && strings.EqualFold(server.Arg(0), "group") {
				blocks, spans = []*importer.Node{group, server}, nil
				for _, line := range group.Children {
					spans = append(spans, parseSpan(line.Name))
				}
			}
			if !t.Spend(server.Place, len(spans)*len(holders)+len(others.servers)) {
				return nil
			}
			own := cmp.Or(t.holderOf(server, spans, holders), others)
			own.servers = append(own.servers, slices.DeleteFunc(blocks, func(n *importer.Node) bool { return slices.Contains(own.servers, n) })...)
		}
		if others.blocks = others.servers; others.servers != nil {
			rest = append(rest, others)
		}
	}
	return rest
}

func (t *translation) holderOf(server *importer.Node, spans []span, holders map[netip.Addr]*share) (holder *share) {
	wider := false
	for _, s := range spans {
		if !s.valid() {
			return nil
		}
		for address, own := range holders {
			if s.has(address) && holder != nil && holder != own {
				return nil
			} else if s.has(address) {
				holder = own
			}
		}
		wider = wider || holders[s.first] == nil || holders[s.last] == nil
	}
	if holder != nil && wider {
		t.Note(importer.Differs, server.Place, "%s has other addresses too, which are now balanced only on the service's owner", server.Label)
	}
	return holder
}

// balanceEverywhere keeps the virtual servers that belong to no one service running on each node, as they did.
func (t *translation) balanceEverywhere(u unit) {
	s := t.Service(u[0].servers[0].Place, "ipvs")
	b := &builder{translation: t, service: s, unit: u}
	var nodes []string
	for _, own := range u {
		nodes = append(nodes, own.view.node)
	}
	if slices.ContainsFunc(u, func(own *share) bool { return own.view.node == "" || own.view.guessed }) {
		nodes = nil
	}
	s.RunOn(nodes)
	s.Set("topology", "flex", "These virtual servers are not on the addresses of any one service, so each node runs them.")
	s.Set("flex_target", "{#nodes}")
	s.Set("orchestrate", "ha")
	s.Set("recovery", "restart")
	b.addBalancer()
	s.Arrange()
}

// addBalancer runs keepalived for the virtual servers alone.
func (b *builder) addBalancer() {
	s := b.service
	i := slices.IndexFunc(b.unit, func(own *share) bool { return own.servers != nil })
	if i < 0 {
		return
	}
	at := b.unit[i].servers[0].Place
	r := s.Add(at, importer.App, "the virtual servers")
	r.Comment("keepalived keeps the kernel's IPVS table and checks the real servers. It runs no VRRP.")
	r.Set("type", "simple")
	r.Contained = true
	files := map[string]string{}
	b.unit.setEach(s, func(key, line string) { r.Set(key, line) }, "start", func(own *share) string {
		if own.servers == nil {
			own = b.unit[i]
		}
		text := b.balancerText(own)
		switch {
		case files[text] != "":
		case len(text) >= valuefile.MaxSize:
			s.Disable(at, "its virtual servers pass the %d KiB of a config value; put them in a file on each node", valuefile.MaxSize>>10)
			files[text] = usualDir + s.Name + ".conf"
		case importer.IsSecret("", text) || own.view.root.Last("ssl").Last("password") != nil:
			files[text] = b.Secret(at, s.Name, "ipvs.conf", text)
		default:
			files[text] = b.ConfigValue(at, s.Name, "ipvs.conf", text)
		}
		return importer.Quote("keepalived", "--check", "--dont-fork", "--dont-respawn", "--log-console", "--no-syslog", "--use-file", files[text],
			"--pid", "/run/holdfast-"+s.Name+"-ipvs.pid", "--checkers_pid", "/run/holdfast-"+s.Name+"-checkers.pid")
	})
	r.Set("restart", "3")
	s.Note(importer.ToDo, at, "keepalived must stay installed, as the service runs it for the virtual servers")
}

// servesBalancer reports whether a keyword of global_defs goes to the balancer's file. One that flushes would hit other services.
func servesBalancer(name string) bool {
	return slices.Contains(mailKeywords, name) || strings.HasPrefix(name, "checker_") || strings.HasPrefix(name, "lvs_notify_") ||
		slices.Contains([]string{"script_user", "enable_script_security", "lvs_timeouts", "rs_init_notifies", "no_checker_emails"}, name)
}

func (b *builder) balancerText(own *share) string {
	var text strings.Builder
	globals := &importer.Node{Name: "global_defs"}
	for _, n := range own.view.globals.Children {
		if servesBalancer(n.Name) {
			globals.Children = append(globals.Children, n)
		}
	}
	blocks := slices.Concat(own.view.root.All("ssl"), own.servers)
	if globals.Children != nil {
		blocks = slices.Insert(blocks, 0, globals)
	}
	for _, n := range blocks {
		b.render(&text, n, "")
	}
	return strings.TrimSpace(text.String())
}

// render writes a block out again, with its variables and includes expanded.
func (b *builder) render(text *strings.Builder, n *importer.Node, indent string) {
	name := n.Name
	checker := strings.HasSuffix(name, "_check") || strings.HasSuffix(name, "_get")
	switch n.Settle(); {
	case !b.Spend(n.Place, n.Size()+len(indent)):
		return
	case name == "include":
		b.service.Disable(n.Place, "%s", missingInclude(n))
	case name == "bfd_check" || name == "file_check":
		b.service.Disable(n.Place, "%s needs definitions that are not copied; add them to its ipvs.conf", n.Label)
	}
	if checker || name == "ssl" {
		name = strings.ToUpper(name)
	}
	text.WriteString(indent + name)
	for _, argument := range n.Attrs {
		if word := argument.Value; word == "" || strings.ContainsAny(word, " \t#!{}\"'") {
			text.WriteString(` "` + strings.ReplaceAll(word, `"`, `\"`) + `"`)
		} else {
			text.WriteString(" " + word)
		}
	}
	if len(n.Children) > 0 || checker || name == "real_server" || name == "virtual_server" {
		text.WriteString(" {\n")
		for _, child := range n.Children {
			b.render(text, child, indent+"    ")
		}
		text.WriteString(indent + "}")
	}
	text.WriteString("\n")
}

package crm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

var (
	// setElements are the elements of the keywords that begin a list of pairs.
	setElements = map[string]string{
		"params": "instance_attributes", "attributes": "instance_attributes", "meta": "meta_attributes", "utilization": "utilization",
		"op_params": "instance_attributes", "op_meta": "meta_attributes",
	}
	opAttributes = strings.Fields("interval timeout role on-fail enabled start-delay interval-origin record-pending requires description")
	// pacemakerAgents are those that only Pacemaker provides. The shell looks for them if it is given no provider.
	pacemakerAgents = strings.Fields("ping controld remote attribute ifspeed o2cb HealthCPU HealthIOWait HealthSMART")
)

func endsList(text string) bool {
	text = strings.ToLower(text)
	return setElements[text] != "" || text == "op" || text == "operations"
}

func (p *parser) readResource(s *statement, keyword string) error {
	element := cmp.Or(map[string]string{"rsc_template": "template", "ms": "master"}[keyword], keyword)
	if !s.more() {
		return s.errorf("%s lacks its name", keyword)
	}
	n := s.named(p.section(s, "resources"), element, keyword, s.take())
	// Until it is linked, a reference has the id as its label, and as its name what it may be besides a primitive.
	refer := func(kind string) { p.references = append(p.references, s.add(n, kind, s.take())) }
	switch element {
	case "primitive", "template":
		if !s.more() || endsList(s.peek()) {
			return s.errorf("%s lacks its agent", n.Label)
		}
		s.readAgent(n)
	case "group":
		for s.more() && !endsList(s.peek()) && !strings.Contains(s.peek(), "=") {
			refer("primitive")
		}
	case "bundle":
		for s.more() {
			if s.take() == "primitive" {
				refer("primitive")
			}
		}
	default:
		refer("group")
	}
	s.option(n, "description")
	return s.readBody(n, "params")
}

func (s *statement) readAgent(n *importer.Node) {
	text := s.take()
	if template, is := strings.CutPrefix(text, "@"); is {
		s.set(n, "template", template)
		return
	}
	class, agent, hasClass := strings.Cut(text, ":")
	if !hasClass {
		class, agent = "ocf", text
	}
	s.set(n, "class", class)
	if strings.EqualFold(class, "ocf") {
		provider := "heartbeat"
		if given, rest, hasProvider := strings.Cut(agent, ":"); hasProvider {
			provider, agent = given, rest
		} else if slices.Contains(pacemakerAgents, agent) {
			provider = "pacemaker"
		}
		s.set(n, "provider", provider)
	}
	s.set(n, "type", agent)
}

// readBody takes the lists of pairs and the operations. The first list may lack its keyword.
func (s *statement) readBody(n *importer.Node, implied string) error {
	// An id that is left out is one that the shell makes up like this.
	counts := map[string]int{}
	madeUp := func(element string) string {
		id := cmp.Or(n.Peek("uname"), n.Peek("id")) + "-" + element
		if counts[element]++; counts[element] > 1 {
			id += fmt.Sprint("-", counts[element]-2)
		}
		return id
	}
	var operations, op *importer.Node
	for first := true; s.more(); first = false {
		keyword := implied
		if endsList(s.peek()) {
			keyword = strings.ToLower(s.take())
		} else if !first {
			return nil
		}
		var err error
		switch element := setElements[keyword]; {
		case keyword == "operations":
			operations = s.add(n, keyword, "the operations of "+n.Label)
			s.option(operations, "id", "id-ref")
		case keyword == "op":
			if operations == nil || operations.Peek("id-ref") != "" {
				operations = s.add(n, "operations", "the operations of "+n.Label)
				s.set(operations, "id", madeUp("operations"))
			}
			op = s.readOp(operations, n)
		case strings.HasPrefix(keyword, "op_") && op == nil:
			err = s.errorf("%s follows no op", keyword)
		case strings.HasPrefix(keyword, "op_"):
			err = s.readSet(s.add(op, element, keyword+" of "+n.Label), "", false)
		default:
			err = s.readSet(s.add(n, element, keyword+" of "+n.Label), madeUp(element), false)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *statement) readOp(operations, owner *importer.Node) *importer.Node {
	name := s.take()
	op := s.add(operations, "op", fmt.Sprintf("op %.80q of %s", name, owner.Label))
	s.set(op, "name", name)
	var parameters *importer.Node
	for strings.Contains(s.peek(), "=") {
		if s.option(op, opAttributes...) || s.option(op, "id") {
			continue
		}
		if parameters == nil {
			parameters = s.add(op, "instance_attributes", op.Label)
		}
		s.readPair(parameters)
	}
	return op
}

// readMonitor takes `monitor RESOURCE[:ROLE] INTERVAL[:TIMEOUT]`.
func (p *parser) readMonitor(s *statement) {
	id, role, _ := strings.Cut(s.take(), ":")
	interval, timeout, _ := strings.Cut(s.take(), ":")
	operations := s.add(nil, "operations", id)
	op := s.add(operations, "op", fmt.Sprintf("monitor %.80q", id))
	for _, a := range [][2]string{{"name", "monitor"}, {"role", role}, {"interval", interval}, {"timeout", timeout}} {
		s.set(op, a[0], a[1])
	}
	p.monitors = append(p.monitors, operations)
}

// readSet takes a list of pairs. Before those, a word with a colon is the set's id if named is set, and else its score.
func (s *statement) readSet(set *importer.Node, id string, named bool) error {
	switch hasID := strings.HasPrefix(s.peek(), "$") && s.option(set, "id", "id-ref"); {
	case named && !hasID:
		s.set(set, "id", cmp.Or(s.label(), id))
	case !hasID:
		s.set(set, "id", id)
	}
	s.set(set, "score", s.label())
	if err := s.readRules(set); err != nil {
		return err
	}
	for s.more() && !endsList(s.peek()) {
		s.readPair(set)
	}
	return nil
}

// readPair takes NAME=VALUE, $ID:NAME=VALUE, @ID[:NAME] or a bare NAME.
func (s *statement) readPair(set *importer.Node) {
	name, value, hasValue := strings.Cut(s.take(), "=")
	pair := s.add(set, "nvpair", "")
	if reference, is := strings.CutPrefix(name, "@"); is && !hasValue {
		reference, name, _ = strings.Cut(reference, ":")
		s.set(pair, "id-ref", reference)
	} else if id, rest, hasID := strings.Cut(name, ":"); hasID && strings.HasPrefix(id, "$") {
		s.set(pair, "id", id[1:])
		name = rest
	} else if set.Peek("id") != "" {
		s.set(pair, "id", set.Peek("id")+"-"+name)
	}
	pair.Label = fmt.Sprintf("the attribute %.80q", name)
	s.set(pair, "name", name)
	s.set(pair, "value", value)
}

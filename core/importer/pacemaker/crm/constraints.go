package crm

import (
	"cmp"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

var (
	scoreText  = lazyregexp.New(`(?i)^[+-]?(inf(inity)?|\d+)$`)
	scoreWords = map[string]string{"mandatory": "INFINITY", "advisory": "0"}
	comparison = lazyregexp.New(`(?i)^(?:(string|version|number|integer):)?(lt|gt|lte|gte|eq|ne)$`)
	// takenValue is one that names a parameter or a meta attribute of the resource.
	takenValue = lazyregexp.New(`^(param|meta|literal)\{(\S+)\}$`)
)

func (p *parser) readConstraint(s *statement, keyword string) error {
	element := cmp.Or(map[string]string{"collocation": "rsc_colocation", "rsc_ticket": keyword}[keyword], "rsc_"+keyword)
	n := s.named(p.section(s, "constraints"), element, keyword, s.take())
	if element == "rsc_location" {
		return s.readLocation(n)
	}
	switch label := s.label(); {
	case element == "rsc_order" && slices.Contains([]string{"mandatory", "optional", "serialize"}, strings.ToLower(label)):
		s.set(n, "kind", label)
	case element == "rsc_ticket":
		s.set(n, "ticket", label)
	case label == "" && element == "rsc_colocation":
		return s.errorf("%s lacks its score, such as inf:", n.Label)
	default:
		s.set(n, "score", cmp.Or(scoreWords[strings.ToLower(label)], label))
	}
	var members []word
	for s.more() {
		if !s.option(n, "node-attribute", "symmetrical", "loss-policy", "influence") {
			members = append(members, word{s.take(), s.last})
		}
	}
	sides, aspect := []string{"rsc", "with-rsc"}, "role"
	switch element {
	case "rsc_order":
		sides, aspect = []string{"first", "then"}, "action"
	case "rsc_ticket":
		sides = sides[:1]
	}
	if len(members) != len(sides) || slices.ContainsFunc(members, func(w word) bool { return strings.ContainsAny(w.text, "()[]") }) {
		return s.readSets(n, members, aspect)
	}
	for i, side := range sides {
		id, given, _ := strings.Cut(members[i].text, ":")
		s.set(n, side, id)
		s.set(n, side+"-"+aspect, given)
	}
	return nil
}

var brackets = strings.NewReplacer("(", " ( ", ")", " ) ", "[", " [ ", "]", " ] ")

// readSets takes resources, of which those in brackets are not sequential. A change of role or action begins a new set too.
func (s *statement) readSets(n *importer.Node, members []word, aspect string) error {
	var set *importer.Node
	open := ""
	for _, member := range members {
		s.last = member.line
		for text := range strings.FieldsSeq(brackets.Replace(member.text)) {
			switch name, value, isOption := strings.Cut(text, "="); {
			case open == "" && (text == "(" || text == "["):
				open, set = text, nil
			case open+text == "()" || open+text == "[]":
				open, set = "", nil
			case strings.ContainsAny(text, "()[]"):
				return s.errorf("the brackets of %s do not match", n.Label)
			case isOption && set != nil && (name == "sequential" || name == "require-all"):
				s.set(set, name, value)
			case isOption:
				return s.errorf("%s has no option %.40q here", n.Label, name)
			case text != "_rsc_set_":
				id, given, _ := strings.Cut(text, ":")
				if set == nil || set.Peek(aspect) != given {
					set = s.add(n, "resource_set", n.Label)
					s.set(set, aspect, given)
					s.set(set, "sequential", map[string]string{"(": "false", "[": "false"}[open])
					s.set(set, "require-all", map[string]string{"[": "false"}[open])
				}
				s.set(s.add(set, "resource_ref", n.Label), "id", id)
			}
		}
	}
	switch {
	case open != "":
		return s.errorf("the brackets of %s do not match", n.Label)
	case len(n.Children) == 0:
		return s.errorf("%s names no resource", n.Label)
	}
	return nil
}

func (s *statement) readLocation(n *importer.Node) error {
	switch subject := s.take(); {
	case subject == "{":
		var members []word
		for !s.skip("}") {
			if !s.more() {
				return s.errorf("the { of %s is never closed", n.Label)
			}
			members = append(members, word{s.take(), s.last})
		}
		if err := s.readSets(n, members, "role"); err != nil {
			return err
		}
	case len(subject) > 2 && subject[0] == '/' && strings.HasSuffix(subject, "/"):
		s.set(n, "rsc-pattern", subject[1:len(subject)-1])
	default:
		s.set(n, "rsc", subject)
	}
	for more := true; more; {
		more = s.option(n, "role", "resource-discovery")
	}
	if strings.EqualFold(s.peek(), "rule") {
		return s.readRules(n)
	}
	score := s.label()
	if score == "" || !s.more() {
		return s.errorf("%s lacks `SCORE: NODE` or a rule", n.Label)
	}
	s.set(n, "score", cmp.Or(scoreWords[strings.ToLower(score)], score))
	s.set(n, "node", s.take())
	s.option(n, "role")
	return nil
}

func (s *statement) readRules(owner *importer.Node) error {
	for s.skip("rule") {
		rule := s.add(owner, "rule", "a rule of "+owner.Label)
		if !strings.HasPrefix(s.peek(), "$") || !s.option(rule, "id", "id-ref") {
			s.set(rule, "id", owner.Peek("id")+"-rule")
		}
		if s.option(rule, "role"); rule.Peek("id-ref") != "" {
			continue
		}
		score := cmp.Or(s.label(), "INFINITY")
		if score = cmp.Or(scoreWords[strings.ToLower(score)], score); scoreText.MatchString(score) {
			s.set(rule, "score", score)
		} else {
			s.set(rule, "score-attribute", score)
		}
		for {
			if err := s.readExpression(rule); err != nil {
				return err
			}
			joint := strings.ToLower(s.peek())
			if joint != "and" && joint != "or" {
				break
			}
			if s.take(); cmp.Or(rule.Peek("boolean-op"), joint) != joint {
				return s.errorf("%s has both and and or", rule.Label)
			}
			s.set(rule, "boolean-op", joint)
		}
	}
	return nil
}

var dateKeys = strings.Fields("start end seconds minutes hours days monthdays weekdays yeardays yearsdays months weeks years " +
	"weekyears moon")

func (s *statement) readExpression(rule *importer.Node) error {
	first := s.take()
	switch keyword := strings.ToLower(first); keyword {
	case "date":
		date := s.add(rule, "date_expression", rule.Label)
		if s.skip("lt") || s.skip("gt") {
			s.set(date, "start", s.take())
			return nil
		}
		s.set(date, "operation", s.take())
		for more := true; more; {
			more = s.option(date, dateKeys...)
		}
		return nil
	case "defined", "not_defined":
		n := s.add(rule, "expression", rule.Label)
		s.set(n, "operation", keyword)
		if s.set(n, "attribute", s.take()); n.Peek("attribute") != "" {
			return nil
		}
	default:
		if form := comparison.FindStringSubmatch(s.take()); form != nil && s.more() {
			n, value := s.add(rule, "expression", rule.Label), s.take()
			if taken := takenValue.FindStringSubmatch(value); taken != nil {
				s.set(n, "value-source", taken[1])
				value = taken[2]
			}
			for _, a := range [][2]string{{"attribute", first}, {"type", form[1]}, {"operation", form[2]}, {"value", value}} {
				s.set(n, a[0], a[1])
			}
			return nil
		}
	}
	return s.errorf("%s needs a test such as `#uname eq n1`, `defined pingd` or `date lt 2030-01-01`", rule.Label)
}

package placement

import "strings"

// maxReasons bounds how many causes a wait names, and how many further nodes for each. Explain has them all.
const maxReasons = 4

// sumUp says why these nodes are ruled out, and gives each cause once.
func sumUp(out []*candidate) string {
	var firsts []*candidate
	alike, omitted := map[string][]string{}, 0
	for _, c := range out {
		cause := c.out.cause(c.node)
		switch others, seen := alike[cause]; {
		case seen && len(others) < maxReasons:
			alike[cause] = append(others, c.node.Name)
		case !seen && len(firsts) < maxReasons:
			alike[cause], firsts = nil, append(firsts, c)
		default:
			omitted++
		}
	}
	var reasons []string
	for _, c := range firsts {
		reason := c.out.reason(c.node)
		if others := alike[c.out.cause(c.node)]; len(others) > 0 {
			reason += "; likewise " + strings.Join(others, ", ")
		}
		reasons = append(reasons, reason)
	}
	if omitted > 0 {
		reasons = append(reasons, count(omitted, "more node")+" ruled out")
	}
	return strings.Join(reasons, "; ")
}

// cause is equal for nodes whose reasons would repeat each other. One as short as "n1 is down" is worth repeating.
func (r ruling) cause(node *Node) string {
	text := strings.Join(r.words[:], "")
	if r.rule == RuleFailure {
		if _, final := r.other.failures(node.Name); final != nil {
			fault, _, _ := strings.Cut(final.Reason, "; ") // what follows, such as the program's output, differs from try to try
			text = final.Resource + ": " + fault
		}
	}
	if !strings.ContainsAny(text, ":(") {
		return node.Name
	}
	return string(r.subgroup) + " " + text
}

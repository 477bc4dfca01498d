package keepalived

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// setting is a line of a probe's section.
type setting struct{ key, value string }

var (
	probeDefaults = map[string]string{"interval": "1s", "timeout": "2s", "fall": "3", "rise": "3"}
	// interfaceName is what a probe of type link takes as it is.
	interfaceName = lazyregexp.New(`^[\w.@+-]+$`)
)

// probe writes a check to cluster.conf, unless another service has it already, and returns its name.
func (b *builder) probe(c check) string {
	tr, settings := b.best(c), b.probeSettings(c)
	identity := fmt.Sprintf("%q %q", tr.label, settings)
	if name, written := b.probes[identity]; written || !b.Spend(tr.at, len(identity)) {
		return name
	}
	if len(b.probes) >= spec.MaxProbes {
		b.service.Disable(tr.at, "%s would pass the limit of %d probes", tr.label, spec.MaxProbes)
		return ""
	}
	section := b.ClusterSection(tr.at, "probe", tr.name)
	section.Comment("%s, %s", tr.label, tr.at)
	for _, s := range settings {
		if strings.HasPrefix(s.key, "command") && importer.IsSecret("", s.value) {
			s.value = "/bin/sh " + b.Secret(tr.at, "probe-"+section.Index, s.key, s.value)
		}
		section.Set(s.key, s.value)
	}
	b.probes[identity] = section.Index
	return section.Index
}

func (b *builder) probeSettings(c check) (settings []setting) {
	best := b.best(c)
	var nodes []string
	runners := slices.DeleteFunc(slices.Clone(b.unit), func(own *share) bool { return c[own] == nil })
	for _, own := range runners {
		nodes = append(nodes, own.view.node)
	}
	if slices.Contains(nodes, "") { // all the others, which no selector can name
		nodes, runners = nil, b.unit
	} else if len(runners) == len(b.unit) && b.anywhere {
		nodes = nil
	}
	passing := *best
	passing.words, passing.device = []string{"/bin/true"}, ""
	some := func(is func(*tracker) bool) bool {
		return slices.ContainsFunc(runners, func(own *share) bool { return is(cmp.Or(c[own], &passing)) })
	}
	each := func(key string, value func(*tracker) string) {
		if some(func(tr *tracker) bool { return value(tr) != probeDefaults[key] }) {
			runners.setEach(b.service, func(key, value string) { settings = append(settings, setting{key, value}) }, key,
				func(own *share) string { return value(cmp.Or(c[own], &passing)) })
		}
	}
	switch {
	case !some(func(tr *tracker) bool { return !interfaceName.MatchString(tr.device) }):
		settings = []setting{{"type", "link"}, {"interface", best.device}}
	case some(func(tr *tracker) bool {
		return tr.account != best.account || !tr.account.isPlain() || importer.IsSecret("", tr.line())
	}):
		// Only root can read the file that a command with a password goes to.
		settings = []setting{{"type", "exec"}}
		each("command", (*tracker).line)
	default:
		settings = []setting{{"type", "exec"}}
		each("command", func(tr *tracker) string { return importer.Quote(tr.words...) })
		settings = append(settings, setting{"user", best.account.user}, setting{"group", best.account.group})
	}
	slices.Sort(nodes)
	settings = append(settings, setting{"nodes", strings.Join(nodes, " ")})
	each("interval", func(tr *tracker) string { return importer.Duration(tr.interval) })
	each("timeout", func(tr *tracker) string { return importer.Duration(cmp.Or(tr.timeout, 2*time.Second)) })
	each("fall", func(tr *tracker) string { return strconv.Itoa(tr.fall) })
	each("rise", func(tr *tracker) string { return strconv.Itoa(tr.rise) })
	return settings
}

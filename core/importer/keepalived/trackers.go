package keepalived

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

// daemonStart is the time allowed to what a notify_master script starts.
const daemonStart = 5 * time.Second

// tracker is a script, an interface or a process that a node's instance depends on.
type tracker struct {
	at    importer.Place
	label string
	// command succeeds while all is well.
	command           string
	interval, timeout time.Duration
	fall, weight      int
}

func (b *builder) seconds(block *importer.Node, name string, fallback time.Duration) time.Duration {
	n := block.Last(name)
	if n == nil {
		return fallback
	}
	d, err := keyword.ParseDuration(n.Arg(0))
	if err != nil || d <= 0 || d > 24*time.Hour {
		b.Note(importer.Dropped, n.Place, "%s is not a number of seconds, up to a day", name)
		return fallback
	}
	return d
}

// readTracker returns nil for a line that adds nothing.
func (b *builder) readTracker(own *share, kind string, line *importer.Node) *tracker {
	name := line.Take().Arg(0)
	tr := &tracker{at: line.Place, interval: time.Second, fall: 1}
	var definition *importer.Node
	switch kind {
	case "track_interface":
		tr.label, tr.command = "the interface "+name, importer.Quote("grep", "-qx", "1", "/sys/class/net/"+name+"/carrier")
	case "track_script":
		definition = own.view.scripts.Find(name)
	default:
		definition = own.view.processes.Find(name)
	}
	if definition != nil && b.Spend(line.Place, definition.Size()) {
		b.readDefinition(tr, own.view, definition)
	} else if kind != "track_interface" {
		b.service.Note(importer.Dropped, line.Place, "%s: nothing defines %.80q", kind, name)
		line.Settle()
		return nil
	}
	for i := 1; i < len(line.Attrs); i++ {
		switch word := strings.ToLower(line.Attrs[i].Value); word {
		case "weight":
			if weight, err := strconv.Atoi(line.Arg(i + 1)); err == nil {
				line.Arg(i)
				tr.weight = weight
			}
		case "reverse":
			line.Arg(i)
			tr.weight, tr.command = -tr.weight, ""
		}
	}
	if tr.command == "" {
		b.service.Note(importer.Dropped, line.Place, "%s, which has no command, or a weight in reverse", tr.label)
		return nil
	}
	if kind == "track_interface" && b.watched[link{own, name}] {
		return nil // the address's own check covers it
	}
	return tr
}

func (b *builder) readDefinition(tr *tracker, v *view, n *importer.Node) {
	v.tracked[n] = true
	tr.at, tr.label, tr.weight = n.Place, n.Label, b.number(n, "weight", 0)
	if weight := n.Last("weight"); weight != nil && len(weight.Attrs) > 1 && strings.EqualFold(weight.Arg(1), "reverse") {
		return
	}
	if process := n.Last("process"); process != nil && n.Name == "vrrp_track_process" {
		tr.command = importer.Quote("pgrep", "-x", "--", process.Arg(0))
		return
	}
	if script, user := n.Last("script"), n.Last("user"); script != nil {
		tr.command = importer.Quote(asUser(v, user.Arg(0), user.Arg(1), b.words(script, script.Arg(0)))...)
	}
	tr.interval = b.seconds(n, "interval", time.Second)
	tr.timeout, tr.fall = b.seconds(n, "timeout", tr.interval), b.number(n, "fall", 1)
	if b.number(n, "rise", 1) > 1 {
		b.service.Note(importer.Dropped, n.Last("rise").Place, "rise: one success is enough")
	}
}

func (b *builder) addTrackers() {
	var labels []string
	byLabel := map[string]map[*share]*tracker{}
	for _, own := range b.unit {
		for _, block := range own.blocks {
			for _, list := range block.All("track_script", "track_interface", "track_process") {
				for _, line := range list.Children {
					if line.Name == "include" {
						continue
					}
					tr := b.readTracker(own, list.Name, line)
					if tr == nil {
						continue
					}
					if byLabel[tr.label] == nil {
						labels, byLabel[tr.label] = append(labels, tr.label), map[*share]*tracker{}
					}
					byLabel[tr.label][own] = cmp.Or(byLabel[tr.label][own], tr)
				}
			}
		}
	}
	var interval time.Duration
	for _, label := range labels {
		if b.Err() != nil {
			return
		}
		tr := b.addTracker(byLabel[label])
		interval = min(cmp.Or(interval, tr.interval), tr.interval)
	}
	if labels != nil {
		b.service.Set("monitor_schedule", "@"+importer.Duration(max(interval.Round(time.Second), time.Second)))
	}
}

func (b *builder) addTracker(byShare map[*share]*tracker) *tracker {
	s := b.service
	tr := byShare[b.unit[slices.IndexFunc(b.unit, func(own *share) bool { return byShare[own] != nil })]]
	r := s.Add(tr.at, importer.App, tr.label)
	r.Comment("It starts nothing, and is up while its check succeeds.")
	b.setEach(b.setCommand(r), "check", func(own *share) string {
		if byShare[own] == nil {
			return "/bin/true"
		}
		return byShare[own].command
	})
	r.SetDuration("check_timeout", tr.timeout)
	if r.CheckOnly = true; b.addresses[0].Stage != importer.Address {
		r.Disable("without an address to go by, its check would find the service running on every node")
	}
	if !b.outweighs(tr) {
		r.Set("optional", "true", "Its weight was too small to move the addresses.")
		s.Note(importer.Differs, tr.at, "%s could not move the addresses, "+
			"as its weight does not bridge the priorities or nothing preempts; it only shows in the status", tr.label)
		return tr
	}
	if fall := min(tr.fall, spec.MaxFailureCount); fall > 1 {
		// A restart of such an app only waits for its check to succeed, and so does its start.
		patience := max(tr.interval, time.Second)
		if slices.ContainsFunc(b.addresses, func(r *importer.Resource) bool { return r.Has("post_start") }) {
			patience = max(patience, daemonStart)
		}
		r.Set("restart", strconv.Itoa(fall-1),
			"fall was "+strconv.Itoa(tr.fall)+". Each restart gives the check ready_timeout to succeed again.")
		r.SetDuration("ready_timeout", patience)
		r.SetDuration("restart_window", 2*time.Duration(fall)*(patience+tr.timeout))
	}
	s.Note(importer.Differs, tr.at, "%s is checked only where the service runs; "+
		"a failure moves it, and rules that node out for failure_window or until `holdfast clear`", tr.label)
	if tr.weight != 0 {
		s.Note(importer.Differs, tr.at,
			"%s had a weight, so the addresses stayed up when it failed on every node; now they go down", tr.label)
	}
	return tr
}

// outweighs reports whether the tracker's failure takes the addresses from the best node.
func (b *builder) outweighs(tr *tracker) bool {
	if tr.weight == 0 || len(b.unit) == 1 {
		return true
	}
	gap := b.priority(b.unit[0]) - b.priority(b.unit[1])
	return max(tr.weight, -tr.weight) > gap && b.preempts(b.service, b.unit[1])
}

package keepalived

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

// tracker is a script, an interface, a process or a file that a node's instance depends on.
type tracker struct {
	at          importer.Place
	name, label string
	// words are a command that succeeds while all is well. device is set too if that only tests a carrier.
	words             []string
	account           account
	device            string
	interval, timeout time.Duration
	fall, rise        int
	// weight is as the file has it, and reverse swaps success and failure.
	weight  int
	reverse bool
	// ignored says why its failure has no effect.
	ignored string
}

// loss is the priority that its failure costs. With none, a failure rules the node out.
func (tr *tracker) loss() int { return max(tr.weight, -tr.weight) }

// bonus is what it adds to the priority while all is well.
func (tr *tracker) bonus() int {
	if tr.ignored != "" || (tr.weight > 0) == tr.reverse {
		return 0
	}
	return tr.loss()
}

// line is its command for a shell that runs as root.
func (tr *tracker) line() string { return importer.Quote(tr.account.wrap(tr.words)...) }

func shell(script string) []string { return []string{"/bin/sh", "-c", script} }

func newTracker(at importer.Place, name string) *tracker {
	return &tracker{at: at, name: name, interval: time.Second, fall: 1, rise: 1}
}

func trackInterface(at importer.Place, name string) *tracker {
	tr := newTracker(at, name)
	tr.label, tr.device, tr.words = "the interface "+name, name, []string{"grep", "-qx", "1", "/sys/class/net/" + name + "/carrier"}
	return tr
}

// readTrackers lists what the node's instances and their group track.
func (b *builder) readTrackers(own *share) (trackers []*tracker) {
	for _, block := range own.blocks {
		for _, list := range block.All("track_script", "track_interface", "track_process", "track_file") {
			for _, line := range list.Children {
				if line.Name == "include" || !b.Spend(line.Place, len(block.Children)) {
					continue
				}
				if tr := b.readTracker(own, list.Name, line); tr != nil {
					b.heedRole(own, tr)
					trackers = append(trackers, tr)
				}
			}
		}
	}
	for _, in := range own.instances {
		if n := in.Last("interface"); n.Arg(0) != "" && in.Last("dont_track_primary") == nil {
			trackers = append(trackers, trackInterface(n.Place, n.Arg(0)))
		}
	}
	return trackers
}

// heedRole applies keepalived's exceptions for weights.
func (b *builder) heedRole(own *share, tr *tracker) {
	group := own.instances[0].group
	grouped := group != nil && group.Last("sync_group_tracking_weight") == nil && group.Last("global_tracking") == nil
	switch {
	case tr.weight == 0:
	case grouped && tr.device != "":
		tr.weight = 0
	case grouped:
		tr.ignored = "keepalived ignores weights in a sync group without sync_group_tracking_weight"
	case b.priority(own) == ownerPriority:
		tr.ignored = "keepalived ignores weights at priority 255"
	}
}

// readTracker returns nil for a line that it has reported.
func (b *builder) readTracker(own *share, kind string, line *importer.Node) *tracker {
	name := line.Take().Arg(0)
	tr := trackInterface(line.Place, name)
	if kind != "track_interface" {
		definition := own.view.definitions[kind].Find(name)
		if definition == nil || !b.Spend(line.Place, definition.Size()) {
			if line.Settle(); own.view.root.Last("include") != nil {
				b.service.Disable(line.Place, "%s: %.80q may be defined by an include that finds no file", kind, name)
			} else {
				b.service.Note(importer.Dropped, line.Place, "%s: nothing defines %.80q, so keepalived ignored it too", kind, name)
			}
			return nil
		}
		tr = b.readDefinition(own.view, kind, definition)
	}
	b.readWeight(tr, line, 1)
	switch {
	case kind == "track_file" && tr.weight != 0:
		b.service.Note(importer.Dropped, line.Place, "%s: a number in a file cannot change a node's rank; use `holdfast node drain`", tr.label)
		return nil
	case tr.words == nil:
		b.service.Note(importer.Dropped, line.Place, "%s names nothing to check", tr.label)
		return nil
	case tr.reverse:
		tr.words, tr.device, tr.fall, tr.rise = shell("! "+importer.Quote(tr.words...)), "", tr.rise, tr.fall
	}
	return tr
}

// readWeight takes `weight N [reverse]` from the arguments, beginning at one of them.
func (b *builder) readWeight(tr *tracker, n *importer.Node, from int) {
	for i := from; n != nil && i < len(n.Attrs); i++ {
		word := strings.ToLower(n.Attrs[i].Value)
		if weight, err := strconv.ParseInt(word, 10, 32); err == nil {
			tr.weight = int(weight)
		} else if word == "reverse" || word == "noreverse" {
			tr.reverse = word == "reverse"
		} else if word != "weight" {
			continue
		}
		n.Arg(i)
	}
}

func (b *builder) readDefinition(v *view, kind string, n *importer.Node) *tracker {
	v.tracked[n], b.trackedAt[n.Place] = true, true
	tr := newTracker(n.Place, n.Arg(0))
	tr.label = n.Label
	switch kind {
	case "track_script":
		b.readScript(tr, v, n)
	case "track_process":
		b.readProcess(tr, n)
	default:
		if tr.weight = 1; n.Last("file") != nil {
			tr.words = shell("! " + importer.Quote("grep", "-qs", "^[-+ 0]*[1-9]", n.Last("file").Arg(0)))
		}
	}
	b.readWeight(tr, n.Last("weight"), 0)
	return tr
}

func (b *builder) seconds(block *importer.Node, name string, fallback time.Duration) time.Duration {
	n := block.Last(name)
	if n == nil {
		return fallback
	}
	d, err := keyword.ParseDuration(n.Arg(0))
	if err != nil || d < 0 || d > 24*time.Hour {
		b.Note(importer.Dropped, n.Place, "%s is not a number of seconds, up to a day", name)
		return fallback
	}
	return cmp.Or(d, fallback)
}

func (b *builder) readScript(tr *tracker, v *view, n *importer.Node) {
	if script, user := n.Last("script"), n.Last("user"); script != nil {
		tr.words, tr.account = b.words(script), b.accountOf(v, script, user.Arg(0), user.Arg(1))
	}
	b.Note(importer.ToDo, n.Place, "%s: only its exit status counts now; if it stops keepalived to give way, have it fail instead", n.Label)
	const shortest = 100 * time.Millisecond
	tr.interval = max(b.seconds(n, "interval", time.Second), shortest)
	tr.timeout, tr.fall, tr.rise = b.seconds(n, "timeout", tr.interval), max(b.number(n, "fall", 1), 1), max(b.number(n, "rise", 1), 1)
	if initial := n.Last("init_fail"); initial != nil {
		b.Dismiss(importer.Unneeded, initial, "a service waits for a probe's first run")
	}
}

func (b *builder) readProcess(tr *tracker, n *importer.Node) {
	process := n.Last("process")
	if process.Arg(0) == "" {
		return
	}
	var words []string
	for _, word := range process.Attrs {
		words = append(words, word.Take())
	}
	// The kernel keeps so much of a name.
	const longestName = 15
	pattern, match := regexp.QuoteMeta(strings.Join(words, " ")), n.Last("param_match")
	tr.words = []string{"pgrep", "-x", "--", pattern}
	if full := n.Last("full_command") != nil; full || match != nil || len(words) > 1 || len(words[0]) > longestName {
		switch how := strings.ToLower(match.Arg(0)); {
		case len(words) > 1 && how == "initial":
		case len(words) > 1 && how == "partial", len(words) == 1 && match == nil:
			pattern += "( |$)"
		default:
			pattern += "$"
		}
		tr.words = []string{"pgrep", "-f", "--", "^" + pattern}
	}
	if least, most := b.number(n, "quorum", 1), b.number(n, "quorum_max", math.MaxInt32); least != 1 || most != math.MaxInt32 {
		count := importer.Quote(tr.words...)
		tr.words = shell(fmt.Sprintf("%s | wc -l | { read n; test $n -ge %d && test $n -le %d; }", count, min(least, most), most))
	}
	delay := b.seconds(n, "delay", 0)
	tr.fall = 1 + runs(b.seconds(n, "terminate_delay", delay), tr.interval)
	tr.rise = 1 + runs(b.seconds(n, "fork_delay", delay), tr.interval)
}

// runs is how many intervals cover a time.
func runs(d, interval time.Duration) int { return int((d + interval - 1) / interval) }

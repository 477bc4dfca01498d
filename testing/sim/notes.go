package sim

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// notes are a story's output: who runs what, and why. They leave out times, numbers and
// which peer was first, so that they change only when the behaviour does.
type notes struct {
	lines []string
	// alike is how many of the last lines have this format. Their order is chance, so they are sorted.
	format string
	alike  int
}

func (n *notes) take() []string {
	lines := n.lines
	*n = notes{}
	return lines
}

func (w *world) note(format string, args ...any) {
	n := w.notes
	if n == nil {
		return
	}
	if format != n.format {
		n.format, n.alike = format, 0
	}
	if line := fmt.Sprintf(format, args...); !slices.Contains(n.lines[len(n.lines)-n.alike:], line) {
		n.lines, n.alike = append(n.lines, line), n.alike+1
		slices.Sort(n.lines[len(n.lines)-n.alike:])
	}
}

// A service's program stands for all of it.
func (m *machine) noteStart(r *resource) {
	if r.spec.ID == "app#1" {
		m.world.note("%s runs on %s", r.service, m.name)
	}
}

func (m *machine) noteEnd(r *resource, how string) {
	if r.spec.ID == "app#1" {
		m.world.note("%s %s on %s", r.service, how, m.name)
	}
}

func (w *world) noteEviction(m *machine, eviction *cluster.Eviction) {
	if eviction.Epoch > w.checker.evicted[m] {
		w.note("%s is evicted", m.name)
	}
}

// decision matches the events that tell why a service starts or stops. Those of passing waits come by chance.
var decision = regexp.MustCompile(`^(starting|stopping)[^:]*: (.*)`)

// noteEvent gives the reasons, in the product's words.
func (a *agent) noteEvent(event cluster.Event) {
	w := a.world
	if w.notes == nil {
		return
	}
	switch parts := decision.FindStringSubmatch(event.Message); {
	case event.Kind == cluster.EventPlace && parts != nil:
		w.note("%s is %s on %s: %s", event.Service, parts[1], a.name, gist(parts[2]))
	case event.Kind == cluster.EventFailure:
		w.note("%s fails on %s: %s", event.Service, a.name, gist(event.Message))
	case event.Kind == cluster.EventCommand && strings.Contains(event.Message, " failed: "):
		w.note("%s: %s", event.Service, gist(event.Message))
	case event.Kind == cluster.EventFence:
		w.note("%s", heading(event.Message))
	}
}

// heading is what a message tells of, without its cause.
func heading(message string) string {
	heading, _, _ := strings.Cut(message, ": ")
	return heading
}

// gist is a message's cause, without the details and the advice that follow.
func gist(message string) string {
	cause, _, _ := strings.Cut(message, "; ")
	cause, _, _ = strings.Cut(cause, " (")
	return cause
}

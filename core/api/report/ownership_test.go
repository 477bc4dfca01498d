package report_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// spansOf takes events as "SECOND NODE KIND SERVICE MESSAGE", with - for no service. Each start and stop takes a second.
func spansOf(only spec.Path, last int, lines ...string) (spans []string) {
	var events []report.Event
	for _, line := range lines {
		f := strings.SplitN(line, " ", 5)
		at, _ := time.ParseDuration(f[0] + "s")
		events = append(events, report.Event{
			Time: time.Unix(0, 0).Add(at), Node: f[1], Kind: cluster.EventKind(f[2]), Service: strings.Trim(f[3], "-"), Message: f[4],
			Took: cluster.Duration(time.Second),
		})
	}
	second := func(t time.Time) string {
		if t.IsZero() {
			return ""
		}
		return fmt.Sprint(t.Unix())
	}
	for _, s := range report.Capture(view.New("")).Ownership(events, only, last).Spans {
		line := fmt.Sprintf("%s %s %s %s-%s %s", s.Service, s.Node, s.Phase, second(s.From), second(s.To), s.Reason)
		spans = append(spans, strings.TrimSpace(line))
	}
	return spans
}

const silence = "its peers heard nothing from it for its lease of 3s"

const takeover = "n1 was lost; its best choice"

var failover = []string{
	"1 n1 place web starting with fencing token 7: its best choice",
	"2 n1 start web started",
	"3 n3 place db starting with fencing token 8: its best choice",
	"20 n2 member - evicted n1: " + silence,
	"21 n2 place web starting with fencing token 9: " + takeover,
	"22 n2 start web started",
}

func TestAFailoverIsDrawnWithTheSilenceBeforeIt(t *testing.T) {
	assert.Equal(t, []string{
		"web n1 starting 1-2 its best choice", "web n1 running 2-17", "web n1 silent 17-20 " + silence,
		"web n2 starting 21-22 " + takeover, "web n2 running 22-",
	}, spansOf("web", 100, failover...))
}

func TestAnOwnerWhoseStartIsNoLongerKeptIsStillDrawn(t *testing.T) {
	assert.Equal(t, []string{
		"web n1 running -17", "web n1 silent 17-20 " + silence, "web n2 starting 21-22 " + takeover, "web n2 running 22-",
	}, spansOf("", 100, failover[3:]...))
	assert.Equal(t, []string{"web n1 running -5", "web n1 stopping 5-6 it is to move"},
		spansOf("", 100, "5 n1 place web stopping: it is to move", "6 n1 stop web stopped"))
}

func TestSpansThatEndedBeforeTheLastEventsAreLeftOut(t *testing.T) {
	assert.Equal(t, []string{"web n2 starting 21-22 " + takeover, "web n2 running 22-"}, spansOf("web", 2, failover...))
}

func TestALeaseThatEndsAndComesBackIsAStopAndAStart(t *testing.T) {
	assert.Equal(t, []string{
		"web n1 starting 1-2 its best choice", "web n1 running 2-10", "web n1 stopping 10-11 the node's lease ended",
		"web n1 starting 14-15", "web n1 running 15-",
	}, spansOf("", 100, failover[0], failover[1],
		"10 n1 lease - the lease has ended: stopping all services", "11 n1 stop web stopped", "15 n1 start web started"))
}

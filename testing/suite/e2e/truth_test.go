package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestStatusTellsWhatANodeKnowsAndNoMore(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{})
	owner := follower(l)
	a := admin{t, l, owner}
	web := newService(l, "web", 0)
	web.run(first(l, owner)...)

	t.Log("A program stays in the foreground, and its file does not say so.")
	l.Apply("fore", "[DEFAULT]\nnodes = "+owner.Name+"\norchestrate = ha\n[ip#1]\nname = 10.77.0.120\n[app#1]\nstart = /bin/sleep 1000\n")
	waitSays(l, owner, "type = simple", "explain", "fore")
	a.comesTo(0, "explain fore", "it is starting on "+owner.Name+", where app#1 is not up yet")
	waitSays(l, owner, "type = simple", "status")
	a.does("status fore", "^fore +warn")
	a.does("delete fore")

	t.Log("The owner loses its majority.")
	for _, n := range l.Except(owner) {
		n.PowerOff()
	}
	waitSays(l, owner, "lost its majority", "status")
	l.Wait("web to be shown down on its owner", func() bool {
		for _, instance := range documentOf[report.Status](a, "status").Services[0].Instances {
			if instance.Node == owner.Name {
				return instance.Status == "down"
			}
		}
		return false
	})
	said := a.comesTo(0, "status", "no quorum", "isolated", "^web +unknown")
	require.NotRegexp(t, `\bup\b|http:|deadline`, said)
	a.does("explain web", owner.Name+" does not run it, and cannot tell")
	a.does("node list", "unknown")
	a.isRefused("status --check web", "out of touch")
	a.comesTo(1, "doctor", owner.Name+" is out of touch with the cluster: .*no quorum")

	for _, n := range l.Except(owner) {
		n.PowerOn()
	}
	l.WaitUp("web", l.Nodes()...)
	l.WaitOK("the check to pass", func() error { return owner.CLI("status", "--check").Err() })
}

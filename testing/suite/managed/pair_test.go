package managed

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/consul/managed"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/manual"
)

// pair is two machines with the guide's service.
type pair struct {
	*lab.Lab
	t      *testing.T
	n1, n2 *lab.Node
	probe  *lab.Probe
	// labels counts the writes that have been acknowledged, each of which is to last.
	labels int
}

func newPair(t *testing.T, devices bool) *pair {
	l := lab.New(t, lab.Config{Nodes: 2, BMC: devices, NodeConfig: lab.NodeConfig{Consul: lab.ManagedConsul}})
	p := &pair{Lab: l, t: t, n1: l.Node("n1"), n2: l.Node("n2")}
	l.Observe(lab.Address(webAddress), lab.Running("labserver"))
	p.n1.Holdfast("apply", l.WriteFile("web.conf", strings.Replace(read(t, webFile(t, l)), "n1 n2 n3", "n1 n2", 1)))
	l.WaitRedundant()
	p.probe = l.Probe(webEndpoint)
	p.probe.WaitFor(l.WaitUp("web", p.n1))
	return p
}

// write shows that commands work on a node, and that no earlier one is lost.
func (p *pair) write(n *lab.Node) {
	p.t.Helper()
	p.labels++
	p.WaitOK("a write on "+n.Name, func() error { return n.CLI("node", "label", "n1", fmt.Sprintf("write%d=x", p.labels)).Err() })
	list := n.Holdfast("node", "list")
	for i := range p.labels {
		require.Contains(p.t, list, fmt.Sprintf("write%d=x", i+1))
	}
}

// reunite switches a node on, and waits until the pair is redundant again.
func (p *pair) reunite(n *lab.Node) {
	p.t.Helper()
	n.PowerOn()
	p.WaitMembers(p.n1, p.n2)
	p.WaitRedundant()
	p.write(n)
}

func (p *pair) waitSaid(n *lab.Node, words string) {
	p.t.Helper()
	p.WaitOK(n.Name+" to say: "+words, func() error {
		if said := strings.Join(strings.Fields(n.CLI("status").Stdout), " "); !strings.Contains(said, words) {
			return fmt.Errorf("it says %s", said)
		}
		return nil
	})
}

// undisturbed returns a check that a node's program has run on.
func (p *pair) undisturbed(owner *lab.Node) func() {
	program := owner.Process("labserver")
	return func() {
		p.t.Helper()
		require.True(p.t, program.Alive() && owner.HasAddress(webAddress), "web was interrupted on %s", owner)
	}
}

func (p *pair) fencings() int {
	return len(regexp.MustCompile(`agent: fencing n`).FindAllString(p.n1.Log()+p.n2.Log(), -1))
}

func (p *pair) play(chapters ...chapter) {
	for _, chapter := range chapters {
		began := time.Now()
		p.t.Log(chapter.name)
		chapter.run()
		p.t.Logf("that took %s", time.Since(began).Round(time.Millisecond))
	}
}

type chapter struct {
	name string
	run  func()
}

func TestAPairFromTheGuideGoesThroughEveryEvent(t *testing.T) {
	t.Parallel()
	p := newPair(t, true)
	n1, n2 := p.n1, p.n2
	guide := manual.Read(t, "getting-started.md").Section("Two machines")
	// The lab's controllers differ from the guide's only by values for each node.
	p.WriteFile("cluster.conf", guide.Block("ini")+strings.SplitN(p.FenceConfig(), "\n", 3)[2])
	n1.Sh("set -e; cd " + p.Dir + "\n" + guide.Block("sh"))
	p.write(n2)

	p.play(chapter{"the standby is lost, and returns", func() {
		check := p.undisturbed(n1)
		n2.PowerOff()
		p.write(n1)
		p.reunite(n2)
		check()
	}}, chapter{"the owner is lost", func() {
		p.probe.Reset()
		n1.PowerOff()
		p.probe.WaitFor(n2)
		t.Logf("the client's gap: %s", p.probe.LongestGap())
		p.write(n2)
	}}, chapter{"only the one that was alone returns", func() {
		n2.PowerOff()
		n2.PowerOn()
		p.WaitUp("web", n2)
		p.reunite(n1)
	}}, chapter{"the link fails", func() {
		check := p.undisturbed(n2)
		p.Partition(n1)
		p.Wait("n1 to be switched off", func() bool { return !n1.IsOn() })
		p.write(n2)
		p.Heal()
		n1.PowerOn()
		p.WaitMembers(n1, n2)
		check()
	}}, chapter{"the owner is shut down before the other has its vote, and the other reboots", func() {
		before := p.fencings()
		n2.Shutdown()
		p.write(n1)
		n1.PowerOff()
		n1.PowerOn()
		p.WaitUp("web", n1)
		p.reunite(n2)
		require.Equal(t, before, p.fencings())
	}}, chapter{"both lose power; one returns, and then the other", func() {
		n1.BMC.Stop() // so that neither is quick enough to go on alone
		n2.BMC.Stop()
		n1.PowerOff()
		n2.PowerOff()
		n1.BMC.Start()
		n2.BMC.Start()
		before := p.fencings()
		n2.PowerOn()
		p.waitSaid(n2, "n1 does not answer and may have newer records")
		require.False(t, n2.HasAddress(webAddress))
		p.reunite(n1)
		p.WaitUp("web", n1)
		require.Equal(t, before, p.fencings())
	}}, chapter{"the fence device fails", func() {
		n1.BMC.Stop()
		n1.PowerOff()
		p.waitSaid(n2, "n1 is silent and cannot be fenced")
		require.False(t, n2.HasAddress(webAddress))
		n1.BMC.Start()
		p.WaitUp("web", n2)
		p.write(n2)
	}})
}

func TestAPairWithoutADeviceWaitsForItsOperatorAndGrows(t *testing.T) {
	t.Parallel()
	p := newPair(t, false)
	n1, n2 := p.n1, p.n2
	confirmDown := func(on, target *lab.Node) {
		p.WaitOK("the word to be taken", func() error { return on.CLI("node", "confirm-down", target.Name).Err() })
	}
	var n3 *lab.Node
	p.play(chapter{"the owner is lost", func() {
		refused(t, n2, "n1 is not down", "node", "confirm-down", "n1")
		p.write(n1)
		n1.PowerOff()
		p.waitSaid(n2, "n1 is silent and has no fence device")
		require.False(t, n2.HasAddress(webAddress))
		confirmDown(n2, n1)
		p.WaitUp("web", n2)
		p.reunite(n1)
	}}, chapter{"the owner is drained and switched off, and the other reboots", func() {
		n2.Holdfast("node", "drain", "n2")
		n2.PowerOff()
		n1.WaitStatus("n2 to be evicted", func(s lab.Status) bool { return s.Node("n2").State == "down" })
		n1.PowerOff()
		n1.PowerOn()
		p.WaitUp("web", n1)
		n1.Holdfast("node", "undrain", "n2")
		p.reunite(n2)
	}}, chapter{"both lose power, which damages the standby's Consul, and the operator does without the owner", func() {
		label := fmt.Sprintf("write%d", p.labels)
		p.WaitOK("n2 to save its view", func() error { return n2.Run("grep", "-rqs", "--include=view.*", label, n2.StateDir).Err() })
		n1.PowerOff()
		n2.PowerOff()
		require.NoError(t, os.WriteFile(consulFile(n2, "data/raft/raft.db"), garbage, 0o600))
		n2.PowerOn()
		p.waitSaid(n2, "run `holdfast node confirm-down n1` here")
		confirmDown(n2, n1)
		p.WaitUp("web", n2)
		p.reunite(n1)
	}}, chapter{"a third joins", func() {
		check := p.undisturbed(n2)
		n3 = p.AddNode("n3", lab.NodeConfig{Consul: lab.ManagedConsul, NoAgent: true})
		n3.PowerOn()
		n3.Sh(joinLine(t, n1, n3))
		n3.StartAgent()
		p.WaitMembers(n1, n2, n3)
		_, tolerates := settled(t, n3)
		require.Equal(t, 1, tolerates)
		check()
	}}, chapter{"most servers are lost for good", func() {
		p.write(n1)
		n2.PowerOff()
		n3.PowerOff()
		confirmDown(n1, n2)
		refused(t, n1, "no answer from n3", "cluster", "recover")
		confirmDown(n1, n3)
		n1.Holdfast("cluster", "recover")
		p.WaitUp("web", n1)
		p.write(n1)
	}}, chapter{"they return after all, with a quorum of their own", func() {
		check := p.undisturbed(n1)
		n2.PowerOn()
		n3.PowerOn()
		n3.StartAgent()
		p.WaitMembers(n1, n2, n3)
		roles, _ := settled(t, n3)
		require.Len(t, roles[managed.Server], 2)
		p.write(n3)
		check()
	}})
}

package main

import (
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/testing/database"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/peers"
)

// databaseManager is a manager that runs PostgreSQL.
type databaseManager interface {
	// hosts are where a client looks for the primary.
	hosts() []string
}

func strikePrimary(fault func(t *trial, primary *lab.Node)) func(*trial) figures {
	return func(t *trial) figures {
		primary := t.arrange(follower)
		database.Query(t.lab, primary.IP, "drop table if exists written")
		writer := database.StartWriter(t.t, t.lab, t.manager.(databaseManager).hosts()...)
		defer writer.Stop()
		t.sleep(rest)
		t.awaitPhase(peers.PatroniLoop)
		writer.TakeGap()
		fault(t, primary)
		writer.Await(t.lab.Except(primary)...)
		found := figures{gap: writer.TakeGap().Seconds()}
		writer.Stop()
		found[lostRows] = float64(len(writer.Lost()))
		t.lab.Heal()
		return found
	}
}

func cutPrimarysPower(_ *trial, primary *lab.Node) { primary.PowerOff() }
func cutPrimaryOff(t *trial, primary *lab.Node)    { t.lab.Partition(primary) }

func switchPrimary(t *trial, primary *lab.Node) { t.manager.move(t.lab.Except(primary)[0]) }

type holdfastDatabase struct{ holdfastCluster }

// startHoldfastDatabase leaves PostgreSQL its own defaults, as Patroni does.
func startHoldfastDatabase(t lab.T) (*lab.Lab, manager) {
	l := databaseLayout.newLab(t, lab.NodeConfig{})
	l.Apply(serviceName(0), "[DEFAULT]\nnodes = *\norchestrate = ha\n[ip#1]\nname = "+serviceIP+
		"\n[app#1]\ntype = postgres\ndata_dir = "+database.DataDir+"\nhba = "+database.Rule)
	l.Holdfast("provision", serviceName(0))
	return l, holdfastDatabase{holdfastCluster{t: t, lab: l, lease: lease.Default}}
}

func (h holdfastDatabase) settle() *lab.Node {
	leader := h.holdfastCluster.settle()
	database.Await(h.lab, serviceIP, database.Confirming, "2")
	return leader
}

func (holdfastDatabase) hosts() []string { return []string{serviceIP} }

// patroniCluster has no address: its client tries each node in turn.
type patroniCluster struct {
	*peers.Patroni
	t   lab.T
	lab *lab.Lab
}

func startPatroni(t lab.T) (*lab.Lab, manager) {
	l := databaseLayout.newLab(t, lab.NodeConfig{NoAgent: true})
	return l, patroniCluster{peers.StartPatroni(t, l), t, l}
}

func (p patroniCluster) settle() *lab.Node {
	p.Start(switchOn(p.lab)...)
	holdfastCluster{t: p.t, lab: p.lab}.awaitReplicas()
	p.WaitWhole()
	return p.lab.ConsulLeader()
}

// move can only go to the synchronous standby, whichever node is asked for.
func (p patroniCluster) move(*lab.Node) { p.Switch() }

func (p patroniCluster) hosts() (all []string) {
	for _, n := range p.lab.Nodes() {
		all = append(all, n.IP)
	}
	return all
}

func (patroniCluster) daemons(n *lab.Node) []lab.Process { return n.Processes("", "/usr/bin/patroni") }

func (patroniCluster) checkInterval() time.Duration { return peers.PatroniLoop }

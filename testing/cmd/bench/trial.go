package main

import (
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

const (
	// rest lets what the set-up stirred die down before a fault.
	rest = time.Second
	// beat is a whole number of holdfast's heartbeats, and keepalived's time between advertisements.
	beat = time.Second
)

// role is whether the owner is to be the node that leads Consul, or Pacemaker's DC.
type role bool

const (
	leader   role = true
	follower role = false
)

// trial is one of the repeats of a case on a system.
type trial struct {
	t          lab.T
	lab        *lab.Lab
	manager    manager
	workload   workload
	number, of int

	// These describe the moment before the fault.
	ownerLeads bool
	load       float64
}

func (t *trial) run(c benchCase, on systemName) sample {
	began, before := time.Now(), t.processorTimes()
	found := c.run(t)
	stolen := percentOfProcessors(t.processorTimes().Steal-before.Steal, time.Since(began))
	return sample{Case: c.name, System: on, Figures: found, OwnerLeads: t.ownerLeads, Load: t.load, Stolen: stolen}
}

// arrange makes the cluster whole and idle, with the whole workload on one node
// in this role, and returns that node. Without a leader any node will do.
func (t *trial) arrange(wanted role) (owner *lab.Node) {
	t.lab.Wait("the services to be on a node in the right role", func() bool {
		leading := t.manager.settle()
		owners := t.workload.owners(t.lab)
		if len(owners) == 1 && (leading == nil || role(owners[0] == leading) == wanted) {
			owner, t.ownerLeads = owners[0], owners[0] == leading
			return true
		}
		switch {
		case leading == nil:
		case wanted == leader:
			t.manager.move(leading)
		default:
			t.manager.move(t.lab.Except(leading)[0])
		}
		return false
	})
	t.sleep(rest)
	load, err := t.proc().LoadAvg()
	require.NoError(t.t, err)
	t.load = load.Load1
	return owner
}

func (t *trial) proc() procfs.FS {
	proc, err := procfs.NewDefaultFS()
	require.NoError(t.t, err)
	return proc
}

func (t *trial) processorTimes() procfs.CPUStat {
	stat, err := t.proc().Stat()
	require.NoError(t.t, err)
	return stat.CPUTotal
}

func percentOfProcessors(seconds float64, during time.Duration) float64 {
	return 100 * seconds / during.Seconds() / float64(runtime.NumCPU())
}

// probe starts the client, and returns at a random phase of a timer with this
// period. Each trial draws from its own part of the period, so that a few cover it evenly.
func (t *trial) probe(owner *lab.Node, period time.Duration) *lab.Probe {
	probe := t.lab.Probe(endpoint)
	probe.WaitFor(owner)
	t.awaitPhase(period)
	probe.Reset()
	probe.WaitFor(owner)
	return probe
}

func (t *trial) awaitPhase(period time.Duration) {
	part := period / time.Duration(t.of)
	t.sleep(part*time.Duration(t.number) + rand.N(part))
}

func (t *trial) sleep(length time.Duration) {
	select {
	case <-time.After(length):
	case <-t.t.Context().Done():
		t.t.Fatalf("interrupted")
	}
}

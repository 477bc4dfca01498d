package main

import (
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

const (
	blipLength = 2 * time.Second
	// aftermath is how long a manager gets to react late. Whatever it has begun by then is waited for.
	aftermath = 3 * time.Second

	spin  = "while :; do :; done"
	flood = "while :; do dd if=/dev/zero of=" + lab.Local + "/ballast bs=1M count=256 conv=fsync status=none; done"
)

// endure reports whether a fault made the manager move or restart the service, or fence a node.
func (t *trial) endure(owner *lab.Node, fault func()) figures {
	program := owner.Process("labserver")
	probe := t.probe(owner, beat)
	defer probe.Stop()
	fault()
	t.sleep(aftermath)
	fenced := slices.ContainsFunc(t.lab.Nodes(), func(n *lab.Node) bool { return !n.IsOn() })
	t.manager.settle()
	probe.WaitFor()
	found := figures{failovers: 0, gap: probe.LongestGap().Seconds()}
	if fenced || !program.Alive() || len(probe.Turns()) > 1 {
		found[failovers] = 1
	}
	return found
}

// cutOffBriefly takes a follower and the leader in turn.
func cutOffBriefly(t *trial) figures {
	owner := t.arrange(t.number%2 == 1)
	return t.endure(owner, func() {
		owner.Isolate()
		t.sleep(blipLength)
		t.lab.Heal()
	})
}

// leaveAlone looks for a failover without a cause.
func leaveAlone(t *trial) figures {
	found := t.endure(t.arrange(follower), func() { t.sleep(*quietWindow) })
	found[lasted] = quietWindow.Seconds()
	return found
}

// saturate has every node spin on each processor and write to the disk without
// pause, in the manager's own cgroups and at its priority.
func saturate(t *trial) figures {
	var disk unix.Statfs_t
	require.NoError(t.t, unix.Statfs(t.lab.Dir, &disk))
	if disk.Type == unix.TMPFS_MAGIC {
		t.t.Fatalf("the nodes' files are in memory, so no disk can be saturated: leave out -in-memory, and have TMPDIR on a disk")
	}
	var before, after procfs.CPUStat
	found := t.endure(t.arrange(follower), func() {
		for _, n := range t.lab.Nodes() {
			for _, script := range append(slices.Repeat([]string{spin}, runtime.NumCPU()), flood) {
				n.Start("sh", "-c", script)
			}
		}
		before = t.processorTimes()
		t.sleep(*saturation)
		after = t.processorTimes()
		for _, n := range t.lab.Nodes() {
			for _, hog := range slices.Concat(n.Processes("sh", spin), n.Processes("sh", flood)) {
				hog.Kill()
			}
			_ = os.Remove(n.LocalPath("ballast"))
		}
	})
	unused := after.Idle + after.Iowait - before.Idle - before.Iowait
	found[busy] = 100 - percentOfProcessors(unused, *saturation)
	found[lasted] = saturation.Seconds()
	return found
}

package peers

import (
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

// Keepalived is one VRRP instance on all nodes of a lab, with the default timers.
// The oldest node has the highest priority, and takes the address back when it returns.
type Keepalived struct {
	lab     *lab.Lab
	configs map[*lab.Node]string
}

// StartKeepalived returns without waiting: the first node raises the address,
// given as "10.77.0.100/24", about 3.5 s later.
func StartKeepalived(t lab.T, l *lab.Lab, prefix string) *Keepalived {
	t.Helper()
	return StartKeepalivedWith(t, l, prefix, "", "")
}

// StartKeepalivedWith adds blocks to each node's file, and lines to its instance.
func StartKeepalivedWith(t lab.T, l *lab.Lab, prefix, blocks, lines string) *Keepalived {
	t.Helper()
	k := &Keepalived{lab: l, configs: map[*lab.Node]string{}}
	logOnFailure(t, l, "keepalived", func(n *lab.Node) string { return n.LogOf("setpriv") })
	type instance struct {
		Node, Prefix, Blocks, Lines string
		Priority                    int
	}
	for i, n := range l.Nodes() {
		text := render(t, "keepalived.conf", instance{Node: n.Name, Prefix: prefix, Blocks: blocks, Lines: lines, Priority: max(150-50*i, 1)})
		k.configs[n] = l.WriteFile("keepalived/"+n.Name+".conf", text)
		n.Must("chmod", "644", k.configs[n]) // keepalived skips an executable file
		k.Start(n)
	}
	return k
}

// ConfigFile is the path of the node's keepalived.conf.
func (k *Keepalived) ConfigFile(n *lab.Node) string { return k.configs[n] }

// Start starts keepalived on a node again, after a boot or a stop.
func (k *Keepalived) Start(n *lab.Node) {
	startDaemon(n, "keepalived", "--dont-fork", "--log-console", "--no-syslog", "--vrrp", "--use-file", k.configs[n])
	n.Process("keepalived")
}

// Daemons lists keepalived's processes on a node.
func (k *Keepalived) Daemons(n *lab.Node) []lab.Process { return n.Processes("keepalived") }

// Stop ends keepalived in good order: a master resigns and removes the address.
func (k *Keepalived) Stop(n *lab.Node) {
	daemons := k.Daemons(n)
	n.Process("keepalived").Signal(unix.SIGTERM)
	waitGone(k.lab, n, daemons)
}

// Kill ends keepalived and leaves the address. Both its processes are stopped
// first, since either would remove the address on seeing the other die.
func (k *Keepalived) Kill(n *lab.Node) {
	daemons := k.Daemons(n)
	for _, daemon := range daemons {
		daemon.Freeze()
	}
	for _, daemon := range daemons {
		daemon.Kill()
	}
}

package keepalived

import (
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

const (
	defaultPriority = 100
	// ownerPriority is that of the node which owns the addresses, and always takes them back.
	ownerPriority = 255
)

func startsAsMaster(instance *importer.Node) bool {
	return strings.EqualFold(instance.Last("state").Arg(0), "master")
}

func (t *translation) priorityOf(instance *importer.Node) int {
	if startsAsMaster(instance) {
		return t.number(instance, "priority", ownerPriority)
	}
	return t.number(instance, "priority", defaultPriority)
}

// priority is the lowest of the node's instances, since a group is master only where all of them are.
func (t *translation) priority(own *share) int {
	lowest := ownerPriority
	for _, in := range own.instances {
		lowest = min(lowest, t.priorityOf(in.Node))
	}
	return lowest
}

// preempts reports whether the node takes the addresses from one of lower priority.
func (t *translation) preempts(s *importer.Service, own *share) bool {
	preempts := true
	for _, in := range own.instances {
		in.Last("preempt")
		master := startsAsMaster(in.Node) || t.priority(own) == ownerPriority
		if n := in.Last("nopreempt"); n != nil && master {
			s.Note(importer.Unneeded, n.Place, "nopreempt has no effect with state MASTER, or on the owner of the addresses")
		} else if n != nil {
			preempts = false
		}
		if t.number(in.Node, "preempt_delay", 0) > 0 {
			s.Note(importer.Dropped, in.Last("preempt_delay").Place, "preempt_delay: a failback waits only for the node's probes to pass")
		}
	}
	return preempts
}

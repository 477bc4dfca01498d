package main

import (
	"fmt"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/peers"
)

// switchConfig is a cluster.conf with the fence agent that Pacemaker gets too.
func switchConfig(t lab.T, l *lab.Lab) string {
	text := "[fence#switch]\nagent = " + peers.ServeSwitch(t, l) + "\n"
	for _, n := range l.Nodes() {
		text += fmt.Sprintf("option.port@%s = %[1]s\n", n.Name)
	}
	return text
}

// cutPairsPower strikes a follower and the leader in turn, as the owner of a pair is as often the one as the other.
func cutPairsPower(t *trial) figures { return cutPower(t.number%2 == 1)(t) }

package main

import (
	"net"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

// While an outage lasts, only the client is asked: a manager's own tools would take processor time from it.

func cutPower(of role) func(*trial) figures {
	return func(t *trial) figures {
		owner := t.arrange(of)
		var leaseEnded func() time.Time
		// The managed Consul encrypts its traffic, so its heartbeats cannot be told from the rest.
		if h, visible := t.manager.(holdfastCluster); visible {
			leaseEnded = h.watchLease(owner)
			t.sleep(beat) // so that it sees a renewal, however soon the fault comes
		}
		probe := t.probe(owner, beat)
		defer probe.Stop()
		owner.PowerOff()
		heir := probe.WaitFor(t.lab.Except(owner)...)
		found := figures{gap: probe.LongestGap().Seconds()}
		if leaseEnded != nil {
			found[afterLease] = heir.First.Sub(leaseEnded()).Seconds()
		}
		return found
	}
}

func moveService(t *trial) figures {
	owner := t.arrange(follower)
	probe, heir := t.probe(owner, beat), t.lab.Except(owner)[0]
	defer probe.Stop()
	t.manager.move(heir)
	probe.WaitFor(heir)
	return figures{gap: probe.LongestGap().Seconds()}
}

func killProgram(t *trial) figures {
	owner := t.arrange(follower)
	program := owner.Process("labserver")
	probe := t.probe(owner, max(beat, t.manager.checkInterval()))
	defer probe.Stop()
	program.Kill()
	probe.WaitFor(owner) // this may be the last answer of the old program
	probe.WaitFor(owner)
	return figures{gap: probe.LongestGap().Seconds()}
}

// cutCrowdsPower times from the cut until the client has heard from every program.
func cutCrowdsPower(t *trial) figures {
	owner := t.arrange(follower)
	var conn *net.UDPConn
	require.NoError(t.t, t.lab.Client().InNetwork(func() (err error) {
		conn, err = net.ListenUDP("udp4", &net.UDPAddr{Port: announcePort})
		return err
	}))
	defer conn.Close()
	t.awaitPhase(beat)
	cut, found := time.Now(), figures{}
	owner.PowerOff()
	require.NoError(t.t, conn.SetReadDeadline(cut.Add(lab.WaitLimit)))
	listening := map[string]bool{}
	for buffer := make([]byte, 256); len(listening) < t.workload.services; {
		size, err := conn.Read(buffer)
		require.NoError(t.t, err, "only %d programs have started", len(listening))
		words := strings.Fields(string(buffer[:size]))
		if len(listening) == 0 {
			found[firstRuns] = time.Since(cut).Seconds()
		}
		listening[words[len(words)-1]] = true
	}
	found[allRun] = time.Since(cut).Seconds()
	return found
}

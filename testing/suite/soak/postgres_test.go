package soak

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/testing/database"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// burst is how many faults strike one after another before any is undone.
const burst = 4

// inServer signals the processes of a node's server that have this in their title.
func inServer(strike, undo unix.Signal, title string) func(*run, *lab.Node) func() {
	return func(_ *run, n *lab.Node) func() { return signalEach(database.Children(n, title), strike, undo) }
}

var databaseFaults = []fault{
	wholeNodeFrozen,
	move,
	{"driver killed", signal(unix.SIGKILL, 0, "holdfast-driver-postgres")},
	{"tethers killed", signal(unix.SIGKILL, 0, "holdfast-tether")},
	{"server killed", signal(unix.SIGKILL, 0, "postgres")},
	{"checkpointer killed", inServer(unix.SIGKILL, 0, "checkpointer")},
	{"receiver frozen", inServer(unix.SIGSTOP, unix.SIGCONT, "walreceiver")},
	{"replay frozen", inServer(unix.SIGSTOP, unix.SIGCONT, "startup")},
}

// soakDatabase has no fence device: the lease is the only proof.
func soakDatabase(r *run) string {
	if database.BinDir() == "" {
		sandbox.Lack(r.t, "PostgreSQL")
	}
	r.start(lab.Config{}, longerLease)
	r.faults = append(r.faults, databaseFaults...)
	t, l := r.t, r.Lab
	t.Cleanup(func() { database.LogOnFailure(t, l, "db") })
	observer := l.Observe(lab.Address(dbAddress), database.Primary)
	// A server that is killed amid its promotion has failed to start, which rules its node out for these windows.
	l.Apply("db", strings.ReplaceAll(general, "\t", "")+"failure_window = 5s\nrestart_window = 5s\n"+
		strings.ReplaceAll(database.Resources(dbAddress, ""), " --no-sync", ""))
	l.WaitOK("provisioning", func() error { return l.Nodes()[0].CLI("provision", "db").Err() })
	writer := database.StartWriter(t, l, dbAddress)
	r.awaitReplicas(writer)

	for r.nextRound() {
		var undo []func()
		for range burst {
			f, victim := r.draw(r.faults), r.victim()
			r.count(f, victim)
			undo = append(undo, r.strikeBriefly(f, victim))
		}
		for _, end := range undo {
			end()
		}
		r.awaitReplicas(writer)
		require.Empty(t, observer.Overlaps())
		require.Empty(t, writer.Lost(), "acknowledged rows are lost")
	}

	writer.Stop()
	const digest = "select count(*) || ' ' || sum(id) from written"
	var logs string
	for _, n := range l.Nodes() {
		l.Wait(fmt.Sprintf("%s to have the primary's rows", n), func() bool {
			return database.Query(l, n.IP, digest) == database.Query(l, dbAddress, digest)
		})
		logs += n.Log()
	}
	for line := range strings.Lines(logs) {
		if strings.Contains(line, "a new copy is needed") && !strings.Contains(line, "is empty") {
			t.Log(strings.TrimSpace(line))
		}
	}
	require.Empty(t, writer.Lost(), "acknowledged rows are lost")
	return fmt.Sprintf("%d acknowledged rows, %s timelines, %d rewinds, never two primaries, no lost row, every replica back",
		writer.Count(), database.Query(l, dbAddress, "select ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int"),
		strings.Count(logs, "rewinding to the primary"))
}

// strikeBriefly returns after about the time of a failover, so that the next fault meets each of its steps.
func (r *run) strikeBriefly(f fault, victim *lab.Node) (undo func()) {
	pause := time.After(r.upTo(2 * r.lease))
	undo = nothing
	// A command would wait for an agent that an earlier fault has frozen.
	if f.name == "switch" || f.name == "agent restarted" {
		go f.strike(r, victim)
	} else {
		undo = f.strike(r, victim)
	}
	<-pause
	return undo
}

// recoveryLimit allows for a node that loses power during a planned restart of its agent, and so under a long lease.
const recoveryLimit = lab.WaitLimit + 2*lease.Restart

// awaitReplicas switches nodes on, and starts an agent that has lost its guard too, as systemd would. It gives holdfast no command.
func (r *run) awaitReplicas(writer *database.Writer) {
	r.heal()
	began := time.Now()
	r.WaitOKWithin(recoveryLimit, "the primary and both replicas to be back", func() error {
		for _, n := range r.Nodes() {
			if n.PowerOn(); len(n.Processes("holdfast", "agent")) == 0 {
				n.StartAgent()
			}
		}
		found, err := database.Try(r.Lab, dbAddress, database.Confirming)
		if err != nil || found[0] != "2" {
			return errors.Join(err, fmt.Errorf("%v replicas confirm commits\n%s", found, r.diagnosis(began)))
		}
		return nil
	})
	writer.Await()
}

// diagnosis is left out of the first attempts, which it would slow.
func (r *run) diagnosis(began time.Time) string {
	if time.Since(began) < recoveryLimit/2 {
		return ""
	}
	n := r.Nodes()[0]
	return n.CLI("status", "db").Stdout + n.CLI("explain", "db").Stdout + n.CLI("events", "-n", "40").Stdout
}

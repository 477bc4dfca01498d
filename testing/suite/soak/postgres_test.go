package soak

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/database"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

var databaseFaults = flag.Int("postgres-faults", burst, "how many faults PostgreSQL gets, shared among up to -labs labs")

const (
	// databaseLease leaves a busy machine time for three servers.
	databaseLease = 2 * time.Second
	// burst is how many faults strike one after another before any is undone.
	burst = 4
)

func TestPostgreSQL(t *testing.T) {
	sandbox.NeedRoot(t, "the user postgres")
	if database.BinDir() == "" {
		sandbox.Lack(t, "PostgreSQL")
	}
	count := min(*labs, (*databaseFaults+burst-1)/burst)
	for i := range count {
		seed := *firstSeed + uint64(i)
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			soakDatabase(t, seed, (*databaseFaults+count-1)/count)
		})
	}
}

// inServer signals the processes of a node's server that have this in their title.
func inServer(strike, undo unix.Signal, title string) func(*run, *lab.Node) func() {
	return func(_ *run, n *lab.Node) func() { return signalEach(database.Children(n, title), strike, undo) }
}

func faultsForDatabase() []fault {
	general := slices.DeleteFunc(slices.Clone(singleFaults), func(f fault) bool {
		return f.name == "fs driver killed" || f.name == "program killed"
	})
	return append(general, wholeNodeFrozen,
		fault{"driver killed", signal(unix.SIGKILL, 0, "holdfast-driver-postgres")},
		fault{"tethers killed", signal(unix.SIGKILL, 0, "holdfast-tether")},
		fault{"server killed", signal(unix.SIGKILL, 0, "postgres")},
		fault{"checkpointer killed", inServer(unix.SIGKILL, 0, "checkpointer")},
		fault{"receiver frozen", inServer(unix.SIGSTOP, unix.SIGCONT, "walreceiver")},
		fault{"replay frozen", inServer(unix.SIGSTOP, unix.SIGCONT, "startup")},
		fault{"switch", plain(func(_ *run, n *lab.Node) { n.CLI("switch", "db", "--no-wait") })},
	)
}

// soakDatabase has no fence device: the lease is the only proof.
func soakDatabase(t *testing.T, seed uint64, count int) {
	l := lab.New(t, lab.Config{NodeConfig: lab.NodeConfig{AgentFlags: []string{"--lease", databaseLease.String()}}})
	r := &run{Lab: l, t: t, random: rand.New(rand.NewPCG(seed, 0))}
	t.Cleanup(func() { database.LogOnFailure(t, l, "db") })
	observer := l.Observe(lab.Address(dbAddress), database.Primary)
	// A server that is killed amid its promotion has failed to start, which rules its node out for these windows.
	l.Apply("db", strings.ReplaceAll(general, "\t", "")+"failure_window = 5s\nrestart_window = 5s\n"+database.Resources(dbAddress, ""))
	l.WaitOK("provisioning", func() error { return l.Nodes()[0].CLI("provision", "db").Err() })
	writer := database.StartWriter(t, l, dbAddress)
	r.awaitReplicas(writer)

	choices, struck := faultsForDatabase(), 0
	for struck < count {
		var undo []func()
		for range burst {
			f, victim := choices[r.random.IntN(len(choices))], r.victim()
			struck++
			t.Logf("%s fault %d: %s, %s", time.Now().Format("15:04:05.000"), struck, f.name, victim)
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
	t.Logf("%d faults, %d acknowledged rows, %s timelines, %d rewinds, never two primaries, no lost row, every replica back",
		struck, writer.Count(), database.Query(l, dbAddress, "select ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int"),
		strings.Count(logs, "rewinding to the primary"))
}

// strikeBriefly returns after about the time of a failover, so that the next fault meets each of its steps.
func (r *run) strikeBriefly(f fault, victim *lab.Node) (undo func()) {
	pause := time.After(time.Duration(r.random.Int64N(int64(2 * databaseLease))))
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

// awaitReplicas switches nodes on, and starts an agent that has lost its guard too, as systemd would. It gives holdfast no command.
func (r *run) awaitReplicas(writer *database.Writer) {
	r.Heal()
	began := time.Now()
	r.WaitOK("the primary and both replicas to be back", func() error {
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
	if time.Since(began) < lab.WaitLimit/2 {
		return ""
	}
	n := r.Nodes()[0]
	return n.CLI("status", "db").Stdout + n.CLI("explain", "db").Stdout + n.CLI("events", "-n", "40").Stdout
}

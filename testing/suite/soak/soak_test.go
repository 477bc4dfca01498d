// Package soak runs the real binaries under random faults, in a lab for each way
// to keep data. Whether data is safe is never judged by what holdfast says.
package soak

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

var (
	firstSeed = flag.Uint64("seed", 1, "picks the faults")
	faults    = flag.Int64("faults", 0, "how many faults the labs share, each taking more as soon as it has recovered")
	logs      = flag.String("logs", "", "`directory` that gets the nodes' whole logs")
)

const (
	// longerLease is for labs that keep a busy machine busier, and for a pair, where a node that is late is switched off.
	longerLease = 2 * time.Second
	// sampleInterval leaves the processors to the nodes of five labs.
	sampleInterval = 20 * time.Millisecond
	dbAddress      = "10.77.0.100"
	// A failure count that ran out would leave a service down on purpose.
	general = `[DEFAULT]
		nodes = *
		orchestrate = ha
		recovery = restart
		restart = 100
		failure_limit = 0
		`
)

// kinds are the labs. Each gets its least faults whatever -faults says, and returns what it has found.
var kinds = []struct {
	name  string
	least int
	soak  func(*run) string
}{
	{"pair", 1, soakPair},
	{"disk", 5, soakDisk},
	{"fenced-disk", 5, soakFencedDisk},
	{"sync", 1, soakSync},
	{"postgresql", burst, soakDatabase},
}

func TestMain(m *testing.M) { lab.Main(m) }

func TestSoak(t *testing.T) {
	lab.ComeFirst()
	var total atomic.Int64
	began, results := time.Now(), make([]string, len(kinds))
	t.Cleanup(func() {
		t.Logf("%d faults in %s with seed %d\n%s", total.Load(), time.Since(began).Round(time.Second), *firstSeed, strings.Join(results, ""))
	})
	for i, kind := range kinds {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			r := &run{t: t, random: rand.New(rand.NewPCG(*firstSeed, uint64(i))), least: kind.least, total: &total}
			var result string
			t.Cleanup(func() {
				if t.Failed() {
					result = "FAILED"
				}
				results[i] = fmt.Sprintf("%s: %d faults, %s\n", kind.name, r.struck, result)
			})
			result = kind.soak(r)
		})
	}
}

// run is one lab.
type run struct {
	*lab.Lab
	t      *testing.T
	random *rand.Rand
	lease  time.Duration
	// faults may strike at any time. The opening ones strike only the owner in a sound cluster, and the first comes first of all.
	faults, opening []fault
	// impairment is how the network is in this round, from before the faults until the recovery has ended.
	impairment lab.Impairment

	least, struck int
	total         *atomic.Int64
}

func (r *run) start(config lab.Config, lease time.Duration) {
	config.LoseUnsynced, config.SampleInterval, config.AgentFlags = true, sampleInterval, []string{"--lease", lease.String()}
	r.Lab, r.lease, r.faults = lab.New(r.t, config), lease, slices.Clone(commonFaults)
	if *logs != "" {
		r.t.Cleanup(r.saveLogs)
	}
}

func (r *run) saveLogs() {
	require.NoError(r.t, os.MkdirAll(*logs, 0o755))
	for _, n := range r.Nodes() {
		path := filepath.Join(*logs, filepath.Base(r.t.Name())+"-"+n.Name)
		program, _ := os.ReadFile(filepath.Join(n.StateDir, "logs/db/app#1.log"))
		for suffix, text := range map[string]string{".log": n.Log(), "-consul.log": n.LogOf("consul"), "-program.log": string(program)} {
			require.NoError(r.t, os.WriteFile(path+suffix, []byte(text), 0o644))
		}
	}
}

func (r *run) isPair() bool { return len(r.Nodes()) == 2 }

// nextRound reports whether faults are left, and makes the network poor for half of the rounds.
func (r *run) nextRound() bool {
	r.impairment = lab.Impairment{}
	more := r.struck < r.least || r.total.Load() < *faults
	if more && r.random.IntN(2) == 0 {
		r.impairment = r.drawImpairment(10*time.Millisecond, 0.02)
		r.logf("the network has %s", r.impairment)
	}
	r.heal()
	return more
}

func (r *run) heal() {
	if r.Heal(); r.impairment != (lab.Impairment{}) {
		r.Impair(r.impairment, r.Nodes()...)
	}
}

func (r *run) logf(format string, args ...any) {
	r.t.Helper()
	r.t.Log(time.Now().Format("15:04:05.000"), filepath.Base(r.t.Name())+":", fmt.Sprintf(format, args...))
}

func (r *run) count(f fault, victim *lab.Node) {
	r.t.Helper()
	r.struck++
	r.logf("fault %d: %s, %s", r.total.Add(1), f.name, victim)
}

// rounds strike with one fault, or with two that overlap on different nodes. recovered ends each round.
func (r *run) rounds(recovered func()) {
	for recovered(); r.nextRound(); recovered() {
		var undo []func()
		victim, drawn := r.victim(), []fault{r.draw(r.faults), r.draw(r.faults)}[:1+r.random.IntN(2)]
		switch opens, owner := r.random.IntN(len(r.faults)) < 2*len(r.opening), r.owner(); {
		case owner == nil || len(r.opening) == 0:
		case r.struck == 0:
			victim, drawn = owner, r.opening[:1]
		case opens:
			victim, drawn = owner, []fault{r.draw(r.opening)}
		}
		for _, f := range drawn {
			r.count(f, victim)
			undo = append(undo, f.strike(r, victim))
			if f.name != takeover.name {
				time.Sleep(r.length())
			}
			victim = r.other(victim)
		}
		for _, end := range undo {
			end()
		}
	}
}

// owner is nil if no node has the service's address.
func (r *run) owner() *lab.Node {
	if holders := r.Holders(lab.Address(dbAddress)); len(holders) > 0 {
		return holders[0]
	}
	return nil
}

// victim is more often than not the owner.
func (r *run) victim() *lab.Node {
	victim := r.Nodes()[r.random.IntN(len(r.Nodes()))]
	if aimed, owner := r.random.IntN(2) == 0, r.owner(); aimed && owner != nil {
		return owner
	}
	return victim
}

func (r *run) other(n *lab.Node) *lab.Node {
	others := r.Except(n)
	return others[r.random.IntN(len(others))]
}

// awaitRecovery switches on what is off, as an operator would. It gives holdfast no command.
func (r *run) awaitRecovery(serving func() error) {
	r.heal()
	lastOn := map[*lab.Node]time.Time{}
	r.WaitOK("every node and service to be back", func() error {
		for _, n := range r.Nodes() {
			// A fence agent has to see the node off, so the operator is not too quick.
			if n.IsOn() || lastOn[n].IsZero() {
				lastOn[n] = time.Now()
			} else if time.Since(lastOn[n]) > 3*time.Second {
				n.PowerOn()
			}
		}
		for _, n := range r.Nodes() {
			status, err := n.TryStatus()
			if err != nil {
				return err
			}
			for _, other := range r.Nodes() {
				if status.Node(other.Name).State != "up" || strings.Contains(string(status.Raw), `"trouble"`) || r.isPair() && !status.Redundant() {
					return fmt.Errorf("on %s: %s", n, status.Raw)
				}
			}
		}
		return serving()
	})
}

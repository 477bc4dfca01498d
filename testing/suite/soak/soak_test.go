// Package soak runs the real binaries under random faults, while a client writes
// through the floating address. Its checks never ask holdfast.
package soak

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

var (
	firstSeed  = flag.Uint64("seed", 1, "picks the faults of the first lab")
	labs       = flag.Int("labs", 2, "how many labs run side by side")
	faults     = flag.Int("faults", 12, "how many faults there are in all, at least")
	pairFaults = flag.Int("pair-faults", 1, "how many more there are in a further lab, which is a pair")
)

const (
	lease = time.Second
	// pairLease is longer, as a node that is late in a pair is switched off, and its return takes long.
	pairLease = 2 * time.Second
	dbAddress = "10.77.0.100"
	dbURL     = "http://" + dbAddress + ":8080/records"
	webIP     = "10.77.0.101"
	// A failure count that ran out would leave a service down on purpose.
	general = `[DEFAULT]
		nodes = *
		orchestrate = ha
		recovery = restart
		restart = 100
		failure_limit = 0
		`
)

func TestMain(m *testing.M) { lab.Main(m) }

func TestSoak(t *testing.T) {
	for i := range *labs {
		seed := *firstSeed + uint64(i)
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			soak(t, lab.Config{}, seed, (*faults+*labs-1) / *labs)
		})
	}
	t.Run("pair", func(t *testing.T) {
		t.Parallel()
		soak(t, lab.Config{Nodes: 2, NodeConfig: lab.NodeConfig{Consul: lab.ManagedConsul}}, *firstSeed+uint64(*labs), *pairFaults)
	})
}

// run is one lab.
type run struct {
	*lab.Lab
	t      *testing.T
	random *rand.Rand
	// strict is set if every service waits for a device, so that an agent and its
	// guard may fail together.
	strict bool
	pair   bool
}

func soak(t *testing.T, config lab.Config, seed uint64, count int) {
	pair, length := config.Nodes == 2, lease
	if pair {
		length = pairLease
	}
	config.BMC, config.AgentFlags = true, []string{"--lease", length.String()}
	l := lab.New(t, config)
	r := &run{Lab: l, t: t, random: rand.New(rand.NewPCG(seed, 0)), strict: pair || seed%2 == 0, pair: pair}
	disk := l.AddDisk("db")
	observer := l.Observe(lab.Address(dbAddress), lab.Running("labserver", ":8080"),
		lab.Mounted(disk), lab.Address(webIP), lab.Running("labserver", ":8081"))
	r.apply(disk)
	writer := startWriter(t, l)
	r.awaitRecovery(writer)

	struck := 0
	for struck < count {
		var undo []func()
		victim, drawn := r.victim(), r.draw()
		if holders := l.Holders(lab.Address(dbAddress)); pair && struck == 0 && len(holders) > 0 { // so that the shortest run has a takeover
			victim, drawn = holders[0], []fault{takeover}
		}
		for _, f := range drawn {
			t.Logf("fault %d: %s, %s", struck+1, f.name, victim)
			undo = append(undo, f.strike(r, victim))
			struck++
			if f.name != takeover.name {
				time.Sleep(r.length())
			}
			others := l.Except(victim)
			victim = others[r.random.IntN(len(others))]
		}
		for _, end := range undo {
			end()
		}
		r.awaitRecovery(writer)
		require.Empty(t, observer.Overlaps())
	}

	acknowledged := writer.stop()
	owners := checkRecords(t, l, acknowledged)
	l.WaitOK("the stop", func() error { return l.Nodes()[0].CLI("stop", "db").Err() })
	check := l.Client().Run("e2fsck", "-f", "-n", disk.Image)
	require.NoError(t, check.Err(), "the file system is sound")
	t.Logf("%d faults, %d acknowledged writes, %d changes of owner, no overlap, no lost write", struck, len(acknowledged), owners-1)
}

func (r *run) apply(disk *lab.Disk) {
	server := r.Binary("labserver")
	r.Apply("cluster", r.FenceConfig("timeout = 10s"))
	r.Apply("db", general+fmt.Sprintf(`[ip#1]
		name = %s
		[fs#1]
		type = ext4
		dev = %s
		mnt = %s/db
		[app#1]
		type = simple
		start = %s -listen :8080 -records %[3]s/db/records`, dbAddress, disk.Path, lab.Local, server))
	r.Apply("web", general+fmt.Sprintf(`stonith = %t
		[ip#1]
		name = %s
		[app#1]
		type = simple
		start = %s -listen :8081`, r.strict && !r.pair, webIP, server))
}

// victim is more often than not the node that has the disk.
func (r *run) victim() *lab.Node {
	victim := r.Nodes()[r.random.IntN(len(r.Nodes()))]
	if aimed, holders := r.random.IntN(2) == 0, r.Holders(lab.Address(dbAddress)); aimed && len(holders) > 0 {
		return holders[0]
	}
	return victim
}

// awaitRecovery switches on what was fenced, as an operator would. It gives holdfast no command.
func (r *run) awaitRecovery(w *writer) {
	r.Heal()
	before := w.count()
	lastOn := map[*lab.Node]time.Time{}
	r.WaitOK("every node and service to be back", func() error {
		for _, n := range r.Nodes() {
			// A fence agent has to see the node off, so the operator is not too quick.
			if n.IsOn() || lastOn[n].IsZero() {
				lastOn[n] = time.Now()
			} else if time.Since(lastOn[n]) > 3*lease {
				n.PowerOn()
			}
		}
		for _, n := range r.Nodes() {
			status, err := n.TryStatus()
			if err != nil {
				return err
			}
			for _, other := range r.Nodes() {
				if status.Node(other.Name).State != "up" || strings.Contains(string(status.Raw), `"trouble"`) || r.pair && !status.Redundant() {
					return fmt.Errorf("on %s: %s", n, status.Raw)
				}
			}
		}
		if _, err := r.Client().Get("http://" + webIP + ":8081/"); err != nil {
			return err
		}
		if w.count() == before {
			return fmt.Errorf("no write has been acknowledged: %s", r.Holdfast("status"))
		}
		return nil
	})
}

// writer posts numbered records, one after another.
type writer struct {
	mu           sync.Mutex
	acknowledged []int
	cancel       context.CancelFunc
	done         sync.WaitGroup
}

func startWriter(t *testing.T, l *lab.Lab) *writer {
	ctx, cancel := context.WithCancel(t.Context())
	w := &writer{cancel: cancel}
	w.done.Go(func() {
		pace := time.NewTicker(20 * time.Millisecond)
		defer pace.Stop()
		for number := 1; ctx.Err() == nil; number++ {
			if _, err := l.Client().Post(dbURL, fmt.Sprint(number)); err == nil {
				w.mu.Lock()
				w.acknowledged = append(w.acknowledged, number)
				w.mu.Unlock()
			}
			<-pace.C
		}
	})
	t.Cleanup(func() { w.stop() })
	return w
}

func (w *writer) count() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.acknowledged)
}

func (w *writer) stop() []int {
	w.cancel()
	w.done.Wait()
	return w.acknowledged
}

// checkRecords returns how many tenures the file shows.
func checkRecords(t *testing.T, l *lab.Lab, acknowledged []int) (owners int) {
	var text string
	l.WaitOK("the records", func() (err error) {
		text, err = l.Client().Get(dbURL)
		return err
	})
	stored := map[int]bool{}
	lastNode, lastToken := "", uint64(0)
	for line := range strings.Lines(text) {
		var number int
		var node string
		var token uint64
		_, err := fmt.Sscan(line, &number, &node, &token)
		require.NoError(t, err, "the record %q", line)
		require.True(t, token > lastToken || token == lastToken && node == lastNode, "%q follows token %d of %s", line, lastToken, lastNode)
		if token > lastToken {
			owners++
		}
		stored[number], lastNode, lastToken = true, node, token
	}
	for _, number := range acknowledged {
		require.True(t, stored[number], "the acknowledged write %d is lost", number)
	}
	return owners
}

// Package sim runs whole clusters of the shipped node code under virtual time.
// One seed fixes the cluster, its services, every fault and every delay, so a
// run that fails replays exactly.
package sim

import (
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"time"

	"github.com/holdfast-ha/holdfast/core/config"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// instant is the true time since the run began. No node can read it.
type instant = time.Duration

// eventsPerSeed is far more than a seed needs.
const eventsPerSeed = 3_000_000

// world is one run.
type world struct {
	random *rand.Rand
	now    instant
	queue  agenda
	events int
	// maxEvents ends a run in which something spins.
	maxEvents int

	setup    setup
	consul   *consul
	machines []*machine
	// cut counts, for each pair of endpoints, the faults that drop what the first sends.
	cut [][]int
	// delays slow down what one endpoint sends to another.
	delays map[[2]int]time.Duration
	// weather is how the network treats each message for now.
	weather weather
	// troubled is set while faults may strike.
	troubled bool
	// restored is set if Consul is to be, or was. Without that, no agent may ask for a recovery.
	restored bool
	faults   int
	// undo ends the faults so far.
	undo []func()

	// copies are on the machines' disks, and writes numbers what is written to them.
	copies map[copyKey]*diskCopy
	writes int

	// databases are the copies of replicated services. lagging counts the faults that keep each machine's from receiving.
	databases map[copyKey]*database
	lagging   map[*machine]int
	// reservations say which machine alone can write to a disk.
	reservations map[sdk.Claim]*machine
	// evaluated holds each file's instance, which is the same on every node and slow to work out.
	evaluated map[config.Source]*spec.Instance

	checker checker
	meter   *meter
	// timeline is nil unless the run is being replayed for a person.
	timeline io.Writer
	// notes is nil unless a story is being told.
	notes *notes
	// failure is a [*Failure].
	failure error
}

// Outcome is how a run went.
type Outcome struct {
	// Err is a [*Failure], if a guarantee was broken.
	Err    error
	Faults int
	// Events and Took fingerprint the run.
	Events int
	Took   time.Duration
}

// Run simulates one seed. If timeline is not nil, it gets all that happens.
func Run(seed uint64, timeline io.Writer) Outcome { return Focus{}.Run(seed, timeline) }

// Focus narrows what a seed makes of the cluster.
type Focus struct {
	// Meddling is for a small cluster whose operator gives dozens of commands amid the faults.
	// What only a rare sequence of commands leads to is much more common there.
	Meddling bool
	// Paired is for two machines with the managed Consul.
	Paired bool
	// Replicated is for a cluster that has a replicated service, as every fourth seed does.
	Replicated bool
}

// Run is [Run] within the focus.
func (f Focus) Run(seed uint64, timeline io.Writer) Outcome {
	w := newWorld(seed, timeline)
	w.setup.meddling, w.setup.paired, w.setup.replicated = f.Meddling, f.Paired, f.Replicated || w.setup.replicated
	w.build()
	w.play()
	return w.outcome()
}

func newWorld(seed uint64, timeline io.Writer) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0x686f6c6466617374)), timeline: timeline, maxEvents: eventsPerSeed}
	w.setup.replicated = seed%4 == 0
	return w
}

func (w *world) outcome() Outcome {
	return Outcome{Err: w.failure, Faults: w.faults, Events: w.events, Took: w.now}
}

func (w *world) after(delay time.Duration, happen func()) {
	w.events++
	w.queue.push(event{at: w.now + max(delay, 0), order: w.events, happen: happen})
}

// runFor lets time pass, unless a promise is broken before.
func (w *world) runFor(duration time.Duration) {
	end := w.now + duration
	for w.failure == nil && len(w.queue) > 0 && w.queue[0].at <= end {
		next := w.queue.pop()
		w.now = next.at
		if next.happen(); w.events > w.maxEvents {
			w.fail(SoundRun, "the run does not come to rest")
		}
	}
	if w.failure == nil {
		w.now = end
	}
}

func (w *world) tell(who, format string, args ...any) {
	if w.timeline != nil {
		fmt.Fprintf(w.timeline, "%9.3fs %-8s %s\n", w.now.Seconds(), who, fmt.Sprintf(format, args...))
	}
}

func (w *world) chance(probability float64) bool { return w.random.Float64() < probability }

// between is evenly spread over the orders of magnitude from least to most.
func (w *world) between(least, most time.Duration) time.Duration {
	return time.Duration(float64(least) * math.Pow(float64(most)/float64(least), w.random.Float64()))
}

// upTo is evenly spread from 0 to most.
func (w *world) upTo(most time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(most) + 1))
}

func oneOf[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

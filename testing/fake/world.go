// Package fake gives unit tests of the engine ports that do nothing by chance. Where the
// simulator draws faults from a seed, a test here sets each one by hand and looks at one part.
package fake

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/testing/sim"
)

const (
	// Lease is that of every machine.
	Lease = time.Second
	// tick is how long any request or answer is under way.
	tick = 2 * time.Millisecond
)

// World is a clock, a Consul and some machines.
type World struct {
	// Consul may be replaced, as by a wipe or a restore.
	Consul *sim.KV

	t        *testing.T
	now      boottime.Time
	machines []*Machine
	next     []func()
	random   uint64
}

// NewWorld has an empty Consul.
func NewWorld(t *testing.T) *World {
	return &World{Consul: sim.NewKV(), t: t, now: boottime.Time(time.Hour)}
}

// Now is the time on every machine.
func (w *World) Now() boottime.Time { return w.now }

func (w *World) soon(f func()) { w.next = append(w.next, f) }

func (w *World) step() {
	due := w.next
	w.now, w.next = w.now.Add(tick), nil
	for _, f := range due {
		f()
	}
	for _, m := range w.machines {
		m.step()
	}
}

// Run lets time pass.
func (w *World) Run(d time.Duration) {
	for end := w.now.Add(d); w.now < end; {
		w.step()
	}
}

// Until lets time pass until a condition holds, and fails the test if that takes ten minutes.
func (w *World) Until(what string, holds func() bool) {
	w.t.Helper()
	for end := w.now.Add(10 * time.Minute); !holds(); w.step() {
		if w.now > end {
			w.t.Fatal("waited in vain until " + what)
		}
	}
}

// Write is a transaction of somebody outside the test's machines.
func (w *World) Write(ops ...kv.Op) {
	w.t.Helper()
	result, _, err := w.Consul.Txn(ops)
	require.NoError(w.t, err)
	require.Empty(w.t, result.Failed)
}

// WriteBatch is [World.Write] with the change log by which agents learn of it.
func (w *World) WriteBatch(node string, ops ...kv.Op) {
	w.t.Helper()
	w.random++
	w.Write(slices.Concat(ops, kv.ChangeLogOps(w.Consul.Get(kv.ChangeLogKey(node)), w.random, ops))...)
}

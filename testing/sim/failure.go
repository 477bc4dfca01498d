package sim

import (
	"fmt"
	"time"
)

// Guarantee is a promise of docs/safety.md.
type Guarantee string

// The numbered guarantees, and two that have no number.
const (
	OneHolder       Guarantee = "guarantee 1"
	TokensRise      Guarantee = "guarantee 2"
	NoEarlyEviction Guarantee = "guarantee 3"
	NoGuess         Guarantee = "guarantee 4"
	ComesBack       Guarantee = "guarantee 5"
	FitCopy         Guarantee = "guarantee 6"
	NoDestruction   Guarantee = "guarantee 7"
	OneConsul       Guarantee = "guarantee 8"
	OnePrimary      Guarantee = "guarantee 9"
	NoLostCommit    Guarantee = "guarantee 10"
	// RidesOut stands for the outcomes that say "nothing stops" or "nobody is fenced".
	RidesOut Guarantee = "the promise to ride out"
	// SoundRun is broken by what no run may do, such as to spin or to send Consul a faulty request.
	SoundRun Guarantee = "the run"
)

// Failure is the first guarantee that a run has broken.
type Failure struct {
	Broken Guarantee
	At     time.Duration
	Detail string
}

func (f *Failure) Error() string {
	return fmt.Sprintf("%s at %.3fs: %s", f.Broken, f.At.Seconds(), f.Detail)
}

func (w *world) fail(broken Guarantee, format string, args ...any) {
	if w.failure == nil {
		w.failure = &Failure{Broken: broken, At: w.now, Detail: fmt.Sprintf(format, args...)}
		w.tell("FAILED", format, args...)
	}
}

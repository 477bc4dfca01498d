// Package loop gives the parts of a node what they share: who the node is, its ports, and the time.
//
// All of a node runs on one goroutine, in rounds. Whatever happens enters through [Loop.Handle],
// which reads the clock once and then runs rounds until no part asks for another.
package loop

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/go-hclog"

	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// Never is later than any time.
const Never = boottime.Time(1<<63 - 1)

// ErrEnded fails what is asked of a node that has ended.
var ErrEnded = errors.New("the agent is ending")

// Config is what a node is, and what it finds when it starts.
type Config struct {
	Name string
	// Key is the public key that the allow list must hold.
	Key     string
	Address string
	// Machine tells hardware apart, and Boot one machine's boots.
	Machine, Boot string
	Lease         time.Duration
	// MaxPeers bounds how many members the node names in its terms.
	MaxPeers int
	Witness  bool
	// Joined is set for a node that was set up to join a cluster, and so must found none.
	Joined   bool
	Version  string
	StateDir string
	Log      hclog.Logger

	// Remembered is the view that an earlier run saved.
	Remembered []kv.Entry
	// Records, Deadline and LeaseRecord are what an earlier run in this boot left with the guard.
	Records     map[spec.Path]*port.Record
	Deadline    boottime.Time
	LeaseRecord *port.LeaseRecord
	// FreshBoot is set for the first run since the machine booted.
	FreshBoot bool
	// LastReset is set if holdfast ended the previous boot.
	LastReset *port.Reset
}

// Steps are what a loop runs.
type Steps struct {
	// Enter comes before anything that has happened is looked at.
	Enter func()
	// Round lets each part do what is due.
	Round func()
	// Exit comes once, when the node ends.
	Exit func()
}

// Loop is embedded in each part of a node.
type Loop struct {
	Config Config
	Ports  port.Ports
	Log    hclog.Logger

	steps       Steps
	now, wakeAt boottime.Time
	again       bool
	ended       bool
}

// New returns a loop that does nothing until its first [Loop.Handle].
func New(config Config, ports port.Ports, steps Steps) *Loop {
	return &Loop{Config: config, Ports: ports, Log: config.Log, steps: steps, now: ports.Clock.Now()}
}

// Handle is the one way in.
func (l *Loop) Handle(happened func()) {
	if l.ended {
		return
	}
	l.ReadClock()
	l.steps.Enter()
	happened()
	for l.again = true; l.again && !l.ended; {
		l.again, l.wakeAt = false, Never
		l.steps.Round()
	}
	l.Ports.Clock.WakeAt(l.wakeAt)
}

// Then turns a function into a callback for a port.
func Then[A, B any](l *Loop, f func(A, B)) func(A, B) {
	return func(a A, b B) { l.Handle(func() { f(a, b) }) }
}

// ReadClock moves [Loop.Now] on.
func (l *Loop) ReadClock() { l.now = l.Ports.Clock.Now() }

// Now stands still during a call of [Loop.Handle].
func (l *Loop) Now() boottime.Time { return l.now }

// Due reports whether a time has come, and otherwise has the node woken for it.
// Each round starts with no such wish, so a part asks again for as long as it waits.
func (l *Loop) Due(at boottime.Time) bool {
	if l.now < at {
		l.wakeAt = min(l.wakeAt, at)
	}
	return l.now >= at
}

// Again asks for another round, for the sake of a part that has had its turn in this one.
func (l *Loop) Again() { l.again = true }

// Interval is the time between heartbeats.
func (l *Loop) Interval() time.Duration { return lease.Interval(l.Config.Lease) }

// Retry is how soon an unanswered request is repeated.
func (l *Loop) Retry() time.Duration { return lease.Retry(l.Config.Lease) }

// Resend is how soon an unanswered write is repeated.
func (l *Loop) Resend() time.Duration { return lease.Resend(l.Config.Lease) }

// Timeout is how long a request to Consul or a peer may take. Others are sent meanwhile.
func (l *Loop) Timeout() time.Duration { return min(max(l.Config.Lease, time.Second), 3*time.Second) }

// Stop makes this round the last.
func (l *Loop) Stop() {
	l.ended = true
	l.steps.Exit()
}

// End stops the loop and tells the observer why: nil if the node has left.
func (l *Loop) End(err error) {
	l.Stop()
	l.Ports.Observer.Ended(err)
}

// Ended reports whether the loop has stopped.
func (l *Loop) Ended() bool { return l.ended }

// NewID returns a random UUID.
func (l *Loop) NewID() string {
	var seed [16]byte
	binary.BigEndian.PutUint64(seed[:], l.Ports.Clock.Random())
	binary.BigEndian.PutUint64(seed[8:], l.Ports.Clock.Random())
	return uuid.NewSHA1(uuid.Nil, seed[:]).String()
}

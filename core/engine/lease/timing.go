// Package lease holds the rules by which a node keeps its right to run services,
// and by which its peers end that right. It does no I/O and is given the time.
// docs/architecture.md states the rules under the numbers used here.
package lease

import (
	"fmt"
	"time"
)

const (
	// Default is the lease of an agent that is not told otherwise. It rides out a blip of 2 s, which may
	// begin half an interval after a renewal and end just after a retry.
	Default = 2500 * time.Millisecond
	// Shortest has a node send 20 heartbeats a second.
	Shortest = 250 * time.Millisecond
	// shortestCut is the least time between a node's deadline and a vote against it.
	shortestCut = 50 * time.Millisecond
	// Longest bounds how long a dead node can hold its services up.
	Longest = 5 * time.Minute
	// Restart is the lease that an agent publishes before it restarts on purpose.
	Restart = time.Minute
	// VouchLimit is how long peers that reach Consul vouch for a node that does not.
	VouchLimit = time.Minute
)

// Check refuses a lease that cannot be safe or useful.
func Check(lease time.Duration) error {
	if lease < Shortest || lease > Longest {
		return fmt.Errorf("a lease of %s is out of range: use %s to %s", lease, Shortest, Longest)
	}
	return nil
}

// Margin covers the cut and the drift between two nodes' clocks.
func Margin(lease time.Duration) time.Duration { return lease / 10 }

// Held is for how long a renewal lets a node run services. A lease whose margin is too short for the cut ends early by
// the difference. The node itself sees to that, so it is safe with voters of any release.
func Held(lease time.Duration) time.Duration { return lease - max(0, shortestCut-Margin(lease)) }

// Interval is the time between heartbeats while all is well. A round of vouches falls midway between two.
func Interval(lease time.Duration) time.Duration { return lease / 5 }

// Retry is the time between attempts while renewals go unanswered. Each is a new
// request, since the last may be stuck behind a dead server.
func Retry(lease time.Duration) time.Duration {
	return min(max(lease/30, 40*time.Millisecond), 250*time.Millisecond)
}

// Resend is [Retry] for what a busy cluster answers slowly, where copies would slow it further. A long lease can wait longer.
func Resend(lease time.Duration) time.Duration { return max(Retry(lease), min(lease/30, time.Second)) }

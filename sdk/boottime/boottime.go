// Package boottime reads CLOCK_BOOTTIME, the clock of every lease. It is the same
// in all processes of a node, cannot be set, and runs on through a suspend.
package boottime

import "time"

// Time is the nanoseconds since this node booted.
type Time int64

// Add returns the time d later.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns how long after u t is.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

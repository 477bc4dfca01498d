// Package boottime reads CLOCK_BOOTTIME, the clock of every lease. It is the same
// in all processes of a node, cannot be set, and runs on through a suspend.
package boottime

import (
	"time"

	"golang.org/x/sys/unix"
)

// Time is the nanoseconds since this node booted.
type Time int64

// Now reads the clock.
func Now() Time {
	var ts unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &ts); err != nil {
		panic("CLOCK_BOOTTIME cannot be read: " + err.Error())
	}
	return Time(ts.Nano())
}

// Add returns the time d later.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns how long after u t is.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

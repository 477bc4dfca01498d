//go:build !linux

package boottime

import "time"

var began = time.Now()

// Now counts from the start of the process, on a system that runs only the CLI and holds no lease.
func Now() Time { return Time(time.Since(began)) }

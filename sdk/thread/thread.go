// Package thread runs code that changes its thread for good, as by joining a namespace or installing a filter.
package thread

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// OnSpare runs f on a thread that ends with it.
func OnSpare(f func() error) error {
	outcome := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			outcome <- f()
			return
		}
		defer runtime.UnlockOSThread() // the first thread would stay, and /proc/self would follow it
		outcome <- OnSpare(f)
	}()
	return <-outcome
}

//go:build !linux

package resident

// Release does nothing where no daemon runs.
func Release() {}

package main

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

// releasedLease is the default of the last release.
const releasedLease = 3 * time.Second

var releasedDir = sync.OnceValues(func() (string, error) { return lab.BuildReleased(context.Background()) })

// startReleased has the lab find the last release's binaries first, until it is taken down.
func startReleased(t lab.T, in layout) (*lab.Lab, manager) {
	dir, err := releasedDir()
	require.NoError(t, err)
	path := os.Getenv("PATH")
	t.Cleanup(func() { _ = os.Setenv("PATH", path) })
	require.NoError(t, os.Setenv("PATH", dir+":"+path))
	return startHoldfast(releasedLease)(t, in)
}

// versionCommand prints the system's version.
func (s system) versionCommand() []string {
	if s.name != released {
		return s.version
	}
	dir, _ := releasedDir() // its start says why
	return []string{filepath.Join(dir, "holdfast"), "version"}
}

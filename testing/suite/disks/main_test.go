// Package disks tests, on the real binaries, that services neither share a disk nor destroy each other's data.
package disks

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// file is that of a service which starts only when it is told to.
func file(nodes string, resources ...string) string {
	text := "[DEFAULT]\nnodes = " + nodes + "\n"
	for _, resource := range resources {
		text += resource + "\n"
	}
	return text + "[fs#9]\ntype = flag\n"
}

func ext4(device, point string) string {
	return fmt.Sprintf("[fs#1]\ntype = ext4\ndev = %s\nmnt = %s", device, point)
}

func directory(path string) string { return "[fs#1]\ntype = directory\npath = " + path }

func requireRefused(t *testing.T, n *lab.Node, why string, args ...string) {
	t.Helper()
	result := n.CLI(args...)
	require.Error(t, result.Err(), "holdfast %v", args)
	require.Contains(t, result.Stdout+result.Stderr, why)
}

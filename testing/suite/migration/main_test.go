// Package migration follows docs/migration.md, from a real Pacemaker and a real keepalived.
package migration

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

const (
	serviceIP = "10.77.0.100"
	endpoint  = serviceIP + ":8080"
)

func TestMain(m *testing.M) { lab.Main(m) }

// importFiles runs the importer, and returns the directory that it wrote.
func importFiles(t *testing.T, l *lab.Lab, format string, files ...string) string {
	t.Helper()
	out := filepath.Join(l.Dir, "imported")
	t.Log(l.Holdfast(append([]string{"import", format, "--out", out}, files...)...))
	return out
}

// adopt applies the imported services, which must then be up where they were.
func adopt(t *testing.T, l *lab.Lab, imported, service string, owner *lab.Node) {
	t.Helper()
	files, err := filepath.Glob(imported + "/*.conf")
	require.NoError(t, err)
	// Through another node, as the owner is found and not named.
	result := l.Except(owner)[0].CLI(append([]string{"apply", "--adopt"}, files...)...)
	require.NoError(t, result.Err())
	require.Equal(t, owner, l.WaitUp(service))
}

// failOver cuts the owner's power, and returns the node that answers next.
func failOver(l *lab.Lab, service string, owner *lab.Node) *lab.Node {
	probe := l.Probe(endpoint)
	defer probe.Stop()
	owner.PowerOff()
	return l.WaitUp(service, l.Node(probe.WaitFor(l.Except(owner)...).Node))
}

// follow runs commands of the manual in the lab's directory.
func follow(t *testing.T, l *lab.Lab, n *lab.Node, commands string) {
	t.Helper()
	t.Log(commands, "\n", n.Sh("cd "+l.Dir+"; exec 2>&1\n"+commands))
}

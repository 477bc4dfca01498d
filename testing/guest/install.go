package guest

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

// Install returns the path of a holdfast that has only these drivers beside it. An
// agent launches every driver that it finds, which takes an emulated processor long.
func Install(t testing.TB, l *lab.Lab, drivers ...string) string {
	t.Helper()
	dir := t.TempDir()
	args := []string{"--dereference", "--target-directory", dir, l.Binary("holdfast")}
	for _, driver := range drivers {
		args = append(args, l.Binary("holdfast-driver-"+driver))
	}
	output, err := exec.CommandContext(t.Context(), "cp", args...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return filepath.Join(dir, "holdfast")
}

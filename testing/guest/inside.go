package guest

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// Inside moves a test into a guest. On the host it boots one, runs this test alone
// there, takes over the verdict and returns false. In the guest it returns true.
// Subtests share the boot.
//
//	func TestVolumes(t *testing.T) {
//		if !guest.Inside(t, guest.Config{Disks: []string{guest.NewDisk(t, 64)}}) {
//			return
//		}
//		// root, with /dev/vdb and a kernel to itself
//	}
func Inside(t *testing.T, config Config) bool {
	t.Helper()
	if InGuest() {
		return true
	}
	Boot(t, config).RunTest(t.Name())
	return false
}

// InGuest reports whether the caller runs in a guest.
func InGuest() bool {
	line, _ := os.ReadFile("/proc/cmdline")
	return slices.Contains(strings.Fields(string(line)), guestMark)
}

// RunTest runs a test of the calling package in the guest, where it must pass
// with nothing skipped. The guest takes the place of the package's sandbox.
func (g *Guest) RunTest(name string) {
	g.t.Helper()
	program, err := os.Executable()
	require.NoError(g.t, err)
	levels := strings.Split(name, "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	output := g.Must("env", sandbox.InsideEnv, lab.PreparedEnv, "CI=true",
		program, "-test.v", "-test.run", strings.Join(levels, "/"), "-test.timeout", (commandTimeout * 9 / 10).String())
	// Marked, the lines are not taken for the host's own verdicts.
	g.t.Logf("%s", strings.ReplaceAll("\n"+output, "\n", "\n| "))
	whole := strings.Contains(output, "--- PASS: "+name+" ") && !strings.Contains(output, "--- SKIP")
	require.True(g.t, whole, "%s did not run in full in %s", name, g)
}

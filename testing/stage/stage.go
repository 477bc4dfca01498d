package stage

import (
	"context"
	_ "embed" // the scripts
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// The scripts, for `sh -c`. Each says what it takes.
var (
	//go:embed systemd.sh
	Systemd string
	//go:embed podman.sh
	Podman string
	//go:embed docker.sh
	Docker string
)

// Sh runs a script that has to succeed, and returns its output without surrounding space.
func Sh(t testing.TB, script string, args ...string) string {
	t.Helper()
	output, err := exec.CommandContext(context.WithoutCancel(t.Context()), "sh",
		append([]string{"-ec", script, "sh"}, args...)...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return strings.TrimSpace(string(output))
}

// RootFS fills a directory with a root file system of busybox's, and returns it.
func RootFS(t testing.TB, dir string) string {
	t.Helper()
	busybox, err := os.ReadFile(sandbox.NeedProgram(t, "busybox"))
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "bin"), 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "bin/busybox"), busybox, 0o755))
	for _, applet := range strings.Fields("sh sleep httpd cat echo env hostname id pwd touch readlink") {
		require.NoError(t, os.Symlink("busybox", filepath.Join(dir, "bin", applet)))
	}
	return dir
}

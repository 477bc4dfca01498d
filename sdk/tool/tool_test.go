package tool

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAFailureKeepsTheOutputAndQuotesTheComplaint(t *testing.T) {
	const script = `echo found; printf 'no such\n  disk\n' >&2; exit 3`
	output, err := Output(t.Context(), "sh", "-c", script)
	require.Equal(t, "found\n", output)
	require.EqualError(t, err, "sh: exit status 3: no such disk")
	require.Equal(t, 3, ExitCode(err))

	output, err = CombinedOutput(t.Context(), "sh", "-c", script)
	require.Equal(t, "found\nno such\n  disk\n", output)
	require.EqualError(t, err, "sh: exit status 3: found no such disk")
}

func TestAMissingProgramHasNoExitCode(t *testing.T) {
	_, err := Output(t.Context(), t.TempDir()+"/absent")
	require.Equal(t, -1, ExitCode(err))
}

func TestOneLineKeepsTheEnd(t *testing.T) {
	line := OneLine(strings.Repeat("noise\n", 1000) + "cause\n")
	require.Len(t, line, 600)
	require.True(t, strings.HasSuffix(line, "noise cause"))
}

package stage

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
)

// StopWithoutRunDir starts a resource and removes the run directory, twice. A stop must
// end the resource both when it comes first, and after a check, which must give state.
func StopWithoutRunDir(t *testing.T, s *conformance.Subject, state sdk.State) {
	t.Helper()
	for _, checked := range []bool{false, true} {
		require.NoError(t, s.Start())
		for _, dir := range []string{s.Resource.Places.RunDir, s.Resource.Places.SharedRunDir} {
			// A server may make a file in it meanwhile.
			require.Eventually(t, func() bool { return os.RemoveAll(dir) == nil }, time.Minute, time.Millisecond)
		}
		s.Resource.Started = true
		if checked {
			status, err := s.Status()
			require.NoError(t, err)
			require.Equal(t, state, status.State, status.Detail)
			require.False(t, status.Foreign)
		}
		require.NoError(t, s.Stop())
		// The agent checks once more before it counts the resource as stopped.
		for _, s.Resource.Started = range []bool{true, false} {
			status, err := s.Status()
			require.NoError(t, err)
			require.Equal(t, sdk.Down, status.State, status.Detail)
		}
	}
}

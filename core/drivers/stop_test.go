package drivers

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/runner"
)

func TestAStopFailsIfTheDriverHasForgottenWhatItStarted(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	resource := r.puppet(values{"foreign": "true"})
	require.NoError(t, r.do(runner.CallStart, resource))
	require.NoError(t, r.do(runner.CallStop, resource), "while its records are there, the driver's word counts")

	require.NoError(t, r.do(runner.CallStart, resource))
	require.NoError(t, os.RemoveAll(r.config.RunDir))
	require.ErrorContains(t, r.do(runner.CallStop, resource), "it is still there")
}

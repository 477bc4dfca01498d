package drivers

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/port"
)

func TestAStopFailsIfTheDriverHasForgottenWhatItStarted(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	resource := r.puppet(values{"foreign": "true"})
	require.NoError(t, r.do(port.CallStart, resource))
	require.NoError(t, r.do(port.CallStop, resource), "while its records are there, the driver's word counts")

	require.NoError(t, r.do(port.CallStart, resource))
	require.NoError(t, os.RemoveAll(r.config.RunDir))
	require.ErrorContains(t, r.do(port.CallStop, resource), "it is still there")
}

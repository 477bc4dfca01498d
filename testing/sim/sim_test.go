package sim

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// `make simulate` runs many more.
const seedsInTests = 500

func TestNoSeedBreaksAPromise(t *testing.T) {
	t.Parallel()
	for seed := uint64(1); seed <= seedsInTests; seed++ {
		if Run(seed, nil).Err != nil {
			var timeline strings.Builder
			t.Fatalf("seed %d fails %v\n%s", seed, Run(seed, &timeline).Err, &timeline)
		}
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	t.Parallel()
	for seed := uint64(1); seed <= 100; seed++ {
		var first, second strings.Builder
		outcome := Run(seed, &first)
		require.Equal(t, outcome, Run(seed, &second), "seed %d", seed)
		require.Equal(t, first.String(), second.String(), "seed %d", seed)
		require.Equal(t, outcome, Run(seed, nil), "seed %d runs the same without a timeline", seed)
	}
}

package sim

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func measure(t *testing.T, nodes, services int) Scale {
	t.Helper()
	scale, err := Measure(nodes, services)
	require.NoError(t, err)
	return scale
}

func TestIdleTrafficGrowsOnlyWithTheNodes(t *testing.T) {
	t.Parallel()
	base, busier, larger := measure(t, 20, 10).Idle, measure(t, 20, 100).Idle, measure(t, 40, 10).Idle
	require.InEpsilon(t, base.Requests, busier.Requests, 0.05)
	require.InEpsilon(t, base.Bytes, busier.Bytes, 0.05)
	require.InEpsilon(t, 2*base.Requests, larger.Requests, 0.05)
	require.InEpsilon(t, 2*base.Vouches, larger.Vouches, 0.05)
	require.InEpsilon(t, 2*base.Bytes, larger.Bytes, 0.05)
}

func TestOneApplyCostsANodeLittleMoreInALargerCluster(t *testing.T) {
	t.Parallel()
	perNode := func(nodes int) int64 {
		scale := measure(t, nodes, 10)
		return scale.Apply.Beyond(scale.Idle).Bytes / int64(nodes)
	}
	larger := perNode(60)
	require.Less(t, larger, perNode(20)*7/4)
	require.Less(t, larger, int64(60<<10))
}

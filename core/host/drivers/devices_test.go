package drivers

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

func TestReceiveSparesTheDataOfOtherServices(t *testing.T) {
	dir := t.TempDir()
	receiver := &spec.Resource{Overwrites: []string{dir + "/shop"}}
	beside := func(r spec.Resource) error {
		r.Resource = sdk.Resource{Service: "blog"}
		return Spare(t.Context(), receiver, []*spec.Instance{{Resources: []spec.Resource{r}}})
	}
	require.ErrorContains(t, beside(spec.Resource{DataDir: dir + "/shop/blog"}), "where blog keeps its data")
	require.ErrorContains(t, beside(spec.Resource{Overwrites: []string{dir + "/shop"}}), "where blog keeps its data")
	require.NoError(t, beside(spec.Resource{DataDir: dir}))
	require.NoError(t, beside(spec.Resource{DataDir: dir + "/shop-blog"}))
}

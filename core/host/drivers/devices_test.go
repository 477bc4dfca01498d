package drivers

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

func TestReceiveSparesTheDataOfOtherServices(t *testing.T) {
	dir := t.TempDir()
	receiver := &spec.Resource{Resource: sdk.Resource{Service: "shop"}, Overwrites: []string{dir + "/shop"}}
	beside := func(r spec.Resource) error {
		r.Service = cmp.Or(r.Service, "blog")
		return Spare(t.Context(), receiver, []*spec.Instance{{Resources: []spec.Resource{*receiver, r}}}, []spec.Path{"part"})
	}
	require.ErrorContains(t, beside(spec.Resource{DataDir: dir + "/shop/blog"}), "where blog keeps its data")
	require.ErrorContains(t, beside(spec.Resource{Overwrites: []string{dir + "/shop"}}), "where blog keeps its data")
	require.NoError(t, beside(spec.Resource{DataDir: dir}))
	require.NoError(t, beside(spec.Resource{DataDir: dir + "/shop-blog"}))

	within := []string{dir + "/shop/data"}
	require.Error(t, beside(spec.Resource{DataPaths: within}), "a container's volume")
	require.NoError(t, beside(spec.Resource{DataPaths: within, OnlyReads: true}))
	bind := sdk.Resource{ID: "fs#1", Keywords: map[string]string{"dev": within[0]}}
	require.Error(t, beside(spec.Resource{Resource: bind, Stage: sdk.StageFS, DataDir: dir + "/elsewhere"}))
	for _, service := range []string{"shop", "part"} {
		r := spec.Resource{Resource: sdk.Resource{Service: service}, DataPaths: within}
		require.NoError(t, beside(r), service)
		r.Replication = sdk.Synchronous
		require.Error(t, beside(r), "a replica of "+service)
	}
}

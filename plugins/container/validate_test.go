package container

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/testing/workloads/stage"
)

func resource(t *testing.T, pairs ...string) sdk.Resource {
	r, err := stage.Sample("", pairs...).Resource(driver{}.Describe())
	require.NoError(t, err)
	return r
}

func TestValidationNamesTheKeywordAtFault(t *testing.T) {
	for _, c := range [][]string{
		{"image", "image=--privileged"},
		{"name", "name=my web"},
		{"name", "name=db"},
		{"rootfs", "rootfs=/srv/root", "image=busybox"},
		{"command", "rootfs=/srv/root"},
		{"netns", "net=container#0"},
		{"volume_mounts", "volume_mounts=data/www:/www"},
		{"devices", "devices=fuse"},
		{"sysctl", "sysctl=net.ipv4.ip_forward"},
		{"run_args", "run_args=--restart always"},
		{"run_args", "run_args=--name=web"},
		{"environment", "environment=PASSWORD"},
		{"registry_creds", "registry_creds=../x"},
		{"cwd", "cwd=srv"},
	} {
		v := driver{}.Validate(t.Context(), resource(t, c[1:]...), false)
		require.Len(t, v.Problems, 1, c)
		assert.True(t, v.Failed(), c)
		assert.Equal(t, c[0], v.Problems[0].Keyword)
	}
}

func TestAContainerIsNotContained(t *testing.T) {
	assert.Equal(t, sdk.Validation{}, driver{}.Validate(t.Context(), resource(t, "run_args=--restart no --rm", "user=absent"), false))
}

func TestTheDefaultNameIsOpenSVCs(t *testing.T) {
	assert.Equal(t, "web.container.1", containerName(sdk.Resource{Service: "web", ID: "container#1"}))
	assert.Equal(t, "test..web.container.db", containerName(sdk.Resource{Service: "test/svc/web", ID: "container#db"}))
}

package container

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/testing/stage"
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

func TestOnlyALastingContainerOfTheNodesUsersTakesLodgers(t *testing.T) {
	for name, value := range map[string]string{"detach": "false", "userns": "auto"} {
		r := resource(t)
		r.Keywords[name] = value
		assert.Empty(t, driver{}.Validate(t.Context(), r, false).Problems)
		r.Siblings = []sdk.Resource{{ID: "app#1", Container: r.ID}}
		assert.Equal(t, name, driver{}.Validate(t.Context(), r, false).Problems[0].Keyword)
	}
}

func FuzzAValidNameAndImageAreNoOptions(f *testing.F) {
	f.Add("web", "docker.io/library/nginx:1.27", "/a:/b:ro --restart=no")
	f.Fuzz(func(t *testing.T, name, image, words string) {
		r := sdk.Resource{Service: "web", ID: "container#1", Keywords: map[string]string{"name": name, "image": image}}
		for _, list := range []string{"volume_mounts", "devices", "sysctl", "run_args"} {
			r.Keywords[list] = words
			if v := (driver{}).Validate(t.Context(), r, false); !v.Failed() {
				assert.NotRegexp(t, `^-|\s`, containerName(r))
				assert.NotRegexp(t, `^-|\s`, imageOf(r))
			}
			delete(r.Keywords, list)
		}
	})
}

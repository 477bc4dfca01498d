package storage

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func harms(t *testing.T, target, name string) (harmed bool) {
	t.Helper()
	targets, err := Targets(t.Context(), "fs#1", []string{target})
	require.NoError(t, err)
	require.NoError(t, Each(t.Context(), []Name{{Text: name}}, func(_ Name, identities []sdk.Claim) error {
		harmed = targets[0].Harms(identities, true)
		return nil
	}))
	return harmed
}

func TestWhatGoesWithADirectory(t *testing.T) {
	dir := t.TempDir()
	sh(t, "cd "+dir+"; mkdir -p shop/blog shop2 outside; ln -s shop/blog in; ln -s ../outside shop/out")
	sh(t, "cd "+dir+"; ln -s circle circle; ln -s shop/new dangling")
	for _, name := range []string{"shop", "shop/blog", "shop/not/yet", "in", "in/deeper", "shop/out/x", "dangling"} {
		assert.True(t, harms(t, dir+"/shop", dir+"/"+name), name)
	}
	for _, name := range []string{"", "shop2", "outside", "circle"} {
		assert.False(t, harms(t, dir+"/shop", dir+"/"+name), name)
	}
}

func TestWhatGoesWithADiskOrItsImage(t *testing.T) {
	sandbox.NeedRoot(t, "loop devices")
	dir := t.TempDir()
	sh(t, "cd "+dir+"; mkdir images mnt; mkfs.ext4 -q images/a 8M")
	device := attach(t, dir+"/images/a")
	sh(t, "mount "+device+" "+dir+"/mnt")
	defer sh(t, "umount "+dir+"/mnt")
	assert.True(t, harms(t, dir+"/images", device))
	assert.True(t, harms(t, dir+"/images", dir+"/mnt/data"))
	assert.True(t, harms(t, dir+"/images/a", dir+"/mnt/data"))
	assert.True(t, harms(t, device, dir+"/mnt/data"))
	assert.False(t, harms(t, device, dir+"/images"))
}

func TestPathsInValues(t *testing.T) {
	for value, want := range map[string]string{
		"/srv/my data/":                  "/srv/my data",
		`pgdata="/srv/my db" port=1`:     "/srv/my db",
		"/srv/www:/var/www:ro":           "/srv/www",
		"serve --dirs=/srv/a,/srv/b":     "/srv/b",
		"sh -c 'date >>/srv/log; sleep'": "/srv/log",
		"filer:/export/shop":             "filer:/export/shop",
	} {
		assert.Contains(t, PathsIn(value), want, value)
	}
	assert.Empty(t, PathsIn("and/or 10.0.0.0/24"))
}

func FuzzPathsIn(f *testing.F) {
	f.Add(`a=/b,"/c d" e:/f //g/h`)
	f.Fuzz(func(t *testing.T, value string) {
		for _, path := range PathsIn(value) {
			require.True(t, remoteSource.MatchString(path) || filepath.IsAbs(path) && !strings.ContainsRune(path, 0), "%q", path)
		}
	})
}

func TestPathOnAServerIsTheSameThroughAnyMount(t *testing.T) {
	mounted := func(source, point string) *machine {
		return &machine{ctx: t.Context(), boot: point, mounts: []*mountinfo.Info{
			{ID: 1, Mountpoint: "/", Root: "/"},
			{ID: 2, Parent: 1, Mountpoint: point, Root: "/", FSType: "nfs4", Source: source, VFSOptions: "rw,addr=192.0.2.1"},
		}}
	}
	identities, err := mounted("filer:/export", "/absent/a").target("/absent/a/shop")
	require.NoError(t, err)
	other := mounted("192.0.2.1:/export/shop", "/absent/b")
	for name, want := range map[string]bool{
		"/absent/b/blog": true, "alias:/export/shop/blog": true, "filer:/export/blog": false, "/absent/a/shop": false,
	} {
		named, err := other.use(name)
		require.NoError(t, err)
		assert.Equal(t, want, cluster.Target{Identities: identities}.Harms(named, false), name)
	}
}

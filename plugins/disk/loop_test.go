package disk

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

func newLoop(t *testing.T) (s subject, file, link string) {
	sandbox.NeedRoot(t, "loop devices")
	dir := t.TempDir()
	file, link = filepath.Join(dir, "images", rand.Text()+" 1.img"), filepath.Join(dir, "dev")
	s = newSubject(t, typeLoop, values{"file": file, "link": link, "size": "8m"})
	t.Cleanup(func() { assert.NoError(t, driver{}.Stop(context.WithoutCancel(t.Context()), s.r)) })
	return s, file, link
}

func TestLoopConformance(t *testing.T) {
	s, _, _ := newLoop(t)
	s.provision(true)
	self, err := os.Executable()
	require.NoError(t, err)
	conformance.Test(t, self, conformance.Sample{Type: typeLoop, Keywords: s.r.Keywords})
	stage.StopWithoutRunDir(t, conformance.Open(t, self, conformance.Sample{Type: typeLoop, Keywords: s.r.Keywords}), sdk.Up)
}

func TestALoopStopsOnlyOnceItIsFree(t *testing.T) {
	s, file, link := newLoop(t)
	require.ErrorContains(t, s.tryStart(sdk.Grant{}), "`holdfast provision` makes it")
	s.provision(true)
	s.start(sdk.Grant{})
	must(t, "mkfs.ext4", "-q", link)
	point := t.TempDir()
	require.NoError(t, unix.Mount(link, point, "ext4", 0, ""))
	hurried, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, loopOf(s.r).stop(hurried), errInUse)
	require.ErrorContains(t, s.tryUnprovision(), "still attached")
	require.NoError(t, unix.Unmount(point, 0))
	assert.Equal(t, sdk.Status{State: sdk.Up}, s.status(), "the failed stop left no detachment pending")

	require.NoError(t, os.Remove(file))
	assert.Equal(t, sdk.Warn, s.status().State)
	s.stop()
	assert.NotContains(t, must(t, "losetup", "--list"), file)
	assert.NoFileExists(t, link)
}

func TestAForeignLoopIsLeftUnlessAdopted(t *testing.T) {
	s, file, _ := newLoop(t)
	s.provision(true)
	theirs, err := sandbox.AttachLoop(file)
	require.NoError(t, err)
	defer theirs.Close()
	assert.True(t, s.status().Foreign)
	require.ErrorContains(t, s.tryStart(sdk.Grant{}), "already attached to "+theirs.Path())
	require.NoError(t, s.tryStop())
	s.start(sdk.Grant{Adopt: true})
	require.NoError(t, theirs.Close())
	assert.Contains(t, must(t, "losetup", "--associated", file), theirs.Path())
	s.stop()
	assert.Empty(t, must(t, "losetup", "--associated", file))
}

func TestOnlyAnImageThatWasMadeIsRemoved(t *testing.T) {
	s, file, link := newLoop(t)
	created, err := driver{}.Provision(t.Context(), s.r, false)
	require.NoError(t, err)
	assert.False(t, created)
	s.provision(true)
	require.NoError(t, s.tryUnprovision())
	assert.NoFileExists(t, file)

	for _, path := range []string{file, link} {
		require.NoError(t, os.WriteFile(path, []byte("precious"), 0o600))
	}
	s.provision(false)
	require.ErrorContains(t, s.tryStart(sdk.Grant{}), "is not a link to a loop device")
	s.stop()
	require.NoError(t, s.tryUnprovision())
	assert.Equal(t, "preciousprecious", must(t, "cat", file, link))
}

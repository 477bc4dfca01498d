//go:build !race

package snapshot

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

func TestADiskCountsAsSavedOnlyIfAllItsVolumesAre(t *testing.T) {
	t.Parallel()
	sandbox.NeedProgram(t, "vgchange")
	if !guest.Inside(t, guest.Config{}) {
		return
	}
	stage.Sh(t, `export DM_DISABLE_UDEV=1
		modprobe -a loop dm_mod ext4 crc32c_generic
		truncate -s 32m /run/used.img /run/raw.img
		losetup -f /run/raw.img
		vgcreate data $(losetup -f --show /run/used.img)
		lvcreate -Zn -L 8m -n files data
		mkfs.ext4 -q /dev/data/files
		mkdir /run/files
		mount /dev/data/files /run/files`)
	disk := func(id, name string) spec.Resource {
		r := storage(id, sdk.StageDisk, "")
		r.Devices = []string{name}
		return r
	}
	source := Source{Resources: []spec.Resource{
		disk("disk#image", "/run/used.img"), disk("disk#group", "/dev/data"), disk("disk#volume", "/dev/data/files"),
		storage("fs#1", sdk.StageFS, "/run/files"),
	}}
	_, err := source.parts()
	require.NoError(t, err)

	stage.Sh(t, "DM_DISABLE_UDEV=1 lvcreate -Zn -L 8m -n raw data")
	source.Resources = append(source.Resources, disk("disk#raw", "/run/raw.img"))
	_, err = source.parts()
	require.ErrorContains(t, err, "all the data of disk#group, disk#raw,")
}

func TestDataOutsideTheServicesStorageFailsASnapshotUnlessItIsExcluded(t *testing.T) {
	saved, outside := t.TempDir(), t.TempDir()
	require.NoError(t, os.Symlink(outside, saved+"/link"))
	sync := spec.Resource{Resource: sdk.Resource{ID: "sync#1"}, Stage: sdk.StageJob, DataPaths: []string{saved + "/", "/dev/null"}}
	try := func(path string, exclude ...string) error {
		sync.DataPaths = append(sync.DataPaths[:2], path)
		_, err := Source{Resources: []spec.Resource{storage("fs#1", sdk.StageFS, saved), sync}, Exclude: exclude}.parts()
		return err
	}
	require.ErrorContains(t, try(outside), "would lack "+outside+", where sync#1 keeps data")
	require.ErrorContains(t, try(saved+"/link/"), "would lack")
	require.NoError(t, try(outside, "sync#1"))
	require.NoError(t, try(saved+"/link/", saved+"/link"))
}

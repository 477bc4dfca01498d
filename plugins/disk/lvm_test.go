package disk

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestValidationGivesClaimsAndRefusesFaults(t *testing.T) {
	validate := func(typeName string, keywords values, siblings ...subject) sdk.Validation {
		return driver{}.Validate(t.Context(), newSubject(t, typeName, keywords, siblings...).r, false)
	}
	assert.Equal(t, sdk.Validation{Claims: []sdk.Claim{"device:/dev/data", "device:/dev/sdb"}, Devices: []string{"/dev/data"}, OrderKey: "2"},
		validate(typeGroup, values{"vgname": "data", "pvs": "/dev//sdb", "options": "-s 16m"}))
	assert.Equal(t, sdk.Validation{Claims: []sdk.Claim{"device:/dev/data/home"}, Devices: []string{"/dev/data/home"}, OrderKey: "3"},
		validate(typeVolume, values{"vg": "data", "name": "home", "size": "100%free", "create_options": "--type raid1"}))

	mount := subject{r: sdk.Resource{ID: "fs#1", Keywords: values{"mnt": "/srv"}}}
	for want, v := range map[string]sdk.Validation{
		"is not a name in LVM":         validate(typeGroup, values{"name": "--all"}),
		`"a\"]" is not a name`:         validate(typeVolume, values{"name": "a", "vg": `a"]`}),
		"-ff could overwrite":          validate(typeGroup, values{"name": "a", "options": "-ff"}),
		"--yes could overwrite":        validate(typeVolume, values{"name": "a", "vg": "a", "create_options": "--yes"}),
		"belongs in pvs":               validate(typeGroup, values{"name": "a", "options": "/dev/sdb"}),
		"neither a size":               validate(typeVolume, values{"name": "a", "vg": "a", "size": "110%FREE"}),
		"not an absolute path":         validate(typeLoop, values{"file": "a.img"}),
		"a bare number is bytes":       validate(typeLoop, values{"file": "/a.img", "size": "100"}),
		"start before file systems: m": validate(typeLoop, values{"file": "/srv/a.img"}, mount),
	} {
		require.True(t, v.Failed(), want)
		assert.Contains(t, v.Problems[0].Message, want)
	}
}

func configureLVM(t *testing.T, systemID string) {
	config := `global { system_id_source = "lvmlocal" } local { system_id = "` + systemID + `" }
		activation { volume_list = [] } backup { backup = 0 archive = 0 }`
	require.NoError(t, os.WriteFile("/etc/lvm/lvm.conf", []byte(config+"\n"), 0o644))
	require.NoError(t, os.RemoveAll("/etc/lvm/lvmlocal.conf"))
}

// The steps follow each other, since every LVM command is slow in a guest.
func TestLVM(t *testing.T) {
	sandbox.NeedProgram(t, "vgchange")
	if !guest.Inside(t, guest.Config{Disks: []string{guest.NewDisk(t, 24)}}) {
		return
	}
	configureLVM(t, "n1")
	vg := newSubject(t, typeGroup, values{"name": "my-vg", "pvs": "/dev/vdb"})
	lv := newSubject(t, typeVolume, values{"vg": "my-vg", "name": "my-lv", "size": "4m"}, vg)
	vg.r.Siblings = []sdk.Resource{lv.r}
	const device = "/dev/my-vg/my-lv"
	step := func(name string, body func()) {
		t.Log(name)
		body()
	}

	step("a device that holds anything is left alone", func() {
		disk, err := os.OpenFile("/dev/vdb", os.O_RDWR|os.O_SYNC, 0)
		require.NoError(t, err)
		defer disk.Close()
		_, err = disk.WriteAt([]byte{1}, 20<<20)
		require.NoError(t, err)
		require.ErrorContains(t, group{vg.r, "my-vg"}.checkUnused(t.Context(), "/dev/vdb"), "holds data in the MiB at byte 20971520")
		_, err = newSubject(t, typeGroup, values{"name": "my-vg", "pvs": "/dev/vda"}).tryProvision()
		require.ErrorContains(t, err, "holds data (ext4)")
		_, err = disk.WriteAt([]byte{0}, 20<<20)
		require.NoError(t, err)
	})

	step("provisioning", func() {
		vg.provision(true)
		vg.start(sdk.Grant{})
		lv.provision(true)
		lv.start(sdk.Grant{})
		require.NoError(t, os.WriteFile(device, []byte("kept"), 0))
		lv.provision(false)
		require.ErrorContains(t, group{vg.r, "second"}.checkUnused(t.Context(), "/dev/vdb"), "belongs to the volume group my-vg")
		assert.Equal(t, sdk.Status{State: sdk.Down}, newSubject(t, typeGroup, values{"name": "my"}).status())
	})

	step("what is in use does not stop, and what is another's is not stopped", func() {
		user, err := os.OpenFile(device, os.O_RDONLY|unix.O_EXCL, 0)
		require.NoError(t, err)
		require.ErrorContains(t, group{vg.r, "my-vg"}.removeMappings(t.Context(), func(mapping) bool { return true }), "is still in use")
		require.NoError(t, user.Close())
		stranger := vg.on("n1")
		assert.True(t, stranger.status().Foreign)
		require.ErrorContains(t, stranger.tryStart(sdk.Grant{Handover: true}), "already active")
		require.NoError(t, stranger.tryStop())
		assert.Equal(t, sdk.Up, lv.status().State)
	})

	step("another node takes the group only on the cluster's word", func() {
		must(t, "dmsetup", "remove", "my--vg-my--lv") // n1 loses power
		assert.Equal(t, sdk.Down, lv.status().State)
		configureLVM(t, "n2")
		vg, lv = vg.on("n2"), lv.on("n2")
		require.ErrorContains(t, vg.tryStart(sdk.Grant{}), "marked as active on n1 for the service files")
		thief := newSubject(t, typeVolume, values{"vg": "my-vg", "name": "my-lv"})
		thief.r.Service = "thief"
		require.ErrorContains(t, thief.tryStart(sdk.Grant{Handover: true}), "marked as active on n1")
		vg.start(sdk.Grant{Handover: true})
		lv.start(sdk.Grant{Handover: true})
		assert.Equal(t, "kept", must(t, "head", "-c4", device))
		described, err := group{vg.r, "my-vg"}.describe(t.Context())
		require.NoError(t, err)
		assert.Equal(t, row{Group: "my-vg", GroupTags: "holdfast.made=files,holdfast.owner=n2:files", SystemID: "n2"}, described)
	})

	step("only the service that made something destroys it", func() {
		// They stop even if their markers have been lost.
		for _, s := range []subject{lv, vg} {
			assert.Equal(t, sdk.Status{State: sdk.Up}, s.status())
			if s.r.Started = true; s.r.Type == typeGroup {
				must(t, "lvchange", "--activate", "ey", "--config", "activation/volume_list=[\"my-vg\"]", "my-vg/my-lv")
			}
			require.NoError(t, os.RemoveAll(s.r.Places.RunDir))
			assert.Equal(t, sdk.Status{State: sdk.Up}, s.status())
			s.stop()
			assert.Empty(t, group{vg.r, "my-vg"}.mappings())
		}
		thief := lv
		thief.r.Service = "thief"
		require.NoError(t, thief.tryUnprovision())
		require.NoError(t, vg.tryUnprovision())
		assert.Contains(t, must(t, "lvs"), "my-lv")
		require.NoError(t, lv.tryUnprovision())
		require.NoError(t, vg.tryUnprovision())
		assert.Empty(t, must(t, "vgs", "--foreign"))
		assert.Equal(t, "\x00\x00\x00\x00", must(t, "dd", "if=/dev/vdb", "bs=4", "count=1", "skip=262144"))
	})
}

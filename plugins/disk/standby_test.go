package disk

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const devicesFile = "/etc/lvm/devices/system.devices"

// becomeNode gives the guest the system id of a node whose devices file lists only these disks.
func becomeNode(t *testing.T, name string, disks ...string) {
	config := `global { system_id_source = "lvmlocal" } local { system_id = "` + name + `" }
		devices { use_devicesfile = 1 } activation { monitoring = 0 } backup { backup = 0 archive = 0 }`
	require.NoError(t, os.WriteFile("/etc/lvm/lvm.conf", []byte(config+"\n"), 0o644))
	require.NoError(t, os.RemoveAll("/etc/lvm/lvmlocal.conf"))
	require.NoError(t, os.MkdirAll("/etc/lvm/devices", 0o755))
	require.NoError(t, os.WriteFile(devicesFile, []byte("VERSION=1.1.1\n"), 0o644))
	for _, disk := range disks {
		must(t, "lvm", "lvmdevices", "--adddev", disk)
	}
}

func TestStandbyTakesAGroupThatIsHiddenOrDegraded(t *testing.T) {
	sandbox.NeedProgram(t, "vgchange")
	if !guest.Inside(t, guest.Config{Disks: []string{guest.NewDisk(t, 24), guest.NewDisk(t, 24), guest.NewDisk(t, 24)}}) {
		return
	}
	const device = "/dev/mirror/data"
	must(t, "modprobe", "--all", "dm-raid", "raid1")
	becomeNode(t, "n1")
	vg := newSubject(t, typeGroup, values{"name": "mirror", "pvs": "/dev/vdb /dev/vdc"})
	lv := newSubject(t, typeVolume, values{"vg": "mirror", "name": "data"}, vg)
	vg.r.Siblings = []sdk.Resource{lv.r}
	vg.provision(true)
	must(t, "lvcreate", "--config", "activation/verify_udev_operations=1",
		"--type", "raid1", "--nosync", "--size", "4m", "--name", "data", "mirror")
	must(t, "sh", "-c", "printf kept | dd conv=fsync of="+device)
	must(t, "vgchange", "--activate", "n", "mirror")
	var note string
	takeOver := func(node string, acceptDataLoss bool) {
		vg, lv = vg.on(node), lv.on(node)
		vg.start(sdk.Grant{Handover: true, Note: note, AcceptDataLoss: acceptDataLoss})
		note = vg.status().Note
		lv.start(sdk.Grant{Handover: true})
		assert.Equal(t, "kept", must(t, "head", "-c4", device))
	}
	describe := func() row {
		described, err := group{vg.r, "mirror"}.describe(t.Context())
		require.NoError(t, err)
		return described
	}

	t.Log("a hidden copy of a disk is not taken for the disk")
	must(t, "dd", "if=/dev/vdb", "of=/dev/vdd", "bs=1M", "count=1", "conv=fsync")
	becomeNode(t, "n2")
	require.ErrorContains(t, vg.on("n2").tryStart(sdk.Grant{Handover: true}), "lvmdevices --adddev")
	must(t, "dd", "if=/dev/zero", "of=/dev/vdd", "bs=1M", "count=1", "conv=fsync")

	t.Log("the devices file lacks the group")
	takeOver("n2", false)
	second := groupOf(vg.r).legs()["mirror-data_rimage_1"]
	assert.Equal(t, notePrefix, note)
	assert.Equal(t, row{Group: "mirror", GroupTags: "holdfast.made=files,holdfast.owner=n2:files", SystemID: "n2"}, describe())
	must(t, "vgchange", "--activate", "n", "mirror") // n2 loses power

	t.Log("the devices file lacks a disk that was added on another node")
	becomeNode(t, "n3", "/dev/vdb")
	found, err := group{vg.r, "mirror"}.find(t.Context())
	require.NoError(t, err)
	assert.Empty(t, found.Partial)

	t.Log("one half of the mirror is missing, and only an operator can say that the other will do")
	lose := func(disk string) (bringBack func()) {
		label := t.TempDir() + "/label"
		must(t, "dd", "if="+disk, "of="+label, "bs=1M", "count=2")
		must(t, "dd", "if=/dev/zero", "of="+disk, "bs=1M", "count=1", "conv=fsync")
		return func() { must(t, "dd", "if="+label, "of="+disk, "conv=fsync", "bs=1M") }
	}
	bringBack := lose("/dev/vdc")
	becomeNode(t, "n1")
	const unknown = "may be the only one with the latest data"
	refusal := vg.on("n1").tryStart(sdk.Grant{Handover: true, Note: note})
	require.ErrorContains(t, refusal, unknown+"; bring it back, or run `holdfast start files --to n1 --accept-data-loss`")
	assert.True(t, sdk.IsCondition(refusal))
	check := func(note string) error {
		return groupOf(vg.r).checkCurrent(t.Context(), row{Partial: "partial"}, "data", sdk.Grant{Note: note})
	}
	require.ErrorContains(t, check(notePrefix+second), unknown, "it may have been rebuilt since the note")
	takeOver("n1", true)
	assert.Equal(t, notePrefix+second, note)
	must(t, "sh", "-c", "printf later | dd conv=fsync of="+device)
	changes := make(chan struct{}, 100)
	go driver{}.Watch(t.Context(), vg.r, func() { changes <- struct{}{} }) //nolint:errcheck // it ends with the test
	<-changes
	lv.stop()
	lv.start(sdk.Grant{Note: note})
	<-changes
	assert.Equal(t, "holdfast.made=files,holdfast.owner=n1:files", describe().GroupTags)
	lv.stop()
	vg.stop()
	assert.Equal(t, "holdfast.made=files", describe().GroupTags)

	t.Log("the half that is left has outlived the other, so it needs no note")
	require.NoError(t, check(notePrefix))
	require.NoError(t, check(note))

	t.Log("the failed half returns, and the good one goes")
	bringBack()
	lose("/dev/vdb")
	becomeNode(t, "n2")
	require.ErrorContains(t, vg.on("n2").tryStart(sdk.Grant{Handover: true, Note: note}), "hold old data")
	require.ErrorContains(t, check(notePrefix), unknown, "the owner was lost before it had told of the failure")
	assert.Empty(t, groupOf(vg.r).mappings())
}

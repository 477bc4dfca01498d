package drivers

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/tether"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// mountDisk mounts a new disk at a name in the rig's directory, as a daemon would.
func (r *rig) mountDisk(name string) (device string) {
	sandbox.NeedRoot(r.t, "a loop device")
	point := filepath.Join(r.dir, name)
	require.NoError(r.t, os.Mkdir(point, 0o700))
	require.NoError(r.t, exec.CommandContext(r.t.Context(), sandbox.NeedProgram(r.t, "mkfs.ext4"), "-q", point+".img", "1m").Run())
	loop, err := sandbox.AttachLoop(point + ".img")
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _, _ = unix.Unmount(point, unix.MNT_DETACH), loop.Close() })
	require.NoError(r.t, unix.Mount(loop.Path(), point, "ext4", 0, ""))
	return loop.Path()
}

// serviceNaming has an app that names paths in the rig's directory.
func (r *rig) serviceNaming(service string, names ...string) *spec.Instance {
	app := spec.Resource{Stage: sdk.StageApp, Resource: sdk.Resource{Service: service, ID: "app#1", Keywords: values{}}}
	for _, name := range names {
		app.Keywords[name] = filepath.Join(r.dir, name)
	}
	return &spec.Instance{Resources: []spec.Resource{app}}
}

func TestOnlyADiskThatIsNewAndNotTheNodesCountsForAService(t *testing.T) {
	r := newRig(t)
	r.fstab = r.dir + "/fstab"
	r.write("fstab", "LABEL=a "+r.dir+"/link ext4 defaults 0 2\nLABEL=b "+r.dir+`/on\040demand ext4 noauto,x-systemd.automount`+
		"\nLABEL=c "+r.dir+"/manual ext4 noauto\n# "+r.dir+"/new\n")
	require.NoError(t, os.Symlink("boot", r.dir+"/link"))
	r.saveDisks(map[string]disk{}) // as an earlier agent has
	began := boottime.Now()
	r.mountDisk("earlier")
	var disks map[string]disk
	counted := func() []string {
		var err error
		disks, err = r.readDisks(disks)
		require.NoError(t, err)
		service := r.serviceNaming("web", "earlier", "boot", "on demand", "manual", "new")
		return r.mountedFor(service, &mountState{answered: true, disks: disks}, began)
	}
	for _, flags := range []uintptr{0, unix.MS_RDONLY, 0} {
		require.NoError(t, unix.Mount("", r.dir+"/earlier", "", unix.MS_REMOUNT|flags, ""))
		assert.Empty(t, counted())
	}
	r.mountDisk("boot")
	r.mountDisk("on demand")
	own := []string{r.mountDisk("manual"), r.mountDisk("new")}
	assert.ElementsMatch(t, own, counted())
	for _, d := range disks {
		d.users.close()
	}
}

func TestAnInferredDiskIsNotTakenFromItsOtherUsers(t *testing.T) {
	r := newRig(t)
	r.followMounts()
	began := boottime.Now()
	devices, point := []string{r.mountDisk("data")}, r.dir+"/data"
	backup, db := r.serviceNaming("backup", "data"), r.serviceNaming("db", "data")
	found := r.Do(t.Context(), db, port.Call{Kind: port.CallAwaitMounts, Began: began}, nil)
	require.Equal(t, devices, found.Mounts, "it was mounted before the watch, but after the start")
	stop := func() port.Result {
		return r.Do(t.Context(), backup, port.Call{Kind: port.CallUnmount, Mounts: devices}, nil)
	}
	stays := func(user string) port.Result {
		return port.Result{Mounts: devices, Warnings: []string{devices[0] + " is still mounted at " + point + " and " + user}}
	}

	r.watchers.entries.Store(spec.Path("db"), watcher{db, func() error { return nil }})
	assert.Equal(t, stays("the service db uses it: run `holdfast stop db`, or move that too"), stop())
	r.watchers.entries.Store(spec.Path("db"), watcher{db, func() error { return errClosed }})

	found = r.Do(t.Context(), db, port.Call{Kind: port.CallAwaitMounts, Began: boottime.Now()}, nil)
	require.Equal(t, devices, found.Mounts, "it counts for a service that starts later too")
	r.watchers.entries.Store(spec.Path("db"), watcher{db, func() error { return errClosed }})

	t.Log("a mount beneath it is no user, and fails the stop")
	require.NoError(t, unix.Mount("pin", point+"/lost+found", "tmpfs", 0, ""))
	assert.ErrorContains(t, stop().Err, "left "+devices[0]+" mounted")
	require.NoError(t, unix.Unmount(point+"/lost+found", unix.MNT_DETACH))

	busy, err := os.Open(point)
	require.NoError(t, err)
	defer busy.Close()
	assert.Equal(t, stays(outsider(point)), stop())

	t.Log("a command's own mount fails the stop")
	r.updating.Lock()
	state := *r.mounts.Load()
	state.disks = withCommanded(state.disks, []tether.Mount{{Disk: devices[0]}})
	r.mounts.Store(&state)
	r.updating.Unlock()
	require.ErrorContains(t, stop().Err, "its commands have left "+devices[0]+" mounted")

	require.NoError(t, busy.Close())
	require.Eventually(t, func() bool { return stop().Err == nil }, timeout, tick)
	mounted, err := mountinfo.Mounted(point)
	require.NoError(t, err)
	assert.False(t, mounted)
}

func TestADriverLearnsWhichSiblingsAreKept(t *testing.T) {
	instance := &spec.Instance{Resources: []spec.Resource{
		{Resource: sdk.Resource{ID: "fs#1", Keywords: values{"path": "/a"}}},
		{Resource: sdk.Resource{ID: "fs#2", Keywords: values{"path": "/b"}}, Unprovision: true},
	}}
	siblings := []sdk.Resource{instance.Resources[0].Resource, instance.Resources[1].Resource}
	markKept(siblings, instance)
	assert.Equal(t, []values{{"path": "/a", "unprovision": "false"}, {"path": "/b"}}, []values{siblings[0].Keywords, siblings[1].Keywords})
	assert.Len(t, instance.Resources[0].Keywords, 1)
}

package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

// The lab's observer fails the test if two nodes ever have a disk mounted.
func TestWhatCommandsMountIsNeverMountedTwice(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{})
	heir := follower(l)
	owner := l.Except(heir)[0]
	own, triggered := l.AddDisk("own"), l.AddDisk("triggered")
	backup := l.AddDisk("backup")
	l.Observe(lab.Mounted(own), lab.Mounted(triggered), lab.Mounted(backup))
	general := "[DEFAULT]\nnodes = %s %s\norchestrate = ha\n[app#1]\ntype = simple\n"
	l.Apply("own", fmt.Sprintf(general+`start = mkdir -p /run/own && mount %s /run/own && exec sleep 7110
[task#1]
command = mkdir -p /run/backup && mount %s /run/backup
`, heir.Name, owner.Name, own.Path, backup.Path))
	l.Apply("triggered", fmt.Sprintf(general+`start = /bin/sleep 7111
blocking_pre_start = mkdir -p /run/triggered && mount %s /run/triggered
post_stop = umount /run/triggered; exit 3
`, owner.Name, heir.Name, triggered.Path))
	l.WaitUp("own", heir)
	earlier, named, opened, unused := l.AddDisk("earlier"), l.AddDisk("named"), l.AddDisk("opened"), l.AddDisk("unused")
	mount := func(n *lab.Node, disk *lab.Disk, point string) {
		n.Sh(fmt.Sprintf("mkdir -p %s && mount %s %[1]s", point, disk.Path))
	}
	mount(heir, earlier, "/run/earlier")
	heir.Holdfast("run", "own")
	waitHeld(l, heir, lab.Mounted(own), lab.Mounted(backup))

	t.Log("a stop unmounts what the app and the task have mounted")
	l.WaitOK("the switch", func() error { return owner.CLI("switch", "own", "--to", owner.Name).Err() })
	waitHeld(l, owner, lab.Mounted(own), lab.Mounted(triggered))
	require.Empty(t, l.Holders(lab.Mounted(backup)))
	l.WaitUp("triggered", owner)
	waitSays(l, heir, "a takeover needs a watchdog", "events")

	t.Log("so it is with what a daemon mounts for an app, but not with the node's other disks")
	waitCounted := func(n *lab.Node, disk *lab.Disk) {
		waitSays(l, n, disk.Device(n)+", or had a daemon do so", "events", "--service", "served")
	}
	script := l.WriteFile("served", "#!/bin/sh\nwhile :; do true >>/run/earlier/log; true >>/run/opened/log; sleep 0.2; done 2>/dev/null\n")
	l.Apply("served", fmt.Sprintf(general+"start = %s /run/named/data /run/earlier/data\n", heir.Name, owner.Name, script))
	l.WaitUp("served", heir)
	mount(heir, unused, "/run/unused")
	mount(heir, named, "/run/named")
	waitCounted(heir, named)

	t.Log("the move waits for as long as something else uses such a disk")
	heir.Start("sh", "-c", "cd /run/named && exec sleep 7112")
	user := heir.Process("sleep", "7112")
	l.WaitOK("the switch", func() error { return owner.CLI("switch", "served", "--to", owner.Name, "--no-wait").Err() })
	const inUse = "is still mounted at /run/named and something outside the service uses it"
	waitSays(l, owner, inUse, "events", "--service", "served")
	waitSays(l, owner, inUse, "explain", "served")
	require.Empty(t, owner.Processes("sh", script))
	user.Kill()
	l.WaitUp("served", owner)
	require.Equal(t, []bool{false, true, true}, []bool{named.MountedOn(heir), earlier.MountedOn(heir), unused.MountedOn(heir)})
	mount(owner, opened, "/run/opened")
	waitCounted(owner, opened)

	t.Log("the lease is no proof meanwhile")
	killAll(holdfastProcesses(owner))
	waitSays(l, heir, "nothing can prove that it is off", "explain", "own")
	waitSays(l, heir, "nothing can prove that it is off", "explain", "served")
	require.True(t, lab.Mounted(own).HeldBy(owner))

	t.Log("an agent that has lost its records undoes the mounts")
	removeRunDir(owner)
	owner.Sh("find " + owner.StateDir + " -mindepth 1 -maxdepth 1 ! -name node.key -exec rm -rf {} +")
	owner.StartAgent()
	waitSays(l, heir, "post_stop failed: /bin/sh exited with status 3", "events")
	l.WaitUp("triggered", owner, heir)
	l.Wait("the daemon's mount to be undone", func() bool { return !opened.MountedOn(owner) })
	l.Wait("the app to have mounted its disk anew", func() bool { return len(l.Holders(lab.Running("sleep", "7110"))) == 1 })
}

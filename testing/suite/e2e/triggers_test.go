package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

// The lab's observer fails the test if two nodes ever have the disk mounted.
func TestWhatTriggersMountedIsUnmountedBeforeTheServiceMoves(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	owner := follower(l)
	heir := l.Except(owner)[0]
	disk := l.AddDisk("backup")
	mounted := lab.Mounted(disk)
	l.Observe(mounted)
	// A stop may cut a scheduled run short before it has mounted anything.
	mount := fmt.Sprintf("mkdir -p /run/backup && mount %s /run/backup", disk.Path)
	unmount := "umount /run/backup || ! mountpoint -q /run/backup"
	general := fmt.Sprintf("[DEFAULT]\nnodes = %s %s\norchestrate = ha\n", owner.Name, heir.Name)
	l.Apply("jobs", general+fmt.Sprintf(`[app#1]
type = simple
start = /bin/sleep 7100
[task#long]
command = /bin/sleep 7101
schedule = @2s
blocking_pre_run = rm /run/due && %[1]s
blocking_post_run = %[2]s
[task#failing]
command = /bin/false
pre_run = %[1]s
post_run = %[2]s
[task#refused]
command = /bin/true
blocking_pre_run = /bin/false
blocking_post_run = /bin/false
`, mount, unmount))
	l.WaitUp("jobs", owner)
	runLong := func() {
		owner.Sh("touch /run/due")
		waitHeld(l, owner, mounted, lab.Running("sleep", "7101"))
	}
	move := func() {
		t.Helper()
		l.WaitOK("the switch", func() error { return heir.CLI("switch", "jobs", "--to", heir.Name).Err() })
		require.Empty(t, l.Holders(mounted))
		owner, heir = heir, owner
	}

	t.Log("a run is cut short")
	runLong()
	move()

	t.Log("a run has failed, and another was refused")
	require.Error(t, owner.CLI("run", "jobs", "--rid", "task#failing").Err())
	require.Error(t, owner.CLI("run", "jobs", "--rid", "task#refused").Err())
	require.True(t, mounted.HeldBy(owner))
	move()

	t.Log("the agent that began the run has crashed, and the run directory is gone")
	runLong()
	agent := owner.Agent()
	agent.Freeze()
	removeRunDir(owner)
	agent.Kill()
	move()

	t.Log("a start is cut short between its triggers")
	owner.Holdfast("stop", "jobs")
	slow := general + fmt.Sprintf("[app#1]\ntype = simple\nstart = /bin/sleep 7102\nblocking_pre_start = %s\nblocking_post_stop = %s\n",
		mount, unmount)
	l.Apply("slow", slow+"pre_start = /bin/sleep 7103\n")
	l.Wait("the second trigger", func() bool { return len(l.Holders(lab.Running("sleep", "7103"))) > 0 })
	owner.Holdfast("stop", "slow")
	require.Empty(t, l.Holders(mounted))

	t.Log("a start fails on each node in turn")
	l.Apply("failing", slow+"blocking_post_start = touch /run/tried && false\n")
	for _, n := range []*lab.Node{owner, heir} {
		l.WaitOK("the start", func() error { return n.Run("test", "-e", "/run/tried").Err() })
	}
	l.Wait("the rollback", func() bool { return len(l.Holders(mounted)) == 0 })
}

func TestAnEditOfTriggersLeavesNothingMounted(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	owner := follower(l)
	disk := l.AddDisk("data")
	mounted := lab.Mounted(disk)
	plain := fmt.Sprintf("[DEFAULT]\nnodes = %s\norchestrate = ha\n[app#1]\ntype = simple\nstart = /bin/sleep 7104\n", owner.Name)
	mountAt := func(dir string) string {
		return plain + fmt.Sprintf("blocking_pre_start = mkdir -p %[2]s && mount %[1]s %[2]s\npost_stop = umount %[2]s\n", disk.Path, dir)
	}
	waitMountedAt := func(dir string) {
		t.Helper()
		l.Wait(fmt.Sprintf("the disk to be mounted at %q alone", dir), func() bool {
			return strings.TrimSpace(owner.Sh("grep -o '/run/data[12]' /proc/mounts || true")) == dir
		})
	}
	l.Apply("db", mountAt("/run/data1"))
	l.WaitUp("db", owner)
	waitMountedAt("/run/data1")
	l.Apply("db", mountAt("/run/data2"))
	waitMountedAt("/run/data2")
	l.Apply("db", plain)
	waitMountedAt("")

	plain += "[task#1]\ncommand = /bin/false\n"
	l.Apply("db", plain+fmt.Sprintf("pre_run = mount %s /run/data1\npost_run = umount /run/data1\n", disk.Path))
	l.Wait("a run that fails", func() bool { return owner.CLI("run", "db").Err() != nil && mounted.HeldBy(owner) })
	l.Apply("db", plain)
	waitMountedAt("")
}

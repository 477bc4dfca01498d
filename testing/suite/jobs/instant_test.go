package jobs

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// renamer keeps moving one file between two directories, and counts its rounds in two resources, the first first.
const renamer = `#!/bin/sh
cd "$1" && mkdir -p a z && rm -f ?/token.* && echo precious > a/token.0
n=0
while :; do
	mv a/token.$n z/token.$n && n=$((n+1)) && mv z/token.* a/token.$n
	echo >> rounds; echo >> "$2/rounds"; echo >> /run/pulse
	sleep 0.01
done`

// counter keeps two files within a byte of each other.
const counter = `#!/bin/sh
mkdir -p "$1" && cd "$1"
while :; do printf x >> a; printf x >> z; sleep 0.01; done`

// pulse is a check that fails while the renamer is frozen.
const pulse = `#!/bin/sh
before=$(wc -c < /run/pulse)
for i in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20; do sleep 0.1; [ "$(wc -c < /run/pulse)" = "$before" ] || exit 0; done
exit 1`

func TestASnapshotIsWholeAndOfOneInstant(t *testing.T) {
	t.Parallel()
	sandbox.NeedRoot(t, "disks and cgroups")
	restic := sandbox.NeedProgram(t, "restic")
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	n1, n2 := l.Except(l.ConsulLeader())[0], l.ConsulLeader()
	disk, spare := l.AddDisk("data"), l.AddDisk("spare")
	l.Apply("cluster", fmt.Sprintf("[store#vault]\nrepository = %s/vault\npassword_file = %s", l.Dir, l.WriteFile("password", password)))
	n1.Holdfast("snapshot", "init")
	file := func(disk *lab.Disk, more string) string {
		return fmt.Sprintf("[DEFAULT]\nnodes = %s\norchestrate = ha\n%s\n"+
			"[fs#1]\ntype = ocf\nagent = Filesystem\nparams = device=%s directory=%s/{name} fstype=ext4\n"+
			"[fs#2]\ntype = directory\npath = %[4]s/{name}-log\n", n1, more, disk.Path, lab.Local)
	}
	l.Apply("shop", file(disk, "recovery = relocate\nmonitor_schedule = @1s")+
		fmt.Sprintf("[app#1]\ntype = simple\nstart = %s %s/shop %[2]s/shop-log\ncheck = %s\npre_start = touch /run/pulse",
			l.WriteFile("renamer", renamer), lab.Local, l.WriteFile("pulse", pulse)))
	l.WaitUp("shop", n1)
	program := n1.Process("sh", l.Dir+"/renamer")
	moves := func() {
		t.Helper()
		l.WaitOK("the program to run on", func() error { return n1.Run(l.Dir + "/pulse").Err() })
	}
	n1.Sh("cd " + lab.Local + "/shop; mkdir more; truncate -s 8m ../image; mkfs.ext4 -q ../image\n" +
		"mount -o loop ../image more; echo too > more/file")

	var id string
	for range 2 {
		var made report.Results
		require.NoError(t, json.Unmarshal([]byte(n2.Holdfast("snapshot", "create", "shop", "-o", "json")), &made))
		id = made.Results[0].Snapshot
		moves()
	}
	n1.Sh("umount " + lab.Local + "/shop/more")
	l.Apply("copy", file(spare, "disable = true\nrestore_from = vault shop "+id))
	n1.Holdfast("stop", "copy")
	n1.Holdfast("config", "unset", "copy", "disable")
	n1.Holdfast("provision", "copy")
	require.Equal(t, "precious\ntoo", n1.Sh("cd "+lab.Local+"/copy; cat ?/token.* more/file"))
	require.Contains(t, []string{"0", "1"}, n1.Sh("cd "+lab.Local+"; echo $(($(wc -c < copy/rounds) - $(wc -c < copy-log/rounds)))"))

	t.Log("a sync of files that never rest pauses the programs too")
	l.Apply("busy", fmt.Sprintf("[DEFAULT]\nnodes = %s %s\norchestrate = ha\n[app#1]\ntype = simple\nstart = %s %s/busy\n%s",
		n1, n2, l.WriteFile("counter", counter), lab.Local, mirror("busy")))
	l.WaitUp("busy", n1)
	l.Wait("the first round", func() bool { return read(n1, "busy/z") != "" })
	l.WaitOK("a sync", func() error { return n1.CLI("sync", "busy").Err() })
	n1.Holdfast("config", "set", "busy", "snapshot_pause=0")
	l.Wait("a sync to fail without the pause", func() bool {
		failed := n1.CLI("sync", "busy")
		return strings.Contains(failed.Stdout+failed.Stderr, "the files keep changing")
	})
	require.Contains(t, []string{"0", "1"}, n2.Sh("cd "+lab.Local+"/busy; echo $(($(wc -c < a) - $(wc -c < z)))"))
	n1.Holdfast("stop", "busy")

	// This restic stalls while something is frozen.
	stall := l.WriteFile("stall", "#!/bin/sh\n[ -e /run/holdfast/*/frozen ] && [ -e "+l.Dir+"/stall ] && exec sleep 555\nexec "+restic+` "$@"`)
	n1.Must("sh", "-ec", `mount -t tmpfs bin /usr/local/sbin; cp "$0" /usr/local/sbin/restic`, stall)
	freeze := func() {
		t.Helper()
		n2.Holdfast("snapshot", "create", "shop", "--no-wait")
		n1.Process("sleep", "555")
		require.Error(t, n1.Run(l.Dir+"/pulse").Err())
	}

	n1.Holdfast("config", "set", "shop", "snapshot_pause=4s")
	requireFails(t, n2, "longer than snapshot_pause, 4s", "snapshot", "create", "shop")
	moves()
	n1.Holdfast("config", "set", "shop", "snapshot_pause=10m")
	freeze()
	n2.Holdfast("abort", "shop")
	moves()

	freeze()
	require.NoError(t, os.Rename(stall, stall+".off"))
	n1.Agent().Kill()
	moves()
	l.Wait("the next agent to make the snapshot", func() bool { return strings.Count(n2.Holdfast("snapshot", "list"), " shop ") == 3 })
	require.True(t, program.Alive())
	require.NotContains(t, n1.Log(), "giving up")

	require.NoError(t, os.Rename(stall+".off", stall))
	freeze()
	n1.Agent().Freeze()
	l.Wait("the frozen program to be cut", func() bool { return !program.Alive() })
}

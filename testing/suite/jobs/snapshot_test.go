package jobs

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const password = "open sesame"

// describeTree lists all that a restore has to bring back.
func describeTree(n *lab.Node, dir string) string {
	return n.Sh("cd " + dir +
		`; find . -name lost+found -prune -o -printf '%p %y %m %U:%G %l\n' | sort; find . -type f | sort | xargs -r cksum`)
}

func TestSnapshotsSaveAndRestoreAServicesData(t *testing.T) {
	t.Parallel()
	sandbox.NeedRoot(t, "disks")
	restic := sandbox.NeedProgram(t, "restic")
	l := lab.New(t, lab.Config{})
	n1, n2 := l.Except(l.ConsulLeader())[0], l.ConsulLeader()
	first, second := l.AddBlankDisk("first"), l.AddBlankDisk("second")
	secret := l.WriteFile("password", "\ufeff"+password+"\r\n")
	l.Apply("cluster", fmt.Sprintf("[store#vault]\nrepository = %s/vault\npassword_file = %s", l.Dir, secret))
	shop := fmt.Sprintf(`# The shop.
		[DEFAULT]
		nodes = %s %s
		orchestrate = ha
		fencing = lease
		[fs#1]
		type = ext4
		dev = %s
		mnt = %[4]s/{name}
		shared = true
		[fs#2]
		type = directory
		path = %[4]s/{name}-etc
		[fs#3]
		type = tmpfs
		mnt = %[4]s/{name}/tmp[1]
		mnt_opt = uid=12,gid=34
		[app#1]
		type = simple
		start = ls %[4]s/{name}/orders >> %[5]s/{name}.seen; sleep 600`, n1, n2, first.Path, lab.Local, l.Dir)
	shop = strings.ReplaceAll(shop, "\t", "")
	l.Apply("shop", shop)
	n1.Holdfast("provision", "shop", "--to", n1.Name)
	n1.Sh(`cd ` + lab.Local + `/shop; mkdir orders; echo one > orders/1; head -c 3000000 /dev/urandom > .big; ln -s orders link
		chown -R 12:34 . ; chmod 2750 .; echo setting > ../shop-etc/conf`)
	data, settings := describeTree(n1, lab.Local+"/shop"), describeTree(n1, lab.Local+"/shop-etc")
	n1.Sh("touch '" + lab.Local + "/shop/tmp[1]/scratch'")

	requireFails(t, n2, "holdfast snapshot init --store vault", "snapshot", "create", "shop")
	requireFails(t, n2, "only vault", "snapshot", "create", "shop", "--store", "attic")
	n2.Holdfast("snapshot", "init")
	var made report.Results
	require.NoError(t, json.Unmarshal([]byte(n2.Holdfast("snapshot", "create", "shop", "-o", "json")), &made))
	id := made.Results[0].Snapshot
	require.Regexp(t, id+` +shop .* `+n1.Name+` +fs#1 fs#2$`, n2.Holdfast("snapshot", "list", "shop"))
	saved := n2.Holdfast("snapshot", "config", id)
	require.Contains(t, saved, "# The shop.")
	require.Contains(t, saved, "restore_from = vault shop "+id)

	// This restic stalls when it has restored, and leaves a file cut short.
	stall := l.WriteFile("stall", "#!/bin/sh\n"+restic+` "$@" || exit
		[ "$1" != backup ] || `+whileHeld+`
		[ "$1" = restore ] || exit 0
		: > "${4#--target=}/.big"
		exec sleep 555`)
	n1.Must("sh", "-ec", `mount -t tmpfs bin /usr/local/sbin; cp "$0" /usr/local/sbin/restic`, stall)

	t.Run("a snapshot that finds another under way is one of its own", func(t *testing.T) {
		said := overtake(t, l, n1, "echo news > "+lab.Local+"/shop/late", "snapshot", "create", "shop")
		ids := regexp.MustCompile(`(?m)^[0-9a-f-]{36}`).FindAllString(n2.Holdfast("snapshot", "list", "shop"), -1)
		require.Len(t, ids, 3)
		assert.Contains(t, said, ids[2])
		find := []string{"--repo", l.Dir + "/vault", "--no-cache", "find", "--tag", "id=" + ids[2], "late"}
		assert.Contains(t, n1.Must("env", append([]string{"RESTIC_PASSWORD=" + password, restic}, find...)...), "/late")
	})

	t.Run("a restore that is cut short is finished by the next owner", func(t *testing.T) {
		l.Apply("copy", strings.Replace(saved, first.Path, second.Path, 1)+"\n[DEFAULT]\ndisable = true")
		n1.Sh("mkdir " + lab.Local + "/copy-etc; echo mine > " + lab.Local + "/copy-etc/conf")
		n1.Holdfast("stop", "copy")
		n1.Holdfast("config", "unset", "copy", "disable")
		n1.Holdfast("provision", "copy", "--no-wait")
		n1.Process("sleep", "555")
		n1.Holdfast("stop", "shop")
		n1.Holdfast("stop", "copy")
		require.Empty(t, n1.Processes("sleep", "555"))
		require.Equal(t, "mine", read(n1, "copy-etc/conf"))

		n1.Holdfast("config", "unset", "copy", "restore_from")
		requireFails(t, n2, "a restore was left unfinished", "start", "copy", "--to", n2.Name)
		n1.Holdfast("stop", "copy")
		require.NoFileExists(t, l.Dir+"/copy.seen")

		n1.Holdfast("config", "set", "copy", "restore_from=vault shop "+id)
		n1.Holdfast("clear", "copy")
		n1.Holdfast("start", "copy", "--to", n2.Name)
		assert.Equal(t, data, describeTree(n2, lab.Local+"/copy"))
		assert.Equal(t, settings, describeTree(n2, lab.Local+"/copy-etc"))
		l.Wait("the app to find its data", func() bool { seen, _ := os.ReadFile(l.Dir + "/copy.seen"); return string(seen) == "1\n" })
	})

	t.Run("what is provisioned already is left alone, even if it is empty", func(t *testing.T) {
		n2.Sh("echo two > " + lab.Local + "/copy/orders/1; rm " + lab.Local + "/copy-etc/conf")
		n1.Holdfast("provision", "copy")
		n1.Holdfast("restart", "copy")
		assert.Equal(t, "two", read(n2, "copy/orders/1"))
		assert.Empty(t, n2.Must("ls", "-A", lab.Local+"/copy-etc"))
	})

	t.Run("a disk whose maker was lost before the restore is not taken for provisioned", func(t *testing.T) {
		third := l.AddBlankDisk("third")
		text := strings.Replace(saved, first.Path, third.Path+"\nblocking_post_provision@"+n1.Name+" = sleep 666", 1)
		l.Apply("late", strings.Replace(text, "directory\npath", "directory\ndisable = true\npath", 1)+"\n[DEFAULT]\ndisable = true")
		n1.Holdfast("stop", "late")
		n1.Holdfast("config", "unset", "late", "disable")
		n1.Holdfast("provision", "late", "--no-wait")
		n1.Process("sleep", "666")
		n1.PowerOff()
		l.WaitUp("late", n2)
		assert.Equal(t, data, describeTree(n2, lab.Local+"/late"))
	})

	for _, n := range l.Nodes() {
		assert.NotContains(t, n.Log(), password)
	}
}

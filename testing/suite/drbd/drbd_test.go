package drbd

import (
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNoAcknowledgedWriteIsLost(t *testing.T) {
	s := newPair(t)
	l, one, two := s.lab, s.one, s.two

	t.Log("provisioning makes a volume on each node, and mirrors them")
	for _, m := range []machine{one, two} {
		m.Sh("vgcreate local /dev/vdb")
	}
	l.Apply("db", service+`
		[ip#1]
		name = 10.77.0.100
		[disk#1]
		type = drbd
		res = r0
		[disk#2]
		type = lv
		vg = local
		name = db
		size = 24m
		standby = true
		[fs#1]
		type = ext4
		dev = /dev/drbd0
		mnt = /srv/db
		stat_timeout = 1m
		[app#1]
		type = simple
		start = `+l.Binary("labserver")+` -records /srv/db/records`)
	s.must("provision", "db")
	var writing sync.WaitGroup
	writing.Go(func() { s.client.write(t.Context(), l) })
	t.Cleanup(writing.Wait)
	s.serves(one)
	s.confirming("db", one, "two")

	t.Log("a switch")
	s.must("switch", "db", "--to", "two")
	s.serves(two)
	s.confirming("db", two, "one")

	t.Log("the link is cut: the primary goes on alone, and nobody can promote the secondary that calls itself UpToDate")
	cut := func(m machine, verb string, addresses ...string) {
		for _, address := range addresses {
			m.Must("ip", "route", verb, "blackhole", address)
		}
	}
	for _, m := range []machine{one, two} {
		m.Must("drbdadm", "adjust", "r0") // which must leave holdfast's policy and handler in force
	}
	require.Contains(t, two.Must("drbdsetup", "show", "r0"), "resource-and-stonith")
	cut(two, "add", one.link)
	s.confirming("db", two)
	s.serves(two)
	s.kernelSays(one, "ro:Secondary/Unknown ds:UpToDate/DUnknown")
	require.Error(t, one.Run("drbdadm", "primary", "r0").Err())
	require.Error(t, s.cli("switch", "db", "--to", "one").Err())
	s.must("stop", "db")
	s.poll("both copies to be read", func() bool {
		refusal := s.cli("start", "db", "--to", "one")
		require.Error(t, refusal.Err())
		return strings.Contains(refusal.Stderr, "behind two") && !strings.Contains(s.cli("explain", "db").Stdout, "unreadable")
	})
	s.must("start", "db")
	s.serves(two)

	t.Log("the link is back, and the secondary catches up")
	cut(two, "del", one.link)
	s.confirming("db", two, "one")

	t.Log("a split brain that is made by hand is reported, and lasts until one side is given up")
	cut(two, "add", one.link)
	s.confirming("db", two)
	s.kernelSays(one, "ro:Secondary/Unknown")
	one.Sh("drbdadm primary --force r0; drbdadm secondary r0")
	cut(two, "del", one.link)
	const remedy = "drbdadm disconnect r0; drbdadm connect --discard-my-data r0"
	s.says(remedy, "status", "db")
	require.Error(t, s.cli("switch", "db", "--to", "one").Err())
	s.serves(two)
	s.poll("the remedy to work", func() bool { return one.Run("sh", "-c", remedy).Err() == nil })
	s.confirming("db", two, "one")

	t.Log("a stop that begins as the link is cut")
	cut(two, "add", one.link)
	s.must("stop", "db")
	cut(two, "del", one.link)
	s.must("start", "db", "--to", "two")
	s.confirming("db", two, "one")
	s.serves(two)

	t.Log("the primary loses power, and rejoins")
	s.powerOff(two)
	s.serves(one)
	s.powerOn(two)
	s.confirming("db", one, "two")

	t.Log("the primary is cut off with frozen writes: it stops without a reset, and rejoins")
	before := joins(one)
	cut(one, "add", two.link, two.IP, s.n1.IP)
	s.serves(two)
	cut(one, "del", two.link, two.IP, s.n1.IP)
	one.Wait("one to join", func() bool { return joins(one) > before })
	s.confirming("db", two, "one")
	require.Empty(t, one.Resets())

	t.Log("unprovisioning erases what was made")
	s.must("unprovision", "db", "--yes")
	for _, m := range []machine{one, two} {
		require.Empty(t, m.Must("lvs", "--noheadings", "local"))
	}
}

func TestDisksAreTakenOnlyIfBlankOrAdopted(t *testing.T) {
	s := newPair(t)
	l, one, two := s.lab, s.one, s.two

	t.Log("a node whose res file lacks the fencing policy is ruled out, until that is added")
	one.Sh("printf kept | dd of=/dev/vdc conv=fsync")
	two.Sh("sed -i.whole 's/fencing resource-and-stonith;//' /etc/drbd.d/r1.res")
	const old, remedy = "\n[disk#1]\ntype = drbd\nres = r1\n", "put `disk { fencing resource-and-stonith; }` into `resource r1`"
	l.Apply("old", service+old)
	s.says(remedy, "explain", "old")
	two.Sh("mv /etc/drbd.d/r1.res.whole /etc/drbd.d/r1.res")
	s.poll("two to be fit", func() bool { return !strings.Contains(s.cli("explain", "old").Stdout, remedy) })

	t.Log("a disk with data is not provisioned, nor does the service start empty on the other node")
	require.Contains(t, s.cli("provision", "old").Stderr, "/dev/vdc holds data")
	require.NotContains(t, s.cli("events").Stdout, "disk#1: provisioned")
	s.must("delete", "old")

	t.Log("a running pair is adopted, and its primary stays in use")
	for _, m := range []machine{one, two} {
		m.Sh("drbdadm create-md --force r1; drbdadm up r1")
	}
	one.Sh("drbdadm primary --force r1; drbdsetup disk-options 1 --fencing=resource-only") // as if the file had only just got the policy
	one.Start("sh", "-c", "exec sleep 3600 </dev/drbd1")
	l.Apply("old", service+old)
	s.must("start", "old", "--adopt")
	s.confirming("old", one, "two")
	require.Contains(t, one.Must("drbdsetup", "show", "r1"), "resource-and-stonith")
	require.Equal(t, "kept", two.Must("head", "-c4", "/dev/vdc"))

	t.Log("the secondary's disk is replaced by a blank one, which is filled")
	s.must("freeze", "old")
	two.Sh("drbdadm down r1; dd if=/dev/zero of=/dev/vdc bs=1M count=8 conv=fsync")
	s.confirming("old", one)
	s.must("thaw", "old")
	s.confirming("old", one, "two")
	require.Equal(t, "kept", two.Must("head", "-c4", "/dev/vdc"))

	t.Log("a standby volume that both nodes see is refused on the second")
	one.Sh("vgcreate --setautoactivation n both /dev/vdd; lvcreate -Zn -an -L 4m -n same both")
	l.Apply("same", service+"[disk#1]\ntype = lv\nvg = both\nname = same\nstandby = true")
	s.says("each node's own", "status", "same")
	active := func(m machine) bool { return m.Run("test", "-e", "/dev/both/same").Err() == nil }
	require.False(t, active(one) && active(two))

	t.Log("a volume group lies on DRBD")
	l.Apply("above", service+`
		[disk#1]
		type = vg
		name = above
		pvs = /dev/drbd2
		[disk#2]
		type = lv
		vg = above
		name = data
		size = 100%FREE
		[disk#3]
		type = drbd
		res = r2
		[fs#1]
		type = ext4
		dev = /dev/above/data
		mnt = /srv/above
		stat_timeout = 1m`)
	s.must("provision", "above")
	one.Sh("echo mirrored >/srv/above/file")
	s.confirming("above", one, "two")
	s.must("switch", "above", "--to", "two")
	require.Equal(t, "mirrored", two.Must("cat", "/srv/above/file"))

	t.Log("what was unprovisioned is blank again")
	s.must("unprovision", "above", "--yes")
	s.must("provision", "above")
	s.confirming("above", one, "two")
	require.Equal(t, "lost+found", one.Must("ls", "/srv/above"))
}

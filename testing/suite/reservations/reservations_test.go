// Package reservations tests SCSI reservations against Linux's iSCSI target, in guests.
package reservations

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	// lease is long, as the guests' processors are emulated.
	lease   = "60s"
	address = "10.77.0.100"
	records = "http://" + address + ":8080/records"
	luns    = "/sys/kernel/config/target/core/iblock_0"
	iqn     = "iqn.2026-01.test.holdfast:disks"
	// conflict is the error of a write that a reservation forbids.
	conflict = "Invalid exchange"
)

// target offers /dev/vdb, vdc and vdd as the units 0 to 2, on the ports 3261 and 3262.
const target = `
	mkdir -p /etc/target/pr
	modprobe -a configfs target_core_iblock iscsi_target_mod
	mount -t configfs configfs /sys/kernel/config
	mkdir -p /sys/kernel/config/target/iscsi
	lun=0
	for disk in vdb vdc vdd; do
		mkdir -p ` + luns + `/$lun
		cd ` + luns + `/$lun
		echo udev_path=/dev/$disk >control
		echo 1 >enable
		echo 0123456789abcde$lun >wwn/vpd_unit_serial
		lun=$((lun + 1))
	done
	for portal in 1 2; do
		group=/sys/kernel/config/target/iscsi/` + iqn + `/tpgt_$portal
		mkdir -p $group/np/0.0.0.0:326$portal $group/lun/lun_0 $group/lun/lun_1 $group/lun/lun_2
		cd $group
		for lun in 0 1 2; do ln -s ` + luns + `/$lun lun/lun_$lun/disk; done
		for on in generate_node_acls cache_dynamic_acls; do echo 1 >attrib/$on; done
		for off in authentication demo_mode_write_protect; do echo 0 >attrib/$off; done
		echo 1 >enable
	done
`

// initiator keeps LVM from the target's own side of the disks.
const initiator = `
	modprobe -a sd_mod iscsi_tcp dm_round_robin
	mkdir -p /run/lock/iscsi
	echo InitiatorName=iqn.2026-01.test.holdfast:$(cat /proc/sys/kernel/hostname) >/etc/iscsi/initiatorname.iscsi
	printf '%s\n' 'node.conn[0].timeo.noop_out_interval = 0' 'node.conn[0].timeo.login_timeout = 120' >/etc/iscsi/iscsid.conf
	echo 'devices { global_filter = ["r|/dev/vd|"] } activation { monitoring = 0 } backup { backup = 0 archive = 0 }' >/etc/lvm/lvm.conf
`

// machine is a member with a kernel of its own.
type machine struct {
	*guest.Guest
	target string
}

// poll is [guest.Guest.Wait] for a condition that runs programs, which would leave the guests no processor time.
func (m machine) poll(what string, condition func() bool) {
	m.Wait(what, func() bool {
		met := condition()
		if !met {
			time.Sleep(time.Second)
		}
		return met
	})
}

// login returns the units' devices on a new path.
func (m machine) login(portal int) (devices []string) {
	node := fmt.Sprintf("iscsiadm -m node -T %s -p %s:326%d,%[3]d", iqn, m.target, portal)
	m.Sh(node + " -o new; " + node + " --login")
	m.poll("the disks of "+m.Name, func() bool {
		devices = strings.Fields(m.Run("sh", "-c", fmt.Sprintf(
			`for d in /sys/class/iscsi_session/session%d/device/target*/*/block/*; do [ $(cat $d/size) -gt 0 ] && ls /dev/${d##*/}; done`,
			portal)).Stdout)
		return len(devices) == 3
	})
	return devices
}

// multipath makes the map /dev/mapper/lun, or gives it other paths.
func (m machine) multipath(verb string, paths ...string) {
	table := fmt.Sprintf("0 $(blockdev --getsz %s) multipath 0 0 1 1 round-robin 0 %d 1 %s 1",
		paths[0], len(paths), strings.Join(paths, " 1 "))
	m.Sh(fmt.Sprintf(`dmsetup %s lun --table "%s"; dmsetup resume lun; dmsetup mknodes`, verb, table))
}

// write reads a device's first sector and writes it back, and returns what dd says.
func (m machine) write(device string) string {
	return m.Run("dd", "if="+device, "of="+device, "bs=512", "count=1", "iflag=direct", "oflag=direct", "conv=notrunc").Stderr
}

// keys asks the target itself whose paths are registered, with any unit.
func (m machine) keys() map[string]int {
	text, counts := m.Sh("cat "+luns+"/*/pr/res_pr_registered_i_pts"), map[string]int{}
	for _, name := range []string{"old", "taker"} {
		if count := strings.Count(text, "holdfast:"+name); count > 0 {
			counts[name] = count
		}
	}
	return counts
}

func TestAReservedDiskFencesAFrozenOwner(t *testing.T) {
	sandbox.NeedProgram(t, "iscsiadm")
	sandbox.NeedProgram(t, "vgchange")
	l := lab.New(t, lab.Config{Nodes: 1, NodeConfig: lab.NodeConfig{AgentFlags: []string{"--lease", lease}}})
	n1, holdfast := l.Node("n1"), guest.Install(t, l, "ip", "disk", "fs", "app")
	images := []string{guest.NewDisk(t, 32), guest.NewDisk(t, 32), guest.NewDisk(t, 32)}
	env := []string{"DM_DISABLE_UDEV=1"}
	// The taker is the target too, which saves a guest.
	taker := machine{Guest: guest.New(t, guest.Config{Name: "taker", Lab: l, Disks: images, Env: env, Patience: 5 * time.Minute})}
	old := machine{guest.New(t, guest.Config{Name: "old", Lab: l, Env: env, Patience: 5 * time.Minute}), taker.IP}
	taker.target = taker.IP
	taker.PowerOn()
	old.PowerOn()
	for _, m := range []machine{taker, old} {
		m.WaitReady()
		// A driver that had to fetch its pages one by one would seem to hang.
		m.Start("sh", "-ec", initiator+"iscsid; cat "+filepath.Dir(holdfast)+"/* >/dev/null; echo started")
	}
	taker.Sh(target)
	for _, m := range []machine{taker, old} {
		m.WaitLog("sh", "started")
		n1.Holdfast("node", "allow", m.Name, m.Must(holdfast, "node", "key"))
		m.Start(holdfast, "agent", "--node", m.Name, "--listen", m.IP+":"+lab.AgentPort, "--consul", n1.IP+":8500", "--lease", lease)
	}
	first, takers := old.login(1), taker.login(1)
	old.multipath("create --uuid mpath-lun", first[0])
	old.Sh(fmt.Sprintf("mkfs.ext4 -q /dev/mapper/lun; vgcreate --setautoactivation n data %s; lvcreate -Zn -an -L 8m -n logs data", first[1]))
	says := func(text string, args ...string) {
		t.Helper()
		old.poll(fmt.Sprintf("%v to say %q", args, text), func() bool { return strings.Contains(n1.CLI(args...).Stdout, text) })
	}
	joins := func(m machine, times int) {
		t.Helper()
		m.Wait(m.Name+" to join", func() bool { return strings.Count(m.LogOf("holdfast"), "joined in epoch") >= times })
	}
	apply := func(general string) string {
		result := n1.CLI("apply", l.WriteFile("db.conf", `
			[DEFAULT]
			nodes = old taker
			orchestrate = ha
			timeout = 4m
			status_timeout = 4m
			`+general+`
			[ip#1]
			name = `+address+`
			[disk#1]
			type = vg
			name = data
			[fs#1]
			type = ext4
			dev@old = /dev/mapper/lun
			dev@taker = `+takers[0]+`
			mnt = /srv/db
			stat_timeout = 1m
			[app#1]
			type = simple
			start = `+l.Binary("labserver")+` -records /srv/db/records`))
		require.NoError(t, result.Err())
		return result.Stdout + result.Stderr
	}
	record := func(text string, on machine) {
		t.Helper()
		on.poll(on.Name+" to keep a record", func() bool {
			answer, err := l.Client().Post(records, text)
			return err == nil && strings.HasPrefix(answer, on.Name+" ")
		})
	}
	// reserved waits for the old owner's keys, and then for the slot to say that the lease is enough.
	reserved := func(paths int) {
		t.Helper()
		old.poll(fmt.Sprint(paths, " registered paths"), func() bool { return taker.keys()["old"] == paths })
		old.Wait("the lease to be enough", func() bool {
			slot, _, _ := n1.Consul().KV().Get("holdfast/state/services/db/slots/0", nil)
			return slot != nil && strings.Contains(string(slot.Value), `"proof_needed": "lease"`)
		})
	}
	joins(old, 1)
	joins(taker, 1)

	t.Log("a service that runs gains its reservations without a restart")
	require.Contains(t, apply(""), "scsireserv = true")
	record("one", old)
	program := old.Must("pidof", "labserver")
	says("db would wait for an operator", "doctor")
	require.NotContains(t, apply("scsireserv = true"), "a takeover needs")
	reserved(2)
	says("reserved with the key", "status", "db")
	require.Contains(t, taker.write(takers[0]), conflict)

	t.Log("a new disk of the group, and new paths, are registered")
	old.Sh(fmt.Sprintf("vgextend data %s; lvextend -L +4m data/logs %[1]s", first[2]))
	reserved(3)
	second := old.login(2)
	reserved(6)
	old.multipath("reload", first[0], second[0])
	require.Contains(t, old.write(second[0]), "1+0 records out")
	// With no multipath map over them, LVM would take the two paths for two disks.
	old.Sh(fmt.Sprintf("for d in %s %s; do echo 1 >/sys/block/${d##*/}/device/delete; done", second[1], second[2]))
	record("two", old)
	reserved(6)
	require.Equal(t, program, old.Must("pidof", "labserver"))

	t.Log("the owner is frozen with unwritten data, and the service fails over")
	old.Sh("echo stale >>/srv/db/records")
	old.Freeze()
	t.Log("meanwhile, a disk without reservations rules its node out")
	l.Apply("plain", "nodes = taker\n[disk#1]\ntype = raw\ndevs = /dev/vda\nscsireserv = true")
	says("/dev/vda has no SCSI reservations", "explain", "plain")
	record("three", taker)
	require.Equal(t, map[string]int{"taker": 3}, taker.keys())

	t.Log("it wakes, cannot write, cleans up and rejoins")
	old.Thaw()
	require.Contains(t, old.write("/dev/mapper/lun"), "0+0 records out")
	for _, device := range []string{first[0], second[0], first[1], first[2]} {
		old.poll("the target to refuse a write to "+device, func() bool { // the session may have to be made again
			outcome := old.write(device)
			require.NotContains(t, outcome, "1+0 records out", device)
			return strings.Contains(outcome, conflict)
		})
	}
	joins(old, 2)
	require.NotContains(t, old.Must("cat", "/proc/mounts"), "/srv/db")
	require.Equal(t, map[string]int{"taker": 3}, taker.keys())
	record("four", taker)
	require.Regexp(t, `(?s)^one old.*two old.*three taker.*four taker \d+$`, taker.Must("cat", "/srv/db/records"))

	t.Log("a stop leaves no key, and a sound file system")
	old.poll("the taker to see the old owner back", func() bool { return !strings.Contains(taker.Must(holdfast, "status"), "was evicted") })
	n1.Holdfast("stop", "db")
	require.Empty(t, taker.keys())
	taker.Must("e2fsck", "-fn", takers[0])

	t.Log("a bare disk is reserved under a fixed key, with no abort")
	n1.Holdfast("delete", "db")
	l.Apply("plain", "nodes = taker\norchestrate = ha\n[disk#1]\ntype = raw\ndevs = "+takers[2]+
		"\nscsireserv = true\nprkey = 0x1a2b\nno_preempt_abort = true")
	n1.Holdfast("start", "plain")
	require.Contains(t, taker.Sh("cat "+luns+"/2/pr/res_pr_registered_i_pts"), "1a2b")
	require.Contains(t, old.write(first[2]), conflict)
	n1.Holdfast("stop", "plain")
	require.Empty(t, taker.keys())
}

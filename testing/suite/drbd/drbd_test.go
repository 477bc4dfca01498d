// Package drbd tests the drbd driver against the kernel's module, in two guests.
package drbd

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	// The lease and the watchdog's timeout are long, as the guests' processors are emulated.
	lease, watchdog = "20s", "40s"
	records         = "http://10.77.0.100:8080/records"
)

// setUp leaves the fencing policy out of the files, and gives r0 a handler that would let anyone be promoted.
const setUp = `
	mkdir -p /run/lock
	echo 'devices { global_filter = ["a|/dev/vd[bd]|", "r|.*|"] } activation { monitoring = 0 } backup { backup = 0 archive = 0 }' \
		>/etc/lvm/lvm.conf
	resource() {
		echo "resource r$1 { device /dev/drbd$1; disk $2; meta-disk internal; handlers { $3 }
			disk { c-plan-ahead 0; resync-rate 100M; } net { ping-int 3; ping-timeout 40; connect-int 7; }
			on one { address 10.78.0.1:779$1; } on two { address 10.78.0.2:779$1; } }" >/etc/drbd.d/r$1.res
	}
	resource 0 /dev/local/db 'fence-peer "exit 7";'
	resource 1 /dev/vdc
`

const service = `
	[DEFAULT]
	nodes = one two
	orchestrate = ha
	fencing = watchdog
	timeout = 4m
	status_timeout = 4m
`

// machine is a member with a kernel of its own.
type machine struct {
	*guest.Guest
	// link is its address for replication.
	link string
}

// client posts numbered rows, and remembers those that were acknowledged.
type client struct {
	mu     sync.Mutex
	rows   []string
	lastBy string
}

func (c *client) write(ctx context.Context, l *lab.Lab) {
	for number := 0; ctx.Err() == nil; number++ {
		row := fmt.Sprint("row", number)
		if answer, err := l.Client().Post(records, row); err == nil {
			c.mu.Lock()
			c.rows, c.lastBy = append(c.rows, row), strings.Fields(answer)[0]
			c.mu.Unlock()
		}
		time.Sleep(200 * time.Millisecond)
	}
}

func (c *client) acknowledged() (rows []string, lastBy string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.rows, c.lastBy
}

type story struct {
	*testing.T
	lab      *lab.Lab
	n1       *lab.Node
	holdfast string
	one, two machine
	client   client
}

// poll is [guest.Guest.Wait] for a condition that runs programs, which would leave the guests no processor time.
func (s *story) poll(what string, condition func() bool) {
	s.Helper()
	s.one.Wait(what, func() bool {
		met := condition()
		if !met {
			time.Sleep(time.Second)
		}
		return met
	})
}

func (s *story) says(text string, args ...string) {
	s.Helper()
	s.poll(fmt.Sprintf("%v to say %q", args, text), func() bool {
		result := s.n1.CLI(args...)
		return strings.Contains(result.Stdout+result.Stderr, text)
	})
}

func (s *story) kernelSays(m machine, text string) {
	s.Helper()
	s.poll(fmt.Sprintf("DRBD on %s to say %q", m, text), func() bool { return strings.Contains(m.Run("cat", "/proc/drbd").Stdout, text) })
}

func joins(m machine) int { return strings.Count(m.LogOf("holdfast"), "joined in epoch") }

func (s *story) join(machines ...machine) {
	before := map[string]int{}
	for _, m := range machines {
		m.WaitReady()
		// A driver that had to fetch its pages one by one would seem to hang.
		m.Sh(setUp + "ip address add " + m.link + "/24 dev eth0; cat " + filepath.Dir(s.holdfast) + "/* >/dev/null")
		if before[m.Name] = joins(m); before[m.Name] == 0 {
			s.n1.Holdfast("node", "allow", m.Name, m.Must(s.holdfast, "node", "key"))
			m.Sh("sync")
		}
		m.Start(s.holdfast, "agent", "--node", m.Name, "--listen", m.IP+":"+lab.AgentPort, "--consul", s.n1.IP+":8500",
			"--lease", lease, "--watchdog", "/dev/watchdog", "--watchdog-timeout", watchdog)
	}
	for _, m := range machines {
		m.Wait(m.Name+" to join", func() bool { return joins(m) > before[m.Name] })
	}
}

// confirming waits until the cluster has recorded that these nodes, or none, confirm a service's writes.
func (s *story) confirming(service string, primary machine, nodes ...string) {
	s.Helper()
	s.poll(fmt.Sprintf("%s to be primary, confirmed by %v", primary, nodes), func() bool {
		var slot struct {
			Primaries []struct {
				Node       string
				Confirming []string
			}
		}
		entry, _, _ := s.n1.Consul().KV().Get("holdfast/state/services/"+service+"/slots/0", nil)
		return entry != nil && json.Unmarshal(entry.Value, &slot) == nil && len(slot.Primaries) == 1 &&
			slot.Primaries[0].Node == primary.Name && slices.Equal(slot.Primaries[0].Confirming, nodes)
	})
}

// serves waits until a node has acknowledged more rows, and checks that it has all that any node ever has.
func (s *story) serves(m machine) {
	s.Helper()
	before, _ := s.client.acknowledged()
	var rows []string
	m.Wait(m.Name+" to take rows", func() bool {
		var lastBy string
		rows, lastBy = s.client.acknowledged()
		return len(rows) > len(before)+1 && lastBy == m.Name
	})
	kept := m.Must("cat", "/srv/db/records")
	for _, row := range rows {
		require.Contains(s, kept, row+" ")
	}
}

func TestNoAcknowledgedWriteIsLost(t *testing.T) {
	sandbox.NeedProgram(t, "drbdadm")
	sandbox.NeedProgram(t, "vgchange")
	l := lab.New(t, lab.Config{Nodes: 1, NodeConfig: lab.NodeConfig{AgentFlags: []string{"--lease", lease}}})
	s := &story{T: t, lab: l, n1: l.Node("n1"), holdfast: guest.Install(t, l, "ip", "disk", "drbd", "fs", "app")}
	shared := guest.NewDisk(t, 16)
	boot := func(name, link string) machine {
		g := guest.New(t, guest.Config{
			Name: name, Lab: l, Disks: []string{guest.NewDisk(t, 32), guest.NewDisk(t, 8), shared},
			Env: []string{"DM_DISABLE_UDEV=1", "HOLDFAST_STATE_DIR=" + guest.Persistent + "/holdfast"},
		})
		g.PowerOn()
		return machine{g, link}
	}
	s.one, s.two = boot("one", "10.78.0.1"), boot("two", "10.78.0.2")
	one, two, n1 := s.one, s.two, s.n1
	s.join(one, two)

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
	n1.Holdfast("provision", "db")
	var writing sync.WaitGroup
	writing.Go(func() { s.client.write(t.Context(), l) })
	t.Cleanup(writing.Wait)
	s.serves(one)
	s.confirming("db", one, "two")

	t.Log("a switch")
	n1.Holdfast("switch", "db", "--to", "two")
	s.serves(two)
	s.confirming("db", two, "one")

	t.Log("the link is cut: the primary goes on alone, and nobody can promote the secondary that calls itself UpToDate")
	cut := func(m machine, verb string, addresses ...string) {
		for _, address := range addresses {
			m.Must("ip", "route", verb, "blackhole", address)
		}
	}
	cut(two, "add", one.link)
	s.confirming("db", two)
	s.serves(two)
	s.kernelSays(one, "ro:Secondary/Unknown ds:UpToDate/DUnknown")
	require.Error(t, one.Run("drbdadm", "primary", "r0").Err())
	require.Error(t, n1.CLI("switch", "db", "--to", "one").Err())
	n1.Holdfast("stop", "db")
	require.Contains(t, n1.CLI("start", "db", "--to", "one").Stderr, "behind two")
	n1.Holdfast("start", "db")
	s.serves(two)

	t.Log("the link is back, and the secondary catches up")
	cut(two, "del", one.link)
	s.confirming("db", two, "one")

	t.Log("the primary loses power, and rejoins")
	two.PowerOff()
	s.serves(one)
	two.PowerOn()
	s.join(two)
	s.confirming("db", one, "two")

	t.Log("the primary is cut off with frozen writes: it stops without a reset, and rejoins")
	before := joins(one)
	cut(one, "add", two.link, two.IP, n1.IP)
	s.serves(two)
	cut(one, "del", two.link, two.IP, n1.IP)
	one.Wait("one to join", func() bool { return joins(one) > before })
	s.confirming("db", two, "one")
	require.Empty(t, one.Resets())

	t.Log("a split brain that is made by hand is reported, and lasts until one side is given up")
	cut(two, "add", one.link)
	s.confirming("db", two)
	s.kernelSays(one, "ro:Secondary/Unknown")
	one.Sh("drbdadm primary --force r0; drbdadm secondary r0")
	cut(two, "del", one.link)
	const remedy = "drbdadm disconnect r0; drbdadm connect --discard-my-data r0"
	s.says(remedy, "status", "db")
	require.Error(t, n1.CLI("switch", "db", "--to", "one").Err())
	s.serves(two)
	s.poll("the remedy to work", func() bool { return one.Run("sh", "-c", remedy).Err() == nil })
	s.confirming("db", two, "one")

	t.Log("a stop that begins as the link is cut")
	cut(two, "add", one.link)
	n1.Holdfast("stop", "db")
	cut(two, "del", one.link)
	n1.Holdfast("start", "db", "--to", "two")
	s.confirming("db", two, "one")
	n1.Holdfast("switch", "db", "--to", "one")
	s.serves(one)

	t.Log("a disk with data is not provisioned")
	one.Sh("printf kept | dd of=/dev/vdc conv=fsync")
	const old = "\n[disk#1]\ntype = drbd\nres = r1\n"
	l.Apply("old", service+old)
	require.Contains(t, n1.CLI("provision", "old").Stderr, "/dev/vdc holds data")
	n1.Holdfast("delete", "old")

	t.Log("a running pair is adopted, and its primary stays in use")
	for _, m := range []machine{one, two} {
		m.Sh("drbdadm create-md --force r1; drbdadm up r1")
	}
	one.Sh("drbdadm primary --force r1")
	one.Start("sh", "-c", "exec sleep 3600 </dev/drbd1")
	l.Apply("old", service+old)
	n1.Holdfast("start", "old", "--adopt")
	s.confirming("old", one, "two")
	require.Equal(t, "kept", two.Must("head", "-c4", "/dev/vdc"))

	t.Log("a standby volume that both nodes see is refused on the second")
	one.Sh("vgcreate --setautoactivation n both /dev/vdd; lvcreate -Zn -an -L 4m -n same both")
	l.Apply("same", service+"[disk#1]\ntype = lv\nvg = both\nname = same\nstandby = true")
	s.says("each node's own", "status", "same")
	active := func(m machine) bool { return m.Run("test", "-e", "/dev/both/same").Err() == nil }
	require.False(t, active(one) && active(two))

	t.Log("unprovisioning erases what was made")
	n1.Holdfast("unprovision", "db", "--yes")
	for _, m := range []machine{one, two} {
		require.Empty(t, m.Must("lvs", "--noheadings", "local"))
	}
}

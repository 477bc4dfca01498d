// Package drbd tests the drbd driver against the kernel's module, in two guests.
package drbd

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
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
	lease, watchdog = "40s", "70s"
	records         = "http://10.77.0.100:8080/records"
)

// setUp gives r0 a handler that would let anyone be promoted.
const setUp = `
	echo 'devices { global_filter = ["a|/dev/vd[bd]|", "a|/dev/drbd2|", "r|.*|"] }
		activation { monitoring = 0 } backup { backup = 0 archive = 0 }' >/etc/lvm/lvm.conf
	resource() {
		echo "resource r$1 { device /dev/drbd$1; disk $2; meta-disk internal; handlers { $3 }
			disk { fencing resource-and-stonith; c-plan-ahead 0; resync-rate 2M; c-min-rate 2M; }
			net { ping-int 3; ping-timeout 40; connect-int 7; }
			on one { address 192.0.2.1:779$1; } on two { address 192.0.2.2:779$1; } }" >/etc/drbd.d/r$1.res
	}
	resource 0 /dev/local/db 'fence-peer "exit 7";'
	resource 1 /dev/vdc
	resource 2 /dev/vde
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
	// prepare readies a machine after each boot.
	prepare func(machine)
}

// cli runs holdfast on the lab's node, with more patience than that has, and also after the test has ended.
func (s *story) cli(args ...string) lab.Result {
	ctx, cancel := context.WithTimeout(context.Background(), guest.WaitLimit)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := s.n1.Command(ctx, "holdfast", args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	require.NoError(s, s.n1.Spawn(cmd))
	_ = cmd.Wait()
	return lab.Result{Stdout: stdout.String(), Stderr: stderr.String(), Status: cmd.ProcessState.ExitCode()}
}

func (s *story) must(args ...string) {
	s.Helper()
	require.NoError(s, s.cli(args...).Err(), "holdfast %v", args)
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
		result := s.cli(args...)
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
		m.Sh("mkdir -p /run/lock; ip address add " + m.link + "/24 dev eth0; cat " + filepath.Dir(s.holdfast) + "/* >/dev/null")
		s.prepare(m)
		m.Start("dmesg", "--follow", "--time-format", "iso")
		if before[m.Name] = joins(m); before[m.Name] == 0 {
			s.must("node", "allow", m.Name, m.Must(s.holdfast, "node", "key"))
			m.Sh("sync")
		}
		m.Start(s.holdfast, "agent", "--node", m.Name, "--listen", m.IP+":"+lab.AgentPort, "--consul", s.n1.IP+":8500",
			"--lease", lease, "--watchdog", "/dev/watchdog", "--watchdog-timeout", watchdog)
	}
	for _, m := range machines {
		m.Wait(m.Name+" to join", func() bool { return joins(m) > before[m.Name] })
	}
}

// powerOff is confirmed by the machine's fence device, which can switch nothing off by itself.
func (s *story) powerOff(m machine) {
	m.PowerOff()
	s.lab.WriteFile(m.Name+".off", "")
}

func (s *story) powerOn(m machine) {
	require.NoError(s, os.Remove(filepath.Join(s.lab.Dir, m.Name+".off")))
	m.PowerOn()
	s.join(m)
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

// newStory has two guests join a lab's node, which runs Consul. Each has disks of its own, but for /dev/vdd.
func newStory(t *testing.T, names [2]string, prepare func(machine), drivers ...string) *story {
	sandbox.NeedProgram(t, "drbdadm")
	sandbox.NeedProgram(t, "vgchange")
	l := lab.New(t, lab.Config{Nodes: 1, NodeConfig: lab.NodeConfig{AgentFlags: []string{"--lease", lease}}})
	s := &story{T: t, lab: l, n1: l.Node("n1"), prepare: prepare}
	s.holdfast = guest.Install(t, l, append(drivers, "ip", "disk", "drbd", "fs")...)
	shared := guest.NewDisk(t, 16)
	boot := func(name, link string) machine {
		g := guest.New(t, guest.Config{
			Name: name, Lab: l, Patience: 2 * guest.WaitLimit,
			Disks: []string{guest.NewDisk(t, 32), guest.NewDisk(t, 8), shared, guest.NewDisk(t, 24)},
			Env: []string{
				"DM_DISABLE_UDEV=1", "HOLDFAST_STATE_DIR=" + guest.Persistent + "/holdfast",
				"PATH=" + filepath.Dir(s.holdfast) + ":" + os.Getenv("PATH") + ":/usr/sbin:/sbin",
			},
		})
		g.PowerOn()
		return machine{g, link}
	}
	s.one, s.two = boot(names[0], "192.0.2.1"), boot(names[1], "192.0.2.2")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.cli("status").Stdout, s.cli("events").Stdout)
		}
	})
	s.join(s.one, s.two)
	var devices string
	for _, m := range []machine{s.one, s.two} {
		devices += fmt.Sprintf("[stonith#%s]\ncommand = /usr/bin/test -e %s/%[1]s.off\n", m, l.Dir)
	}
	l.Apply("cluster", devices)
	return s
}

func newPair(t *testing.T) *story {
	return newStory(t, [2]string{"one", "two"}, func(m machine) { m.Sh(setUp) }, "app")
}

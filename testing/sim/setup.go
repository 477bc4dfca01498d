package sim

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

const (
	maxNodes = 7
	// maxDrift is how far a clock's rate may be from true. Real ones are within 0.05%.
	maxDrift = 0.02
)

// setup is what a seed makes of the cluster.
type setup struct {
	lease, shortestLease time.Duration
	maxPeers             int
	devices              bool
	// paired is set for two machines with the managed Consul.
	paired bool
	// replicated is set if the first service is. primariesOutlive has a primary go on after its machine is taken for off.
	replicated, primariesOutlive bool
	// strict services all need a watchdog or a device.
	strict        bool
	driverTrouble float64
	ambushes      bool
	// meddling is set for [Focus.Meddling].
	meddling bool
	// promptGuards are started again at once after a crash, where otherwise that may take a lease.
	promptGuards bool
	services     []*service
	probe        probing
	// failuresExpected is set once a resource has been made to fail.
	failuresExpected bool
	// syncsFailed and copiesWiped are set once that has happened.
	syncsFailed, copiesWiped bool
}

// longestCut is what the margin leaves for the cut, beside the clocks' drift.
func (s *setup) longestCut() time.Duration { return max(s.shortestLease/25, 25*time.Millisecond) }

// service is a service's file, in the parts that edits change.
type service struct {
	path spec.Path
	// nodes is empty for all.
	nodes   string
	flex    bool
	general string
	address string
	// disk is empty for none.
	disk    string
	program string
	standby bool
	synced  bool
	// replication is set if it has a database.
	replication sdk.Replication
	// withoutDatabase leaves that out of the file.
	withoutDatabase bool
}

func (s *setup) service(path spec.Path) *service { return s.services[numberOf(string(path))] }

// numberOf counts from 0 what names such as n1 and s1 count from 1.
func numberOf(name string) int {
	number, _ := strconv.Atoi(name[1:])
	return number - 1
}

func (s *service) source() config.Source {
	return config.Source{Path: s.path, Text: s.text(), ID: fmt.Sprintf("00000000-0000-4000-8000-%012d", numberOf(string(s.path))), Home: "n1"}
}

func (s *service) text() string {
	var text strings.Builder
	fmt.Fprintf(&text, "[DEFAULT]\nnodes = %s\norchestrate = ha\n%s[app#1]\nname = %s\n", cmp.Or(s.nodes, "*"), s.general, s.program)
	if !s.flex {
		fmt.Fprintf(&text, "[ip#1]\nname = %s\n", s.address)
	}
	if s.disk != "" {
		fmt.Fprintf(&text, "[disk#1]\nname = %s\n", s.disk)
	}
	if s.synced {
		text.WriteString("[sync#1]\nschedule = @1m\n")
	}
	if s.replication != "" && !s.withoutDatabase {
		fmt.Fprintf(&text, "[db#1]\nname = %s\n", s.replication)
	}
	if s.standby {
		text.WriteString("[app#2]\nname = helper\nstandby = true\n")
	}
	return text.String()
}

func (w *world) build() {
	s := &w.setup
	s.lease = oneOf(w, 500*time.Millisecond, time.Second, 3*time.Second, 3*time.Second, 10*time.Second, 30*time.Second)
	if s.lease == 2*lease.Shortest && w.chance(0.5) {
		s.lease = lease.Shortest
	}
	s.shortestLease = max(lease.Shortest, min(s.lease/2, 500*time.Millisecond), s.lease/3)
	s.devices, s.strict, s.driverTrouble = w.chance(0.4), w.chance(0.25), oneOf(w, 0, 0, 0.05, 0.2)
	s.ambushes = w.chance(0.5)
	s.maxPeers = oneOf(w, lease.DefaultMaxPeers, lease.DefaultMaxPeers, 2, 2, 4)
	watchdogs := oneOf(w, 0, 0.5, 1)
	count := oneOf(w, 1, 2, 2, 3, 3, 3, 3, 3, 4, 4, 5, 5, 6, maxNodes)
	if s.meddling {
		count = min(count, 3)
	}
	if s.paired {
		count = 2
	}
	for i := range count {
		m := w.newMachine(i)
		if m.witness = i >= 2 && i == count-1 && w.chance(0.2); w.chance(watchdogs) {
			m.watchdog = max(2*time.Second, w.between(s.lease/2, 2*s.lease)).Round(time.Second)
		}
		w.machines = append(w.machines, m)
	}
	if w.connect(); s.paired || count == 2 && w.chance(0.6) {
		w.pairUp()
		s.devices = w.chance(0.7)
		w.tell("setup", "a pair")
	}
	for i := range 1 + w.random.IntN(3) {
		s.services = append(s.services, w.newService(i))
	}
	w.addProbe()
	w.tell("setup", "%d nodes, lease %s, at most %d peers, fence devices %t, strict %t", count, s.lease, s.maxPeers, s.devices, s.strict)
	for _, m := range w.machines {
		w.tell("setup", "%s: clock rate %.2f, watchdog %s, witness %t", m.name, m.rate, m.watchdog, m.witness)
	}
}

func (w *world) newMachine(i int) *machine {
	return &machine{world: w, number: i, name: fmt.Sprint("n", i+1), lease: w.setup.lease, rate: 1 + maxDrift*oneOf(w, -1.0, 0, 1)}
}

// connect gives the machines a network, Consul and the checker.
func (w *world) connect() {
	for range len(w.machines) + 1 {
		w.cut = append(w.cut, make([]int, len(w.machines)+1))
	}
	w.consul = &consul{KV: NewKV(), world: w}
	w.consul.wrote(nil)
	w.checker = checker{
		started: map[spec.Path]ownership{}, slots: map[kv.Key]*cluster.Slot{},
		evicted: map[*machine]cluster.Epoch{}, granted: map[*machine]cluster.Epoch{}, silentAt: map[netip.Addr]instant{},
		owed: map[spec.Path]*owed{}, versions: map[copyVersion]*data{}, commits: map[spec.Path]*commits{},
	}
	w.databases, w.lagging = map[copyKey]*database{}, map[*machine]int{}
	w.reservations = map[sdk.Claim]*machine{}
	w.copies, w.evaluated = map[copyKey]*diskCopy{}, map[config.Source]*spec.Instance{}
}

func (w *world) newService(i int) *service {
	s := &service{
		path: spec.Path(fmt.Sprint("s", i+1)), flex: w.chance(0.15), address: fmt.Sprint("a", i+1), program: "v1",
		standby: w.chance(0.15), synced: w.chance(0.25),
	}
	if w.setup.replicated && i == 0 {
		s.flex, s.synced, w.setup.primariesOutlive = false, false, w.chance(0.3)
		s.replication = oneOf(w, sdk.Synchronous, sdk.Synchronous, sdk.Synchronous, sdk.Strict, sdk.Asynchronous, sdk.Scored)
		if s.replication == sdk.Strict && len(w.machines) == 1 {
			s.replication = sdk.Synchronous
		}
	}
	lines := []string{
		"recovery = " + oneOf(w, "restart", "restart", "relocate", "disable"),
		"placement = " + oneOf(w, "nodes order", "spread", "last start", "install order"),
		"timeout = " + (4 * w.setup.lease).String(),
		"wait_syncs_timeout = " + w.setup.lease.String(),
		"status_timeout = " + w.setup.lease.String(),
		oneOf(w, "", "", "", "failback = true", "on_stop_failure = block", "rollback = false",
			"monitor_action = reboot", "monitor_action = freezestop crash"),
	}
	switch {
	case s.flex:
		lines = append(lines, "topology = flex", fmt.Sprint("flex_target = ", min(2, len(w.machines))))
	case w.chance(0.5) && s.replication == "":
		s.disk = fmt.Sprint("d", i+1)
	}
	switch {
	case w.setup.devices && w.chance(0.3):
		lines = append(lines, "stonith = true")
	case w.setup.strict:
		lines = append(lines, "fencing = watchdog")
	}
	if i > 0 && w.chance(0.2) {
		lines = append(lines, oneOf(w, "parents = s1", "soft_anti_affinity = s1", "soft_affinity = s1"))
	}
	if i == 1 && w.setup.replicated && !s.flex && !s.synced && w.chance(0.5) {
		lines = append(lines, "replica_of = s1")
	}
	if s.synced && w.chance(0.6) { // the founder has data from before
		seeded := w.machines[0].copyOf(s.path)
		w.write(seeded)
		w.owedOf(s.path).confirmed = seeded.data
	}
	s.general = strings.Join(lines, "\n") + "\n"
	w.tell("setup", "%s: %s", s.path, strings.ReplaceAll(s.text(), "\n", "; "))
	return s
}

func (s *setup) settings() string {
	if s.devices {
		return "[fence#sim]\nagent = fence_sim\n" + s.probe.section()
	}
	return "[node]\nmax_parallel = 1\n" + s.probe.section()
}

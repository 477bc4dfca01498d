package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// teller is a world that follows a story.
type teller struct {
	*world
	saved snapshot
	// unbroken is what ran when stops were forbidden, or nil.
	unbroken []*resource
}

// step is given the words that follow its name.
type step func(t *teller, args []string)

var steps = map[string]step{
	"nodes": (*teller).addNodes, "service": (*teller).addService, "boot": (*teller).boot,
	"wait": func(t *teller, args []string) { t.runFor(t.duration(args[0])) },
	"heal": (*teller).heal, "forbid": (*teller).forbid, "status": (*teller).status,
	"holdfast": (*teller).operate, "edit": (*teller).edit,

	"cut":   onLinks(func(t *teller, a, b int, _ []string) { t.cut[a][b], t.cut[b][a] = 1, 1 }),
	"mute":  onLinks(func(t *teller, from, to int, _ []string) { t.cut[from][to] = 1 }),
	"mend":  onLinks(func(t *teller, a, b int, _ []string) { t.cut[a][b], t.cut[b][a] = 0, 0 }),
	"delay": onLinks(func(t *teller, from, to int, rest []string) { t.delays[[2]int{from, to}] = t.duration(rest[0]) }),

	"probe": (*teller).addStoryProbe, "flap-probe": (*teller).flap,
	"fail-probe": onNodes(func(m *machine) { m.uplink.faults = 1 }),
	"pass-probe": onNodes(func(m *machine) { m.uplink.faults = 0 }),

	"lose-carrier": onNodes(func(m *machine) { m.beginCondition(noCarrier) }),
	"find-carrier": onNodes(func(m *machine) { m.endCondition(noCarrier) }),
	"fill-run":     onNodes(func(m *machine) { m.beginCondition(fullRun) }),
	"break-check":  onNodes(func(m *machine) { m.beginCondition(brokenCheck) }),

	"lag-replica":    onNodes(func(m *machine) { m.world.lagging[m] = 1 }),
	"feed-replica":   onNodes(func(m *machine) { m.world.lagging[m] = 0 }),
	"wipe-database":  onNodes(func(m *machine) { m.databaseOf("s1").lose() }),
	"roll-back":      onNodes(func(m *machine) { m.databaseOf("s1").rollBack() }),
	"outlive-proofs": func(t *teller, _ []string) { t.setup.primariesOutlive = true },

	"lose-leader":    func(t *teller, _ []string) { t.consul.elections = 1 },
	"elect-leader":   func(t *teller, _ []string) { t.consul.elections = 0 },
	"busy-leader":    func(t *teller, _ []string) { t.consul.busy = true },
	"save-consul":    func(t *teller, _ []string) { t.expectRestore(); t.saved = t.consul.save() },
	"restore-consul": func(t *teller, _ []string) { t.consul.restore(t.saved, false) },

	"power-off":    onNodes(func(m *machine) { m.powerOff("power loss") }),
	"power-on":     onNodes((*machine).powerOn),
	"shut-down":    onNodes(func(m *machine) { m.agent.node.Leave() }),
	"crash-agent":  onNodes((*machine).killAgent),
	"pause-agent":  onNodes(func(m *machine) { m.pauseAgent(func() {}) }),
	"start-agent":  onNodes((*machine).startAgent),
	"freeze-agent": onNodes(func(m *machine) { m.agent.frozen = true }),
	"crash-guard":  onNodes(func(m *machine) { m.guard.crash() }),
	"slow-guard":   onNodes(func(m *machine) { m.agent.slowGuard = true }),
	"kill-drivers": onNodes((*machine).killDrivers),
	"kill-tether":  onNodes(func(m *machine) { m.world.setup.failuresExpected = true; m.killTether() }),
	"miswire":      onNodes(func(m *machine) { m.miswired = true }),
	"break-device": onNodes(func(m *machine) { m.deviceDead = true }),
	"break-stops":  onNodes(func(m *machine) { m.stopsFail, m.world.setup.failuresExpected = true, true }),
	"slow-drivers": func(t *teller, args []string) { t.machine(args[0]).actionsTake = t.duration(args[1]) },
	"slow-votes":   func(t *teller, args []string) { t.machine(args[0]).votesTake = t.duration(args[1]) },
}

func onNodes(strike func(*machine)) step {
	return func(t *teller, args []string) {
		for _, number := range t.endpoints(args[0]) {
			strike(t.machines[number])
		}
	}
}

func onLinks(change func(t *teller, from, to int, rest []string)) step {
	return func(t *teller, args []string) {
		for _, from := range t.endpoints(args[0]) {
			for _, to := range t.endpoints(args[1]) {
				change(t, from, to, args[2:])
			}
		}
	}
}

func (t *teller) endpoints(list string) (numbers []int) {
	for name := range strings.SplitSeq(list, ",") {
		known := len(numbers)
		for _, m := range t.machines {
			if name == m.name || name == "nodes" || name == "all" {
				numbers = append(numbers, m.number)
			}
		}
		if name == "consul" || name == "all" {
			numbers = append(numbers, t.consulEnd())
		}
		if len(numbers) == known {
			t.fail(SoundRun, "the story has no node %s", name)
		}
	}
	return numbers
}

// duration picks one from a range such as 1s..2s.
func (t *teller) duration(text string) time.Duration {
	if from, to, isRange := strings.Cut(text, ".."); isRange {
		return t.duration(from) + t.upTo(t.duration(to)-t.duration(from))
	}
	duration, err := time.ParseDuration(text)
	if err != nil {
		t.fail(SoundRun, "%v", err)
	}
	return duration
}

func (t *teller) number(text string) int {
	number, err := strconv.Atoi(text)
	if err != nil {
		t.fail(SoundRun, "%v", err)
	}
	return number
}

func (t *teller) addNodes(args []string) {
	t.setup = setup{lease: lease.Default, maxPeers: lease.DefaultMaxPeers, promptGuards: true}
	var watchdog time.Duration
	managed := false
	for _, option := range args[1:] {
		switch name, value, _ := strings.Cut(option, "="); name {
		case "lease":
			t.setup.lease = t.duration(value)
		case "watchdog":
			watchdog = t.duration(value)
		case "max-peers":
			t.setup.maxPeers = t.number(value)
		case "managed":
			managed = true
		case "fence-devices":
			t.setup.devices = true
		default:
			t.fail(SoundRun, "nodes have no option %s", name)
		}
	}
	t.setup.shortestLease, t.delays = t.setup.lease, map[[2]int]time.Duration{}
	for i := range t.number(args[0]) {
		m := t.newMachine(i)
		m.watchdog, t.machines = watchdog, append(t.machines, m)
	}
	if t.connect(); managed && len(t.machines) != 2 {
		t.fail(SoundRun, "only two nodes can be managed")
	} else if managed {
		t.pairUp()
	}
}

func (t *teller) addService(options []string) {
	number := len(t.setup.services) + 1
	s := &service{path: spec.Path(fmt.Sprint("s", number)), address: fmt.Sprint("a", number), program: "v1", general: "recovery = restart\n"}
	if options[0] != string(s.path) {
		t.fail(SoundRun, "the next service must be called %s", s.path)
	}
	t.describe(s, options[1:])
	t.setup.services = append(t.setup.services, s)
}

func (t *teller) describe(s *service, options []string) {
	for _, option := range options {
		switch name, value, _ := strings.Cut(option, "="); name {
		case "address":
			s.address = value
		case "disk":
			s.disk = value
		case "nodes":
			s.nodes = strings.ReplaceAll(value, ",", " ")
		case "replicated":
			s.replication = sdk.Replication(cmp.Or(value, string(sdk.Synchronous)))
		case "no-database":
			s.withoutDatabase = true
		case "synced":
			s.synced = true
		default:
			s.general += name + " = " + value + "\n"
		}
	}
}

func (t *teller) edit(args []string) {
	edited := *t.setup.service(spec.Path(args[0]))
	t.describe(&edited, args[1:])
	t.apply(&edited)
}

// boot lets the first syncs and the heartbeats' terms settle too.
func (t *teller) boot([]string) {
	t.found()
	t.settle("the cluster does not come up")
	t.runFor(t.setup.lease/3 + t.upTo(t.setup.lease/6))
	t.notes.take()
	for _, m := range t.machines {
		for _, r := range m.running {
			m.noteStart(r)
		}
	}
}

// heal ends every fault, but switches nothing on.
func (t *teller) heal([]string) {
	for _, from := range t.cut {
		clear(from)
	}
	clear(t.delays)
	clear(t.lagging)
	t.consul.elections, t.consul.busy = 0, false
	for _, m := range t.machines {
		m.votesTake, m.actionsTake, m.miswired, m.deviceDead = 0, 0, false, false
		m.uplink, m.conditions, m.stopsFail = uplink{}, nil, false
		if a := m.agent; a != nil {
			a.slowGuard = false
			a.thaw()
		}
	}
}

// forbid replaces what the story forbids beyond the guarantees.
func (t *teller) forbid(what []string) {
	t.checker.tolerated, t.unbroken = "", nil
	if slices.Contains(what, "evictions") {
		t.checker.tolerated = "trouble that it should ride out"
	}
	if slices.Contains(what, "stops") {
		t.unbroken = t.everything()
	}
}

// status tells what a node would say of itself, or else of each service.
func (t *teller) status(args []string) {
	n := t.machine(args[0]).agent.node
	if condition := n.Condition(); condition.InSafeMode {
		t.note("%s waits for `cluster recover`", args[0])
		return
	} else if condition.Trouble != "" {
		t.note("%s: %s", args[0], heading(condition.Trouble))
		return
	}
	for _, s := range t.setup.services {
		t.note("%s: %s", s.path, gist(placement.Explain(n.View().Input(), s.path).Why))
	}
}

// operate gives a command on a node.
func (t *teller) operate(args []string) {
	n, words := t.machine(args[0]).agent.node, args[1:]
	answer := func(err error) {
		if err != nil {
			t.note("refused: %s", gist(err.Error()))
		}
	}
	switch verb := words[0]; verb {
	case "recover":
		t.recoverCluster(words[1:]...)
	case "drain", "freeze-node":
		nodeVerb := map[string]command.NodeVerb{"drain": command.NodeDrain, "freeze-node": command.NodeFreeze}[verb]
		n.Submit(nodeVerb.On(words[1], "operator"), func(_ command.Change, err error) { answer(err) })
	case "confirm-down":
		n.ConfirmDown(words[1], "operator", answer)
	case "fence":
		n.Fence(words[1], "operator", answer)
	case "test-fence":
		n.TestFence(words[1], func(checks []cluster.FenceCheck) {
			for _, check := range checks {
				t.note("%s passes its test: %t", check.Device, check.Error == "")
			}
		})
	default:
		action := command.Action{Verb: command.Verb(verb), Confirmed: true}
		if len(words) > 2 {
			action.To = words[2]
		}
		n.Submit(action.On(spec.Path(words[1])), func(_ command.Change, err error) { answer(err) })
	}
}

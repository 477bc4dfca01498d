package sim

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// probeName is that of the one probe that a cluster may have.
const probeName = "uplink"

var errUplink = errors.New("no carrier")

// uplink is what a machine's probe checks.
type uplink struct {
	lastSpan time.Duration
	// faults counts those that last.
	faults int
	// hangs has the runs that fail take their whole timeout.
	hangs bool
}

// probing is how a cluster's probe is set up. The zero value is for a cluster without one.
type probing struct {
	interval   time.Duration
	fall, rise int
}

func (p probing) section() string {
	if p.interval == 0 {
		return ""
	}
	return fmt.Sprintf("[probe#%s]\ntype = link\ninterface = eth1\ninterval = %s\ntimeout = %[2]s\nfall = %d\nrise = %d\n",
		probeName, p.interval, p.fall, p.rise)
}

// addProbe gives some clusters a probe, and most of their services heed it.
func (w *world) addProbe() {
	if !w.chance(0.3) {
		return
	}
	interval := (oneOf[time.Duration](w, 2, 4, 10) * w.setup.lease / 10).Round(time.Millisecond)
	w.setup.probe = probing{interval: interval, fall: 1 + w.random.IntN(3), rise: 1 + w.random.IntN(3)}
	w.tell("setup", "%s: every %s, fall %d, rise %d", probeName, interval, w.setup.probe.fall, w.setup.probe.rise)
	for _, s := range w.setup.services {
		if w.chance(0.8) {
			s.general += "probes = " + probeName + "\n"
			w.tell("setup", "%s heeds %s", s.path, probeName)
		}
	}
}

func (p hostPort) Probe(probe spec.Probe, done func(error)) func() {
	takes, outcome := p.world.upTo(time.Millisecond), error(nil)
	if p.uplink.faults > 0 {
		if outcome = errUplink; p.uplink.hangs {
			takes = probe.Timeout
		}
	}
	p.world.after(takes, func() { p.deliver(func() { done(outcome) }) })
	return func() {}
}

// probeFaults strike a cluster with a probe, besides the faults that all clusters have.
func (w *world) probeFaults() []fault {
	if w.setup.probe.interval == 0 {
		return nil
	}
	return []fault{failUplink, failUplink, failAllUplinks, flapUplink}
}

func (m *machine) loseUplink(span time.Duration) {
	m.uplink.faults, m.uplink.lastSpan = m.uplink.faults+1, span
	m.world.during(m.name, "fails its probe", span, func() { m.uplink.faults-- })
}

func failUplink(w *world, m *machine) {
	m.uplink.hangs = w.chance(0.3)
	m.loseUplink(2*w.span() + w.upTo(3*time.Second))
}

// failAllUplinks reaches the machines, and leaves them, at different times.
func failAllUplinks(w *world, _ *machine) { w.shareFault(2*w.span() + time.Second) }

func (w *world) shareFault(span time.Duration) {
	const spread = 900 * time.Millisecond
	for _, m := range w.machines {
		begins := w.upTo(spread)
		w.whileTroubled(begins, func() { m.loseUplink(span + w.upTo(spread) - begins) })
	}
}

func flapUplink(w *world, m *machine) {
	half := time.Duration(2+w.random.IntN(4))*w.setup.probe.interval + w.upTo(2*time.Second)
	for i := range time.Duration(6) {
		w.whileTroubled(2*i*half, func() { m.loseUplink(half) })
	}
}

func (w *world) whileTroubled(delay time.Duration, strike func()) {
	w.after(delay, func() {
		if w.troubled {
			strike()
		}
	})
}

// rideOutSharedFault has every node fail the probe, which must interrupt nothing, neither when it comes nor when it lifts.
func (w *world) rideOutSharedFault() {
	w.runFor(w.setup.lease)
	before, runs := w.everything(), 5*w.setup.probe.interval
	span := time.Second + w.upTo(2*runs)
	w.troubled, w.setup.driverTrouble, w.setup.ambushes = true, 0, false
	w.shareFault(span)
	w.runFor(span + runs + 3*time.Second)
	// A node whose share was too short for it to fall is simply the healthier one, if the fault lasts on the owner.
	spared := slices.ContainsFunc(w.machines, func(m *machine) bool {
		return m.uplink.lastSpan < time.Duration(w.setup.probe.fall)*w.setup.probe.interval
	})
	// A synced service fails back only once the other node has a copy, which may be now.
	failsBack := slices.ContainsFunc(w.setup.services, func(s *service) bool { return s.synced && strings.Contains(s.text(), "failback") })
	if w.troubled = false; !spared && !failsBack && !slices.Equal(before, w.everything()) {
		w.fail(RidesOut, "a probe that failed on all nodes has interrupted a service")
	}
}

// addStoryProbe gives the cluster a probe with the default timing.
func (t *teller) addStoryProbe([]string) {
	t.setup.probe = probing{interval: time.Second, fall: 3, rise: 3}
}

// flap has a node's probe fail and pass in turns, some times over.
func (t *teller) flap(args []string) {
	m, half := t.machine(args[0]), t.duration(args[1])
	for range t.number(args[2]) {
		m.loseUplink(half)
		t.runFor(2 * half)
	}
}

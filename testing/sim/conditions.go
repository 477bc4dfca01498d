package sim

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
)

// condition is a passing fault of a node. None sets failuresExpected, so the operator clears nothing for it.
type condition string

const (
	// noCarrier shows in every check of an address, noDisk only where the disk is in use, and noRegistry only in a program's start.
	noCarrier  condition = "has no carrier"
	noDisk     condition = "has no path to its disks"
	noRegistry condition = "reaches no registry"
	// fullRun fails the guard's records.
	fullRun condition = "has a full run directory"
	// brokenCheck cannot tell about an address that holdfast has not raised.
	brokenCheck condition = "has a broken check"
)

var (
	conditions = []condition{noCarrier, noDisk, noRegistry, fullRun, brokenCheck}
	// lackedBy is by a resource's group.
	lackedBy = map[string]condition{"ip": noCarrier, "disk": noDisk, "app": noRegistry}
)

func (m *machine) has(c condition) bool { return slices.Contains(m.conditions, c) }

func (m *machine) beginCondition(c condition) {
	m.conditions = append(m.conditions, c)
	m.tellWatchers(c)
}

func (m *machine) endCondition(c condition) {
	if i := slices.Index(m.conditions, c); i >= 0 {
		m.conditions = slices.Delete(m.conditions, i, i+1)
	}
	m.tellWatchers(c)
}

func (m *machine) tellWatchers(c condition) {
	if m.on() {
		for _, r := range m.running {
			if c == noCarrier && r.spec.Group() == "ip" {
				r.changed()
			}
		}
	}
}

// passingFault strikes one machine or, as a switch's restart does, all of them.
func passingFault(w *world, m *machine) { w.strike(oneOf(w, conditions...), m, w.span()) }

func (w *world) strike(c condition, m *machine, span time.Duration) (victims []*machine) {
	victims = oneOf(w, []*machine{m}, w.machines)
	for _, victim := range victims {
		victim.beginCondition(c)
		w.during(victim.name, string(c), span, func() { victim.endCondition(c) })
	}
	return victims
}

// sitOutConditions strikes with nothing else. No failure may be counted, not even of the programs that die with their disks.
func (w *world) sitOutConditions() {
	for range 1 + w.random.IntN(3) {
		c, span := oneOf(w, conditions...), time.Second+w.span()
		for _, m := range w.strike(c, oneOf(w, w.machines...), span) {
			if c == noDisk {
				m.end("ends without its disk", func(r *resource) bool {
					return r.spec.Group() == "app" && !r.spec.Standby && slices.ContainsFunc(m.running, func(disk *resource) bool {
						return disk.service == r.service && disk.spec.Group() == "disk"
					})
				})
			}
		}
		w.runFor(span + w.setup.lease/6)
		w.settle("after a condition has passed")
	}
	for giveUp := w.now + 3*time.Minute; w.failure == nil && w.markLeft() != ""; w.runFor(time.Second) {
		if w.now > giveUp {
			w.fail(ComesBack, "a condition has left its mark on %s", w.markLeft())
		}
	}
}

// markLeft names a node that counts a failure, or still calls itself unfit.
func (w *world) markLeft() string {
	for _, s := range w.setup.services {
		for _, m := range w.machines {
			report, _ := w.consul.Get(kv.InstanceKey(s.path, m.name)).Record.(*cluster.Instance)
			if report != nil && (len(report.Failures) > 0 || report.Condition != "") {
				return fmt.Sprintf("%s on %s: %s %v", s.path, m.name, report.Condition, report.Failures)
			}
		}
	}
	return ""
}

// conditionedHost is the drivers on a machine that has conditions.
type conditionedHost struct{ hostPort }

func (p conditionedHost) Call(service spec.Path, instance *spec.Instance, call port.Call, done func(port.Result)) func() {
	if call.Kind != port.CallStart && call.Kind != port.CallStatus {
		return p.hostPort.Call(service, instance, call, done)
	}
	c := lackedBy[call.Resource.Group()]
	if call.Kind == port.CallStart && p.has(c) {
		p.soon(func() { done(port.Result{Err: sdk.Condition(errors.New("it " + string(c)))}) })
		return func() {}
	}
	return p.hostPort.Call(service, instance, call, func(result port.Result) {
		switch up := result.Status.State == sdk.Up; {
		case call.Kind != port.CallStatus || result.Err != nil || c == noRegistry:
		case p.has(c) && up && call.Started:
			result.Status = sdk.Status{State: sdk.Warn, Condition: "it " + string(c)}
		case c == noCarrier && p.has(c) && !up:
			result.Status.Condition = "it " + string(c)
		case c == noCarrier && p.has(brokenCheck) && !up && !call.Started:
			result.Status = sdk.Status{State: sdk.Warn, Detail: "it " + string(brokenCheck), Doubtful: true}
		}
		done(result)
	})
}

// conditionedGuard can remove records from a full directory, but write none.
type conditionedGuard struct{ guardPort }

func (p conditionedGuard) Record(service spec.Path, record *port.Record, done func(error)) {
	if record != nil && p.has(fullRun) {
		p.soon(func() { done(syscall.ENOSPC) })
		return
	}
	p.guardPort.Record(service, record, done)
}

func (p conditionedGuard) RecordLease(record *port.LeaseRecord, done func(error)) {
	if p.has(fullRun) {
		record = nil
	}
	p.guardPort.RecordLease(record, done)
}

package node

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// ErrTargetOff is the result of [Host.CheckFence] for a device that answers, and calls its target off.
var ErrTargetOff = errors.New("the device calls its target off")

type deviceID struct{ target, name string }

// deviceCheck is the periodic test of one fence device, so that a dead one is
// known before it is needed.
type deviceCheck struct {
	device  spec.FenceDevice
	nextAt  boottime.Time
	running bool
	// epoch is the target's at the last test. A device shows its wiring only while the target runs.
	epoch cluster.Epoch
	// result is nil before the first test has ended.
	result *cluster.FenceCheck
}

func compareDevices(a, b deviceID) int {
	return cmp.Or(cmp.Compare(a.target, b.target), cmp.Compare(a.name, b.name))
}

func (f *fencing) results() []cluster.FenceCheck {
	var results []cluster.FenceCheck
	for _, id := range slices.SortedFunc(maps.Keys(f.checks), compareDevices) {
		if result := f.checks[id].result; result != nil {
			results = append(results, *result)
		}
	}
	return results
}

// checks reports whether this node is the next live one after the target, by name.
func (n *Node) checks(target string) bool {
	checker := ""
	for _, member := range n.view.Live.Members {
		if member.Live() && member.Node != target && (checker == "" || checker < target && member.Node > target) {
			checker = member.Node
		}
	}
	return checker == n.config.Name
}

func (n *Node) shareOutChecks() {
	checks := map[deviceID]*deviceCheck{}
	for target, settings := range n.view.Settings().Nodes {
		if len(settings.FenceLevels) == 0 || !n.checks(target) {
			continue
		}
		for _, device := range slices.Concat(settings.FenceLevels...) {
			id := deviceID{target, device.Name}
			if check := n.fencing.checks[id]; check != nil && reflect.DeepEqual(check.device, device) {
				checks[id] = check
			} else if device.CheckInterval > 0 {
				checks[id] = &deviceCheck{device: device}
			}
		}
	}
	n.fencing.checks = checks
}

func (n *Node) checkDevices() {
	f := &n.fencing
	if f.checked != n.planned {
		f.checked = n.planned
		n.shareOutChecks()
	}
	var due []deviceID
	for id, check := range f.checks {
		target, known := n.view.Live.Member(id.target)
		joined := known && target.Live() && target.Epoch != check.epoch
		// Some devices take one session at a time.
		if !check.running && (joined || n.due(check.nextAt)) && n.fenceLock(id.target) == nil {
			due = append(due, id)
		}
	}
	slices.SortFunc(due, compareDevices)
	for _, id := range due {
		check := f.checks[id]
		check.running = true
		if target, known := n.view.Live.Member(id.target); known {
			check.epoch = target.Epoch
		}
		n.testDevice(id.target, check.device, func(err error) { n.deviceChecked(id, check, err) })
	}
}

// TestFence tests a node's devices for an operator, one after another.
func (n *Node) TestFence(target string, done func([]cluster.FenceCheck)) {
	n.handle(func() { n.testDevices(target, slices.Concat(n.fenceLevels(target)...), nil, done) })
}

func (n *Node) testDevices(target string, devices []spec.FenceDevice, results []cluster.FenceCheck, done func([]cluster.FenceCheck)) {
	if len(devices) == 0 {
		done(results)
		return
	}
	n.testDevice(target, devices[0], func(err error) {
		id := deviceID{target, devices[0].Name}
		if check := n.fencing.checks[id]; check != nil && !check.running {
			n.deviceChecked(id, check, err)
		}
		result := cluster.FenceCheck{Target: target, Device: id.name}
		if err != nil {
			result.Error = err.Error()
		}
		n.testDevices(target, devices[1:], append(results, result), done)
	})
}

// testDevice fails a device that does not answer, or that calls a running target off.
func (n *Node) testDevice(target string, device spec.FenceDevice, done func(error)) {
	id := deviceID{target, device.Name}
	before, known := n.view.Live.Member(target)
	answered := func(err error) {
		power := cluster.PowerOn
		if errors.Is(err, ErrTargetOff) {
			power, err = cluster.PowerOff, nil
		}
		conclude := func(running bool) {
			if running {
				n.noteReading(id, power)
			}
			done(cmp.Or(err, n.distrust(target, device)))
		}
		switch {
		case err != nil || power == n.latestReading(id).Power || !known || !before.Live():
			conclude(false)
		case target == n.config.Name:
			conclude(true)
		default:
			// It is a member for a lease after it has lost power, so only an answer shows that it runs.
			n.inquire([]*cluster.Member{before.Member}, target, func(answers map[string]port.Hearsay) { conclude(len(answers) > 0) })
		}
	}
	n.ports.Host.CheckFence(target, device, func(err error) { n.handle(func() { answered(err) }) })
}

// replaces reports whether a reading is later than another. Of two taken at once, the doubt wins.
func replaces(a, b cluster.FenceReading) bool {
	return a.Serial > b.Serial || a.Serial == b.Serial && a.Power == cluster.PowerOff
}

func (n *Node) latestReading(id deviceID) cluster.FenceReading {
	latest := cluster.FenceReading{Target: id.target, Device: id.name, Power: cluster.PowerOn}
	readings := slices.Clone(n.fencing.readings)
	for _, allowed := range n.view.Allowed() {
		readings = append(readings, n.view.NodeReport(allowed.Node).FenceReadings...)
	}
	for _, reading := range readings {
		if reading.Target == id.target && reading.Device == id.name && replaces(reading, latest) {
			latest = reading
		}
	}
	return latest
}

func (n *Node) noteReading(id deviceID, power cluster.Power) {
	if reading := n.latestReading(id); reading.Power != power {
		reading.Power, reading.Serial = power, reading.Serial+1
		n.fencing.readings, n.writer.stale = withReading(n.fencing.readings, reading), true
	}
}

func withReading(readings []cluster.FenceReading, reading cluster.FenceReading) []cluster.FenceReading {
	readings = slices.Clone(readings)
	for i, old := range readings {
		if old.Target == reading.Target && old.Device == reading.Device {
			readings[i] = reading
			return readings
		}
	}
	return append(readings, reading)
}

// ownReadings include those of this agent's earlier runs.
func (n *Node) ownReadings() []cluster.FenceReading {
	readings := n.view.NodeReport(n.config.Name).FenceReadings
	for _, reading := range n.fencing.readings {
		readings = withReading(readings, reading)
	}
	return readings
}

// distrust is an error from when a device has called its running target off, until it has called it on.
func (n *Node) distrust(target string, device spec.FenceDevice) error {
	if n.latestReading(deviceID{target, device.Name}).Power != cluster.PowerOff {
		return nil
	}
	return fmt.Errorf("%s: it has called %s off while that was running, and is not used until it passes a test with %[2]s running; "+
		"check its address and plug, then run `holdfast node fence %[2]s --test`", device.Name, target)
}

// levelsFor are the target's levels that would give a proof.
func (n *Node) levelsFor(target string, need spec.Proof) [][]spec.FenceDevice {
	return slices.DeleteFunc(slices.Clone(n.fenceLevels(target)), func(level []spec.FenceDevice) bool {
		return !spec.LevelProof(level).Covers(need)
	})
}

// runDevices tries the levels that would give the proof that a job needs, but for those with a device in doubt.
func (n *Node) runDevices(target string, job *fenceJob) {
	var doubt error
	levels := slices.DeleteFunc(n.levelsFor(target, job.need), func(level []spec.FenceDevice) bool {
		return slices.ContainsFunc(level, func(device spec.FenceDevice) bool {
			err := n.distrust(target, device)
			doubt = cmp.Or(doubt, err)
			return err != nil
		})
	})
	end := func(how string, err error) {
		job.ended, job.how, job.err, job.proof, n.writer.stale, n.again = n.now, how, err, job.need, true, true
		if i := slices.IndexFunc(levels, func(level []spec.FenceDevice) bool { return spec.LevelName(level) == how }); i >= 0 {
			job.level, job.proof = levels[i], spec.LevelProof(levels[i])
		}
	}
	if len(levels) == 0 && doubt != nil {
		end("", doubt)
		return
	}
	n.ports.Host.Fence(target, levels, then(n, end))
}

// doubtLevel is for a level that has reported a target off which still runs.
func (n *Node) doubtLevel(target string, level []spec.FenceDevice) {
	for _, device := range level {
		if device.Agent != "" { // no test could clear a command
			n.noteReading(deviceID{target, device.Name}, cluster.PowerOff)
		}
	}
}

func (n *Node) deviceChecked(id deviceID, check *deviceCheck, err error) {
	failedBefore := check.result != nil && check.result.Error != ""
	check.running, check.nextAt, n.writer.stale = false, n.now.Add(check.device.CheckInterval), true
	check.result = &cluster.FenceCheck{Target: id.target, Device: id.name}
	if err != nil {
		check.result.Error = cluster.Shorten(err.Error())
	}
	switch {
	case err != nil && !failedBefore:
		n.event(cluster.Event{Kind: cluster.EventFence, Message: fmt.Sprintf("%s could not fence %s: %v", id.name, id.target, err)})
	case err == nil && failedBefore:
		n.event(cluster.Event{Kind: cluster.EventFence, Message: fmt.Sprintf("%s can fence %s again", id.name, id.target)})
	}
}

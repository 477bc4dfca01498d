package fencing

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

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

// Checks are the results of this node's latest tests.
func (f *Fencer) Checks() []cluster.FenceCheck {
	var results []cluster.FenceCheck
	for _, id := range slices.SortedFunc(maps.Keys(f.checks), compareDevices) {
		if result := f.checks[id].result; result != nil {
			results = append(results, *result)
		}
	}
	return results
}

// isChecker reports whether this node is the next live one after the target, by name.
func (f *Fencer) isChecker(target string) bool {
	checker := ""
	for _, member := range f.view().Live.Members {
		if member.Live() && member.Node != target && (checker == "" || checker < target && member.Node > target) {
			checker = member.Node
		}
	}
	return checker == f.Config.Name
}

func (f *Fencer) shareOutChecks() {
	checks := map[deviceID]*deviceCheck{}
	for target, settings := range f.view().Settings().Nodes {
		if len(settings.FenceLevels) == 0 || !f.isChecker(target) {
			continue
		}
		for _, device := range slices.Concat(settings.FenceLevels...) {
			id := deviceID{target, device.Name}
			if check := f.checks[id]; check != nil && reflect.DeepEqual(check.device, device) {
				checks[id] = check
			} else if device.CheckInterval > 0 {
				checks[id] = &deviceCheck{device: device}
			}
		}
	}
	f.checks = checks
}

func (f *Fencer) checkDevices(plan *placement.Decisions) {
	if f.checked != plan {
		f.checked = plan
		f.shareOutChecks()
	}
	var due []deviceID
	for id, check := range f.checks {
		target, known := f.view().Live.Member(id.target)
		joined := known && target.Live() && target.Epoch != check.epoch
		// Some devices take one session at a time.
		if !check.running && (joined || f.Due(check.nextAt)) && f.follower.FenceLock(id.target) == nil {
			due = append(due, id)
		}
	}
	slices.SortFunc(due, compareDevices)
	for _, id := range due {
		check := f.checks[id]
		check.running = true
		if target, known := f.view().Live.Member(id.target); known {
			check.epoch = target.Epoch
		}
		f.testDevice(id.target, check.device, func(err error) { f.deviceChecked(id, check, err) })
	}
}

// TestFence tests a node's devices for an operator, one after another.
func (f *Fencer) TestFence(target string, done func([]cluster.FenceCheck)) {
	f.Handle(func() { f.testDevices(target, slices.Concat(f.fenceLevels(target)...), nil, done) })
}

func (f *Fencer) testDevices(target string, devices []spec.FenceDevice, results []cluster.FenceCheck, done func([]cluster.FenceCheck)) {
	if len(devices) == 0 {
		done(results)
		return
	}
	f.testDevice(target, devices[0], func(err error) {
		id := deviceID{target, devices[0].Name}
		if check := f.checks[id]; check != nil && !check.running {
			f.deviceChecked(id, check, err)
		}
		result := cluster.FenceCheck{Target: target, Device: id.name}
		if err != nil {
			result.Error = err.Error()
		}
		f.testDevices(target, devices[1:], append(results, result), done)
	})
}

// testDevice fails a device that does not answer, or that calls a running target off.
func (f *Fencer) testDevice(target string, device spec.FenceDevice, done func(error)) {
	id := deviceID{target, device.Name}
	before, known := f.view().Live.Member(target)
	answered := func(err error) {
		power := cluster.PowerOn
		if errors.Is(err, port.ErrTargetOff) {
			power, err = cluster.PowerOff, nil
		}
		conclude := func(running bool) {
			if running {
				f.noteReading(id, power)
			}
			done(cmp.Or(err, f.distrust(target, device)))
		}
		switch {
		case err != nil || power == f.latestReading(id).Power || !known || !before.Live():
			conclude(false)
		case target == f.Config.Name:
			conclude(true)
		default:
			// It is a member for a lease after it has lost power, so only an answer shows that it runs.
			f.member.Inquire([]*cluster.Member{before.Member}, target, func(answers map[string]port.Liveness) { conclude(len(answers) > 0) })
		}
	}
	f.Ports.Host.CheckFence(target, device, func(err error) { f.Handle(func() { answered(err) }) })
}

// replaces reports whether a reading is later than another. Of two taken at once, the doubt wins.
func replaces(a, b cluster.FenceReading) bool {
	return a.Serial > b.Serial || a.Serial == b.Serial && a.Power == cluster.PowerOff
}

func (f *Fencer) latestReading(id deviceID) cluster.FenceReading {
	latest := cluster.FenceReading{Target: id.target, Device: id.name, Power: cluster.PowerOn}
	readings := slices.Clone(f.readings)
	for _, allowed := range f.view().Allowed() {
		readings = append(readings, f.view().NodeReport(allowed.Node).FenceReadings...)
	}
	for _, reading := range readings {
		if reading.Target == id.target && reading.Device == id.name && replaces(reading, latest) {
			latest = reading
		}
	}
	return latest
}

func (f *Fencer) noteReading(id deviceID, power cluster.Power) {
	if reading := f.latestReading(id); reading.Power != power {
		reading.Power, reading.Serial = power, reading.Serial+1
		f.readings = withReading(f.readings, reading)
		f.writer.Review()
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

// Readings are what the devices have told this node. They include those of this agent's earlier runs.
func (f *Fencer) Readings() []cluster.FenceReading {
	readings := f.view().NodeReport(f.Config.Name).FenceReadings
	for _, reading := range f.readings {
		readings = withReading(readings, reading)
	}
	return readings
}

// distrust is an error from when a device has called its running target off, until it has called it on.
func (f *Fencer) distrust(target string, device spec.FenceDevice) error {
	if f.latestReading(deviceID{target, device.Name}).Power != cluster.PowerOff {
		return nil
	}
	return fmt.Errorf("%s: it has called %s off while that was running, and is not used until it passes a test with %[2]s running; "+
		"check its address and plug, then run `holdfast node fence %[2]s --test`", device.Name, target)
}

// levelsFor are the target's levels that would give a proof.
func (f *Fencer) levelsFor(target string, need spec.Proof) [][]spec.FenceDevice {
	return slices.DeleteFunc(slices.Clone(f.fenceLevels(target)), func(level []spec.FenceDevice) bool {
		return !spec.LevelProof(level).Covers(need)
	})
}

// trustedLevels are those that would give a proof, but for those with a device in doubt.
func (f *Fencer) trustedLevels(target string, need spec.Proof) (levels [][]spec.FenceDevice, doubt error) {
	levels = slices.DeleteFunc(f.levelsFor(target, need), func(level []spec.FenceDevice) bool {
		return slices.ContainsFunc(level, func(device spec.FenceDevice) bool {
			err := f.distrust(target, device)
			doubt = cmp.Or(doubt, err)
			return err != nil
		})
	})
	return levels, doubt
}

func (f *Fencer) runDevices(target string, job *fenceJob) {
	levels, doubt := f.trustedLevels(target, job.need)
	end := func(how string, err error) {
		job.ended, job.how, job.err, job.proof = f.Now(), how, err, job.need
		f.writer.Review()
		f.Again()
		if i := slices.IndexFunc(levels, func(level []spec.FenceDevice) bool { return spec.LevelName(level) == how }); i >= 0 {
			job.level, job.proof = levels[i], spec.LevelProof(levels[i])
		}
	}
	if len(levels) == 0 && doubt != nil {
		end("", doubt)
		return
	}
	f.Ports.Host.Fence(target, levels, loop.Then(f.Loop, end))
}

// doubtLevel is for a level that has reported a target off which still runs.
func (f *Fencer) doubtLevel(target string, level []spec.FenceDevice) {
	for _, device := range level {
		if device.Agent != "" { // no test could clear a command
			f.noteReading(deviceID{target, device.Name}, cluster.PowerOff)
		}
	}
}

func (f *Fencer) deviceChecked(id deviceID, check *deviceCheck, err error) {
	failedBefore := check.result != nil && check.result.Error != ""
	check.running, check.nextAt = false, f.Now().Add(check.device.CheckInterval)
	f.writer.Review()
	check.result = &cluster.FenceCheck{Target: id.target, Device: id.name}
	if err != nil {
		check.result.Error = cluster.Shorten(err.Error())
	}
	switch {
	case err != nil && !failedBefore:
		f.writer.Event(cluster.Event{Kind: cluster.EventFence, Message: fmt.Sprintf("%s could not fence %s: %v", id.name, id.target, err)})
	case err == nil && failedBefore:
		f.writer.Event(cluster.Event{Kind: cluster.EventFence, Message: fmt.Sprintf("%s can fence %s again", id.name, id.target)})
	}
}

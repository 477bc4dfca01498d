package node

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/holdfast-ha/holdfast/core/cluster"
	"github.com/holdfast-ha/holdfast/core/spec"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

type deviceID struct{ target, name string }

// deviceCheck is the periodic test of one fence device, so that a dead one is
// known before it is needed.
type deviceCheck struct {
	device  spec.FenceDevice
	nextAt  boottime.Time
	running bool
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
		// Some devices take one session at a time.
		if !check.running && n.due(check.nextAt) && n.fenceLock(id.target) == nil {
			due = append(due, id)
		}
	}
	slices.SortFunc(due, compareDevices)
	for _, id := range due {
		check := f.checks[id]
		check.running = true
		n.ports.Host.CheckFence(id.target, check.device, func(err error) { n.handle(func() { n.deviceChecked(id, check, err) }) })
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

package runner

import (
	"cmp"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// The rule that this file keeps: a disk that the service's own commands have mounted is held like any
// other. The lease alone proves nothing while it is mounted, and the service has not stopped until it is not.
// A mount that makes the service need a stronger proof waits until the slot says so.

// ownMounts are those disks.
type ownMounts struct {
	// devices are sorted.
	devices           []string
	watch, unmounting *pending
	warned            bool
	// began is when the service last left the idle phase. What was mounted before is not its own.
	began boottime.Time
	// waitingSince is when the latest mount began to wait. Those up to permittedUntil may go on.
	waitingSince, permittedUntil boottime.Time
}

func (m *ownMounts) add(devices []string) {
	if len(devices) > 0 {
		m.devices = slices.Compact(slices.Sorted(slices.Values(slices.Concat(m.devices, devices))))
		m.endWatch() // the next one is told of them
	}
}

func (m *ownMounts) endWatch() {
	m.watch.abort()
	m.watch = nil
}

// outgrowsProof reports whether the mounts need more than the file's proof, which `fencing` has not chosen.
func (r *Runner) outgrowsProof() bool { return len(r.mounts.devices) > 0 && r.spec.LeaseByDefault() }

func (r *Runner) waitingMount() (permit func()) {
	m, since := &r.mounts, r.mounts.waitingSince
	if since <= m.permittedUntil || len(m.devices) == 0 {
		return nil
	}
	return func() {
		m.permittedUntil = since
		m.endWatch() // the next one passes that on
	}
}

func (r *Runner) reconcileMounts() {
	m := &r.mounts
	switch {
	case !r.active() && (r.phase != cluster.Stopping || r.unitsStopped()):
		m.endWatch()
	case m.watch == nil:
		r.watchMounts()
	}
	if r.phase != cluster.Stopping || len(m.devices) == 0 || m.unmounting != nil || !r.unitsStopped() {
		return
	}
	// It comes last, as any resource may use the mount, and any trigger may be meant to undo it.
	r.unmount("")
}

// unmount is made again, with the reason, to wait for a disk that others use. The next node could mount that a second time.
func (r *Runner) unmount(inUse string) {
	m := &r.mounts
	call := port.Call{Kind: port.CallUnmount, Mounts: m.devices, Timeout: r.spec.Timeouts.Stop, Patient: inUse != ""}
	m.unmounting = r.track(call)
	m.unmounting.shown.Cause = cluster.Shorten(inUse)
	m.unmounting.cancel = r.env.Call(call, func(now boottime.Time, result port.Result) {
		m.unmounting = nil
		switch {
		case result.Err != nil:
			r.enter(now, cluster.StopFailed)
			r.failure = cluster.Shorten("stop failed: " + cmp.Or(inUse, describe(call, result.Err).Error()))
			r.env.Event(cluster.Event{Kind: cluster.EventFailure, Message: r.failure})
		case len(result.Mounts) > 0:
			reason := strings.Join(result.Warnings, "; ")
			r.env.Event(cluster.Event{Kind: cluster.EventWarning, Message: cluster.Shorten("its stop waits: " + reason)})
			r.unmount(reason)
		default:
			m.devices = nil
		}
	})
}

func (r *Runner) watchMounts() {
	m, watch := &r.mounts, &pending{kind: port.CallAwaitMounts}
	m.watch = watch
	call := port.Call{
		Kind: watch.kind, Mounts: m.devices, Began: m.began, MountWaitingSince: m.waitingSince, MountsPermittedUntil: m.permittedUntil,
	}
	watch.cancel = r.env.Call(call, func(_ boottime.Time, result port.Result) {
		if m.watch != watch || result.Err != nil || slices.Equal(m.devices, result.Mounts) && result.MountWaitingSince <= m.waitingSince {
			return
		}
		m.waitingSince = max(m.waitingSince, result.MountWaitingSince)
		if m.watch, m.devices = nil, result.Mounts; r.outgrowsProof() && !m.warned {
			m.warned = true
			r.env.Event(cluster.Event{Kind: cluster.EventWarning, Message: "its commands have mounted " + strings.Join(m.devices, ", ") +
				", or had a daemon do so; meanwhile a takeover needs a watchdog or a fence device"})
		}
	})
}

package runner

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// The rule that this file keeps: a disk that the service's own commands have mounted is held like any
// other. The lease alone proves nothing while it is mounted, and the service has not stopped until it is not.

// ownMounts are those disks.
type ownMounts struct {
	// devices are sorted.
	devices           []string
	watch, unmounting *pending
	warned            bool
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
func (r *Runner) outgrowsProof() bool {
	return len(r.mounts.devices) > 0 && r.spec.Proof == spec.ProofLease && !r.spec.ProofChosen
}

func (r *Runner) reconcileMounts() {
	m := &r.mounts
	switch {
	case r.active() && m.watch == nil:
		r.watchMounts()
	case !r.active():
		m.endWatch()
	}
	if r.phase != cluster.Stopping || len(m.devices) == 0 || m.unmounting != nil || !r.unitsStopped() {
		return
	}
	// It comes last, as any resource may use the mount, and any trigger may be meant to undo it.
	call := port.Call{Kind: port.CallUnmount, Mounts: m.devices, Timeout: r.spec.Timeouts.Stop}
	m.unmounting = &pending{kind: call.Kind}
	m.unmounting.cancel = r.env.Call(call, func(now boottime.Time, result port.Result) {
		if m.unmounting = nil; result.Err == nil {
			m.devices = nil
			return
		}
		r.enter(now, cluster.StopFailed)
		r.failure = cluster.Shorten("stop failed: " + describe(call, result.Err).Error())
		r.env.Event(cluster.Event{Kind: cluster.EventFailure, Message: r.failure})
	})
}

func (r *Runner) watchMounts() {
	m, watch := &r.mounts, &pending{kind: port.CallAwaitMounts}
	m.watch = watch
	watch.cancel = r.env.Call(port.Call{Kind: watch.kind, Mounts: m.devices}, func(_ boottime.Time, result port.Result) {
		if m.watch != watch || result.Err != nil || slices.Equal(m.devices, result.Mounts) {
			return
		}
		if m.watch, m.devices = nil, result.Mounts; r.outgrowsProof() && !m.warned {
			m.warned = true
			r.env.Event(cluster.Event{Kind: cluster.EventWarning, Message: "its commands have mounted " + strings.Join(m.devices, ", ") +
				"; meanwhile a takeover needs a watchdog or a fence device"})
		}
	})
}

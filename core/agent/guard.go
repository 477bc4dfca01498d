package agent

import (
	"time"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
)

type guardPort struct{ *Agent }

func (p guardPort) Extend(deadline boottime.Time, done func(time.Duration, error)) {
	p.deadline.Store(min(p.deadline.Load(), int64(deadline)))
	go func() {
		if p.guard.Mend() {
			p.log.Warn("files were removed from the run directory: writing them anew")
			p.loop.post(p.node.Recheck)
		}
		watchdog, err := p.guard.Extend(deadline)
		if err == nil {
			p.deadline.Store(int64(deadline))
		}
		p.loop.post(func() { done(watchdog, err) })
	}()
}

func (p guardPort) Record(service spec.Path, record *port.Record, done func(error)) {
	if record != nil && record.Armed {
		record.Cuts = append(record.Cuts, p.drivers.StartTriggerCut(service))
		if record.Saved.Spec.Restore != nil {
			record.Cuts = append(record.Cuts, p.drivers.RestoreCut(service))
		}
	}
	go func() {
		err := p.guard.Record(service, record)
		p.loop.post(func() { done(err) })
	}()
}

func (p guardPort) RecordLease(record *port.LeaseRecord, done func(error)) {
	go func() {
		err := p.guard.RecordLease(record)
		p.loop.post(func() { done(err) })
	}()
}

func (p guardPort) Cut() { p.guard.Cut() }

func (a *Agent) registerDriver(driver procgroup.Process) error { return a.guard.AddDriver(driver) }

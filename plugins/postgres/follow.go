package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

// admissionLimit is how long the primary may take to hear of a new node's certificate.
const admissionLimit = 3 * time.Second

func (d *driver) Detach(ctx context.Context, r sdk.Resource) error {
	return d.inTurn(r, func(s *server) error {
		brief, cancel := delegate.MostOf(ctx, inquiryLimit)
		defer cancel()
		err := s.detach(brief)
		if err == nil || ctx.Err() != nil {
			return err
		}
		sdk.Logger(ctx).Warn("killing a replica that does not let go of its primary", "error", err)
		return program.Clear(ctx, s.group)
	})
}

// detach needs to leave nothing on the disk, as every run begins without a primary.
func (s *server) detach(ctx context.Context) error {
	r, running := s.running()
	if !running {
		return program.Clear(ctx, s.group)
	}
	if r.Primary || !r.Attached {
		return nil
	}
	if s.readLock().status != "ready" {
		return errors.New("it accepts no session")
	}
	if err := s.configure(ctx, func(r *run) { r.Upstream = "" }); err != nil {
		return err
	}
	if err := s.awaitSetting(ctx, "primary_conninfo", ""); err != nil {
		return err
	}
	// It is the startup process that starts receivers. It has seen the change once it has moved on, or waits for something else.
	var first lsn
	err := until(ctx, func() (bool, error) {
		now, err := s.standing(ctx)
		if first = cmp.Or(first, now.Replayed); now.Receiver != 0 {
			_ = s.signal(now.Receiver, syscall.SIGTERM) // it may have ended
		}
		return now.Receiver == 0 && (!now.Recovering || now.Replayed > first || now.Wait != "" && now.Wait != waitStream), err
	})
	if err != nil {
		return err
	}
	return s.amendRun(func(r *run) { r.Attached = false })
}

func (d *driver) Follow(ctx context.Context, r sdk.Resource) error {
	return d.inTurn(r, func(s *server) error {
		if err := s.makeIdentity(); err != nil {
			return err
		}
		var p *source
		patience, cancel := context.WithTimeout(ctx, admissionLimit)
		defer cancel()
		err := delegate.Retry(patience, func() (err error) {
			p, err = s.reachPrimary(ctx)
			return err
		})
		if err != nil {
			return err
		}
		defer p.hangUp(ctx)
		if err := s.align(ctx, p); err != nil {
			return err
		}
		if err = s.stream(ctx, p); errors.Is(err, errStalled) {
			if err = s.clone(ctx, p, err.Error(), true); err == nil {
				err = s.stream(ctx, p)
			}
		}
		return err
	})
}

// align leaves a running replica that lies on the primary's history, and can catch up with it.
func (s *server) align(ctx context.Context, p *source) error {
	found, err := s.look()
	if err != nil {
		return err
	}
	if err := s.mayFollow(found, p); err != nil {
		s.refusal.Store(new(err.Error()))
		return err
	}
	s.refusal.Store(nil)
	shared, related := found.History.sharedUntil(p.history)
	switch {
	case found.kind == foreign:
		if err := s.takeOver(ctx, record{SystemID: found.control.SystemID, Filling: true, Filled: true, Inherited: true}); err != nil {
			return err
		}
		return s.catchUpOrClone(ctx, p)
	case found.kind == unfinished && found.Filled && (slices.Equal(found.History, p.history) || found.Inherited):
		return s.catchUpOrClone(ctx, p)
	case found.kind != whole:
		return s.clone(ctx, p, s.describe(found), true)
	case !related:
		return s.clone(ctx, p, "the primary does not descend from the last one that this copy knew", true)
	}
	if err := s.start(ctx); errors.Is(err, errStalled) {
		return s.rewind(ctx, p, shared)
	} else if err != nil {
		return err
	}
	r, _ := s.running()
	now, err := s.standing(ctx)
	if err != nil || now.streams(r) && r.Token == p.token && slices.Equal(found.History, p.history) {
		return err
	}
	if err := s.detach(ctx); err != nil {
		return err
	}
	if now, err = s.standing(ctx); err != nil {
		return err
	}
	position := max(now.Received, now.Replayed)
	if position > shared {
		if position, err = s.awaitReplay(ctx); err != nil {
			return err
		}
	}
	switch {
	case position > shared:
		return s.rewind(ctx, p, shared)
	case p.lacks(position):
		return s.clone(ctx, p, "the primary no longer has the log that this replica needs", false)
	}
	return s.saveRecord(record{SystemID: found.SystemID, History: p.history})
}

// mayFollow keeps Follow off data that is not this database's.
func (s *server) mayFollow(found dataDir, p *source) error {
	switch same := found.control.SystemID == uint64(p.SystemID); {
	case found.kind == blank, found.kind == unfinished && found.SystemID == uint64(p.SystemID):
		return nil
	case !same && found.control.SystemID != 0:
		return fmt.Errorf("%s holds another database than the primary's (system identifier %d, not %d); move it away",
			s.data, found.control.SystemID, uint64(p.SystemID))
	case !same, found.kind == foreign && !exists(s.inData(standbySignal)):
		return fmt.Errorf("%s, and is no replica of the primary; move it away", s.describe(found))
	}
	return nil
}

// stream returns once the replica receives the primary's present timeline, under the name by which it confirms commits.
func (s *server) stream(ctx context.Context, p *source) error {
	attach := p.attach(standbyName(s.Node, p.token))
	if err := s.configure(ctx, func(r *run) { attach(r); r.Joining = true }); err != nil {
		return err
	}
	if err := s.awaitStream(ctx, p, 0); err != nil {
		return err
	}
	return s.configure(ctx, func(r *run) { r.Joining = false })
}

// awaitStream also waits until the log is replayed up to goal.
func (s *server) awaitStream(ctx context.Context, p *source, goal lsn) error {
	r, _ := s.running()
	var last lsn
	moved := time.Now()
	return until(ctx, func() (bool, error) {
		now, err := s.standing(ctx)
		switch {
		case err != nil:
			return false, err
		// A receiver says that it streams before the primary has found the file.
		case now.streams(r) && now.Received >= now.Replayed && now.Replayed >= goal:
			return true, nil
		case now.Paused && s.outgrown(ctx):
			return false, errors.Join(errors.New("the replica has to restart with the primary's limits"), s.stop(ctx))
		case now.Replayed != last, now.Wait != "" && now.Wait != waitRetry && now.Wait != waitStream:
			last, moved = now.Replayed, time.Now()
		case time.Since(moved) > stallLimit:
			return false, cmp.Or(p.check(ctx), errStalled)
		}
		return false, p.check(ctx)
	})
}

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
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

const makeRole = `do $$ begin
	if not exists (select from pg_roles where rolname = '` + replicationRole + `' and rolsuper and rolreplication and rolcanlogin) then
		create role ` + replicationRole + ` superuser replication login;
	end if;
end $$`

// markLog gives a position that follows every commit so far, and that a crash cannot take back. The flush position would
// not do, as it may lie within a record that is never completed. The transaction id makes the commit flush the mark.
const markLog = "select pg_create_restore_point('holdfast') - '0/0' as position, pg_current_xact_id()::text"

func (d *driver) Promote(ctx context.Context, r sdk.Resource, grant sdk.Grant, confirming []string) error {
	return d.inTurn(r, func(s *server) error {
		found, err := s.look()
		switch {
		case err != nil:
			return err
		case found.kind == foreign && grant.Adopt && found.control.SystemID != 0:
			err = s.takeOver(ctx, record{SystemID: found.control.SystemID, Primary: true})
		case found.kind == foreign:
			return fmt.Errorf("%s; take it over with `holdfast start %s --adopt`", s.describe(found), r.Service)
		case found.kind != whole:
			return errors.New(s.describe(found))
		}
		if err != nil {
			return err
		}
		if now, running := s.running(); !running || !now.Primary || !now.History.endsWith(grant.Cluster, grant.FencingToken) {
			if err := s.prepare(ctx, grant, confirming); err != nil {
				return err
			}
		}
		if err := s.endRecovery(ctx); err != nil {
			return err
		}
		if err := errors.Join(s.keepStandbySignal(), s.exec(ctx, makeRole)); err != nil {
			return err
		}
		go s.checkpoint(context.WithoutCancel(ctx))
		if now, _ := s.running(); !slices.Equal(now.Confirming, confirming) {
			_, err = s.confirm(ctx, grant, confirming)
		}
		return err
	})
}

// checkpoint hurries the one that follows a promotion. If this primary is lost before that is over, pg_rewind up to 15 cannot rewind it.
func (s *server) checkpoint(ctx context.Context) {
	// The replicas' first connections come first, as commits wait for them.
	_ = sleep.For(ctx, time.Second)
	if c, err := s.dial(ctx); err == nil {
		_ = c.exec(ctx, "checkpoint") // the server's own goes on
		c.hangUp(ctx)
	}
}

// prepare leaves a replica that has a primary's record, and has been told to read a primary's settings.
func (s *server) prepare(ctx context.Context, grant sdk.Grant, confirming []string) error {
	if err := s.start(ctx); err != nil {
		return err
	}
	if err := s.detach(ctx); err != nil {
		return err
	}
	position, err := s.awaitReplay(ctx)
	if err == nil {
		err = s.completeFirstSegment()
	}
	if err != nil {
		return err
	}
	rec, err := s.readRecord()
	if err != nil {
		return err
	}
	rec.History, rec.Primary = rec.History.promoted(grant, position), true
	if err := s.saveRecord(rec); err != nil {
		return err
	}
	s.refusal.Store(nil)
	promoted := func(r *run) {
		r.Primary, r.Token, r.History = true, grant.FencingToken, rec.History
		r.Confirming, r.Waits = confirming, len(confirming) > 0 // as they have since the start
	}
	if r, _ := s.running(); r.Raised {
		return s.relaunchWithOwnLimits(ctx, promoted)
	}
	return s.configure(ctx, promoted)
}

// relaunchWithOwnLimits is how a limit comes down: only a primary can run with a lower one than the last primary had.
func (s *server) relaunchWithOwnLimits(ctx context.Context, promoted func(*run)) error {
	r := run{Replayed: true}
	promoted(&r)
	if err := s.launch(ctx, r); err != nil {
		return err
	}
	return until(ctx, func() (bool, error) {
		if _, running := s.running(); !running {
			return false, s.ended()
		}
		return s.readLock().status == "standby", nil
	})
}

// endRecovery does what `pg_ctl promote` does, which would look for the result only every 100 ms.
func (s *server) endRecovery(ctx context.Context) error {
	if err := s.group.Promote(); err != nil {
		return err
	}
	r, _ := s.running()
	if c, err := readControl(s.data); err != nil {
		return err
	} else if c.State != inProduction {
		if err := cmp.Or(s.putData(file{name: "promote", private: true}), s.signalServer(r, syscall.SIGUSR1)); err != nil {
			return err
		}
	}
	// The settings may come during the promotion, as a replica's let no commit through.
	if err := s.awaitSetting(ctx, historySetting, r.historyText()); err != nil {
		return err
	}
	return until(ctx, func() (bool, error) {
		if !alive(r.Process) {
			return false, s.ended()
		}
		if s.readLock().status != "ready" {
			return false, nil
		}
		now, err := query[struct{ Recovering bool }](ctx, s, "select pg_is_in_recovery() as recovering")
		return !now.Recovering, err
	})
}

func (d *driver) Confirm(ctx context.Context, r sdk.Resource, grant sdk.Grant, confirming []string) (sdk.Version, error) {
	s, err := d.open(r)
	if err != nil {
		return sdk.Version{}, err
	}
	return s.confirm(ctx, grant, confirming)
}

func (s *server) confirm(ctx context.Context, grant sdk.Grant, confirming []string) (sdk.Version, error) {
	r, running := s.running()
	if !running || !r.Primary || !r.History.endsWith(grant.Cluster, grant.FencingToken) {
		return sdk.Version{}, errors.New("the server is not the primary")
	}
	r.Confirming = confirming
	if err := s.configure(ctx, func(r *run) { r.Confirming, r.Waits = confirming, r.Waits && len(confirming) > 0 }); err != nil {
		return sdk.Version{}, err
	}
	if err := s.awaitSetting(ctx, "synchronous_standby_names", r.standbyNames()); err != nil {
		return sdk.Version{}, err
	}
	// Each sender decides for itself whether it confirms, and the checkpointer whether commits wait at all.
	err := until(ctx, func() (bool, error) {
		now, err := s.standing(ctx)
		if err != nil || slices.ContainsFunc(now.Senders, func(x sender) bool { return x.Confirms && !r.names(x.Name) }) {
			return false, err
		}
		if r.Waits || len(confirming) == 0 {
			return true, nil
		}
		return s.rests(ctx, now.Checkpointer, "CheckpointerMain", "CheckpointWriteDelay")
	})
	if err != nil {
		return sdk.Version{}, err
	}
	base, err := query[struct{ Position lsn }](ctx, s, markLog)
	if err == nil {
		err = s.configure(ctx, func(r *run) { r.Waits = len(confirming) > 0 })
	}
	return r.History.version(base.Position), err
}

// names reports whether a sender's client is one of the confirming nodes.
func (r run) names(client string) bool {
	return slices.ContainsFunc(r.Confirming, func(node string) bool { return standbyName(node, r.Token) == client })
}

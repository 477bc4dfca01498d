package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

const (
	// lingerLimit is how long other people's replication clients, and an archiver whose work the replicas do too, may hold up a stop.
	lingerLimit = time.Second
	// inquiryLimit bounds what a stop asks of a server that may hang.
	inquiryLimit = 5 * time.Second
)

func (d *driver) Stop(ctx context.Context, r sdk.Resource) error {
	s, err := d.open(r)
	if err != nil { // without its user, all that can be done
		return delegate.Terminate(ctx, procgroup.Open(r.Places.ProcessGroup), sdk.UrgentGrace)
	}
	position := s.lastPosition(ctx)
	if err := errors.Join(s.stop(ctx), program.ClearErrands(ctx, r, fillPurpose)); err != nil {
		return err
	}
	if found, err := s.look(); err == nil && found.kind == whole && position != 0 {
		found.StoppedAt = position
		_ = s.saveRecord(found.record) // without it, the position is known after the next start
	}
	return nil
}

// lastPosition detaches a replica that is about to stop. It is 0 if the position cannot be had at once.
func (s *server) lastPosition(ctx context.Context) lsn {
	if r, running := s.running(); !running || r.Primary || !r.Replayed || sdk.Urgent(ctx) {
		return 0
	}
	ctx, cancel := delegate.MostOf(ctx, inquiryLimit)
	defer cancel()
	if s.detach(ctx) != nil {
		return 0
	}
	position, _ := s.awaitReplay(ctx)
	return position
}

func (d *driver) Demote(ctx context.Context, r sdk.Resource) error {
	s, err := d.open(r)
	if err != nil {
		return d.Stop(ctx, r)
	}
	if now, running := s.running(); running && !now.Primary {
		// A server that was promoted by hand has changed its control file.
		if found, err := s.look(); err == nil && found.kind == whole {
			return nil
		}
	}
	return s.stop(ctx)
}

// stop never cancels a session, which would acknowledge a commit that still waits for a replica. Ending it does not.
func (s *server) stop(ctx context.Context) error {
	r, running := s.running()
	if running && !sdk.Urgent(ctx) {
		grace, cancel := delegate.MostOf(ctx, sdk.StopGrace(ctx))
		defer cancel()
		err := s.shutDown(grace, r)
		if errors.Is(ctx.Err(), context.Canceled) {
			return ctx.Err()
		}
		if err != nil {
			sdk.ReportKill(ctx, "killed PostgreSQL, which will replay its log: its shutdown %v", err)
		}
	}
	if c := s.idle.Swap(nil); c != nil {
		c.close()
	}
	return program.Clear(ctx, s.group)
}

// shutDown returns once the data is in order and the replicas have all of it. Processes may be left.
func (s *server) shutDown(ctx context.Context, r run) error {
	var replicas, others []procgroup.Process
	if r.Primary {
		replicas, others = s.prepareShutdown(ctx)
	}
	if err := errors.Join(s.signalServer(r, syscall.SIGINT), s.group.Signal(syscall.SIGCONT)); err != nil {
		return err
	}
	began, inOrder := time.Now(), time.Time{}
	everyNodeArchives := s.chosen()["archive_mode"] == "always"
	err := until(ctx, func() (bool, error) {
		if !alive(r.Process) {
			return true, nil
		}
		if time.Since(began) > lingerLimit {
			for _, sender := range others {
				_ = s.signal(sender.Pid, syscall.SIGTERM) // it may have ended
			}
		}
		if c, err := readControl(s.data); !r.Primary || err != nil || c.State != shutDown || slices.ContainsFunc(replicas, alive) {
			return false, nil //nolint:nilerr // the server's end tells then
		}
		if inOrder.IsZero() {
			inOrder = time.Now()
		}
		return time.Since(inOrder) >= lingerLimit && (everyNodeArchives || s.child("archiver") == 0), nil
	})
	if inOrder.IsZero() || errors.Is(err, context.Canceled) {
		return err
	}
	if s.child("archiver") != 0 {
		sdk.ReportKill(ctx, "killed PostgreSQL's archiver, so the archive may lack the last of the log: it held up the stop")
	}
	return nil
}

// prepareShutdown writes out, while clients are still served, what the shutdown would have to. It returns the senders of the log.
func (s *server) prepareShutdown(ctx context.Context) (replicas, others []procgroup.Process) {
	brief, cancel := context.WithTimeout(ctx, inquiryLimit)
	defer cancel()
	if s.exec(brief, "select") != nil {
		return nil, nil
	}
	half, cancel := context.WithTimeout(ctx, sdk.PlannedGrace/2)
	defer cancel()
	_ = s.exec(half, "checkpoint") // the shutdown makes another
	brief, cancel = context.WithTimeout(ctx, inquiryLimit)
	defer cancel()
	now, _ := s.standing(brief) // without it, they get their usual time
	for _, sender := range now.Senders {
		if process, err := procgroup.Identify(sender.Pid); err == nil && sender.Role == replicationRole && sender.State != "backup" {
			replicas = append(replicas, process)
		} else if err == nil {
			others = append(others, process)
		}
	}
	return replicas, others
}

func alive(p procgroup.Process) bool {
	alive, _ := p.Alive()
	return alive
}

// stopStray ends a server that somebody else has started on data that is, or is about to be, holdfast's.
func (s *server) stopStray(ctx context.Context) error {
	stray, found := s.postmaster()
	if !found {
		return nil
	}
	sdk.Logger(ctx).Warn("stopping a server that holdfast did not start", "pid", stray.Pid, "data_dir", s.data)
	if err := stray.Signal(syscall.SIGINT); err != nil {
		return err
	}
	if err := stray.Wait(ctx); err != nil {
		return fmt.Errorf("the server that holdfast did not start, pid %d, has not stopped: %w", stray.Pid, err)
	}
	return nil
}

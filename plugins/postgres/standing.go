package postgres

import (
	"context"
	"errors"
	"syscall"
)

const (
	// waitRetry is the wait of a replica that has no receiver, and waitStream of one that has replayed all from its receiver.
	waitRetry  = "RecoveryRetrieveRetryInterval"
	waitStream = "RecoveryWalStream"
)

// standing is what a running server says of itself.
type standing struct {
	Recovering, Paused bool
	// Startup is the process that replays the log, and Wait what it waits for.
	Startup, Receiver, Checkpointer int
	Wait                            string
	// Timeline is the one that is being streamed, if any.
	Timeline uint32
	// Received is 0 until a receiver has been started, which is not before the local log is used up.
	Received, Replayed, Flushed lsn
	Senders                     []sender
}

// sender is a process that sends the log to a client.
type sender struct {
	Pid               int
	Role, Name, State string
	Confirms          bool
	Flushed           lsn
	Lag               float64
}

// A receiver that is still connecting is not in pg_stat_wal_receiver.
const standingQuery = `select recovering, startup, wait, receiver, checkpointer,
	case when recovering then pg_is_wal_replay_paused() end as paused,
	(select received_tli from pg_stat_wal_receiver where status = 'streaming') as timeline,
	pg_last_wal_receive_lsn() - '0/0' as received, pg_last_wal_replay_lsn() - '0/0' as replayed,
	case when not recovering then pg_current_wal_flush_lsn() - '0/0' end as flushed,
	(select json_agg(s) from (select pid, usename as role, application_name as name, state, sync_priority > 0 as confirms,
		flush_lsn - '0/0' as flushed, extract(epoch from replay_lag) as lag from pg_stat_replication) s) as senders
	from (select pg_is_in_recovery() as recovering,
		max(pid) filter (where backend_type = 'startup') as startup, max(wait_event) filter (where backend_type = 'startup') as wait,
		max(pid) filter (where backend_type = 'walreceiver') as receiver, max(pid) filter (where backend_type = 'checkpointer') as checkpointer
		from pg_stat_get_activity(null)) a`

func (s *server) standing(ctx context.Context) (standing, error) {
	return query[standing](ctx, s, standingQuery)
}

func (now standing) streams(r run) bool {
	return r.Upstream != "" && now.Timeline >= max(r.Timeline, 1)
}

// usedUp reports whether a replica without a receiver has replayed all that it has, and returns the end of that.
func (s *server) usedUp(ctx context.Context, now standing) (lsn, bool, error) {
	if now.Receiver != 0 || now.Wait != waitRetry {
		return 0, false, nil
	}
	if now.Received <= now.Replayed {
		return now.Replayed, true, nil
	}
	// Either the last record is incomplete, or the replica rests before it reads the remainder. One more attempt tells.
	if err := s.signal(now.Startup, syscall.SIGHUP); err != nil {
		return 0, false, err
	}
	brief, cancel := context.WithTimeout(ctx, lingerLimit)
	defer cancel()
	if until(brief, func() (bool, error) { return s.rests(ctx, now.Startup, waitRetry) }) != nil {
		return 0, false, ctx.Err()
	}
	now, err := s.standing(ctx)
	return now.Replayed, err == nil, err
}

// awaitReplay returns the end of a detached replica's log.
func (s *server) awaitReplay(ctx context.Context) (position lsn, err error) {
	err = until(ctx, func() (done bool, _ error) {
		now, err := s.standing(ctx)
		switch {
		case err != nil:
			return false, err
		case !now.Recovering:
			return false, errors.New("the server was promoted behind holdfast's back")
		case now.Paused:
			return false, s.exec(ctx, "select pg_wal_replay_resume()")
		}
		position, done, err = s.usedUp(ctx, now)
		return done, err
	})
	return position, err
}

// position is 0 while it is not known.
func (s *server) position(ctx context.Context, r run, now standing) (lsn, error) {
	if !now.Recovering {
		return now.Flushed, nil
	}
	if r.Upstream != "" && !now.streams(r) {
		return now.Replayed, nil // what was received may end in half a record that the new primary does not have
	}
	if position, done, err := s.usedUp(ctx, now); done || err != nil {
		return position, err
	}
	if !r.Replayed && now.Received == 0 {
		return 0, nil
	}
	if r.Upstream == "" && now.Received > now.Replayed && now.Received.mayEndWithinRecord() {
		return 0, nil // it would fall back once the replay gets there
	}
	return max(now.Received, now.Replayed), nil
}

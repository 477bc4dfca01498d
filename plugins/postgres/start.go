package postgres

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

// stallLimit is how long a replica may do nothing before it counts as stuck.
const stallLimit = 10 * time.Second

var (
	errStalled = errors.New("the replica waits for log that it does not get")
	errEnded   = errors.New("the server has ended")
)

func (d *driver) Start(ctx context.Context, r sdk.Resource, _ sdk.Grant) error {
	return d.inTurn(r, func(s *server) error {
		if err := s.makeIdentity(); err != nil {
			return err
		}
		found, err := s.look()
		if err != nil || found.kind != whole {
			return err
		}
		// One that crashed amid a large transaction opens only once it has heard from a primary.
		if err := s.start(ctx); !errors.Is(err, errStalled) {
			return err
		}
		return nil
	})
}

// start returns once a whole copy runs as a replica, and knows its position.
func (s *server) start(ctx context.Context) error {
	r, running := s.running()
	if running && !r.Primary && r.Replayed {
		return nil
	}
	if !running || r.Primary {
		if err := s.launch(ctx, run{}); err != nil {
			return err
		}
	}
	if err := s.awaitOpen(ctx, nil); err != nil {
		return err
	}
	rec, err := s.readRecord()
	if rec.Primary = false; err == nil {
		err = s.saveRecord(rec)
	}
	if err != nil {
		return err
	}
	err = until(ctx, func() (bool, error) {
		now, err := s.standing(ctx)
		return now.Wait == waitRetry || now.Received > 0, err
	})
	if err != nil {
		return err
	}
	return s.configure(ctx, func(r *run) { r.Replayed = true })
}

// launch starts the server in recovery, in place of whatever runs on the data.
func (s *server) launch(ctx context.Context, r run) error {
	if err := errors.Join(s.stop(ctx), s.stopStray(ctx)); err != nil {
		return err
	}
	binary, err := s.binary("postgres", "")
	if err != nil {
		return err
	}
	rec, err := s.readRecord()
	if rec.StoppedAt = 0; err == nil {
		err = errors.Join(s.saveRecord(rec), s.makeIdentity(), s.keepStandbySignal(), s.makeSocketDir(), s.completeFirstSegment())
	}
	if err != nil {
		return err
	}
	// After a power loss, another process may have the number that is in it.
	if err := os.Remove(s.inData(lockFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := s.takeSettings(ctx); err != nil {
		return err
	}
	argv := []string{binary, "-D", s.data, "-c", "config_file=" + s.inHome(configFile)}
	if r.Primary {
		argv = append(argv, "-c", "hot_standby=off") // which frees it of its last primary's limits
	} else {
		raised, err := s.raisedLimits(ctx)
		if err != nil {
			return err
		}
		argv, r.Raised = append(argv, raised...), len(raised) > 0
	}
	r.Group = s.group.Path()
	if err := s.configure(ctx, func(old *run) { r.Peers = old.Peers; *old = r }); err != nil {
		return err
	}
	child, err := program.Command{Resource: s.Resource, Argv: argv, Promotable: true}.Spawn(ctx)
	if err != nil {
		return err
	}
	r.Process = child.Process
	return s.configure(ctx, func(old *run) { *old = r })
}

func (s *server) keepStandbySignal() error {
	if exists(s.inData(standbySignal)) {
		return nil
	}
	return s.writeData(standbySignal, nil)
}

// makeSocketDir does what the distributions' packages do at boot.
func (s *server) makeSocketDir() error {
	if _, chosen := s.parameters()["unix_socket_directories"]; chosen || exists(socketDir) {
		return nil
	}
	if err := makeDirs(socketDir); err != nil {
		return err
	}
	return os.Lchown(socketDir, s.uid, s.gid)
}

// limits must be no lower on a replica than on its primary. These are their names in the output of pg_controldata.
var limits = map[string]string{
	"max_connections": "max_connections", "max_worker_processes": "max_worker_processes", "max_wal_senders": "max_wal_senders",
	"max_prepared_xacts": "max_prepared_transactions", "max_locks_per_xact": "max_locks_per_transaction",
}

// primaryLimits are those of the primary whose log the copy has last replayed.
func (s *server) primaryLimits(ctx context.Context) (map[string]int, error) {
	output, err := s.ask(ctx, "pg_controldata", s.data)
	found := map[string]int{}
	for line := range strings.Lines(output) {
		if label, value, _ := strings.Cut(line, " setting:"); limits[label] != "" {
			found[limits[label]], _ = strconv.Atoi(strings.TrimSpace(value))
		}
	}
	return found, err
}

// raisedLimits are the arguments that let a replica start although lower limits were chosen.
func (s *server) raisedLimits(ctx context.Context) (args []string, err error) {
	needed, err := s.primaryLimits(ctx)
	chosen := s.chosen()
	for name, least := range needed {
		if value, _ := strconv.Atoi(chosen[name]); value < least {
			args = append(args, "-c", fmt.Sprintf("%s=%d", name, least))
		}
	}
	return args, err
}

func (s *server) ended() error {
	return fmt.Errorf("%w%s", errEnded, program.LastOutput(s.Resource))
}

// awaitOpen returns once the server accepts sessions. It gives up if check, unless that is nil, fails.
func (s *server) awaitOpen(ctx context.Context, check func() error) error {
	var stalled time.Duration
	last := time.Now()
	return until(ctx, func() (bool, error) {
		if _, running := s.running(); !running {
			return false, s.ended()
		}
		if s.readLock().status == "ready" {
			return true, s.exec(ctx, "select")
		}
		// A receiver that keeps failing is there for moments only.
		if step := time.Since(last); nap(s.child("startup")) != "" && s.child("walreceiver") == 0 {
			stalled += min(step, time.Second)
		} else {
			stalled = max(0, stalled-4*step)
		}
		if last = time.Now(); stalled > stallLimit {
			return false, errStalled
		}
		if check != nil {
			return false, check()
		}
		return false, nil
	})
}

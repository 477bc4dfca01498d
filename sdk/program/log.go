package program

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/logfile"
)

const (
	minLogSize = 64 << 10
	// defaultLogSize is for a resource without the keyword, whose triggers log too.
	defaultLogSize = 8 << 20
)

// openLog opens the file that commands write to directly, so that their output
// does not depend on the driver.
func openLog(ctx context.Context, r sdk.Resource, owner *syscall.Credential) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(r.Places.LogFile), 0o700); err != nil {
		return nil, err
	}
	if err := trimLog(r); err != nil {
		sdk.Logger(ctx).Warn("the log cannot be trimmed", "error", err)
	}
	log, err := os.OpenFile(r.Places.LogFile, os.O_WRONLY|os.O_APPEND|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err == nil && owner != nil {
		_ = log.Chown(int(owner.Uid), int(owner.Gid)) // only programs that reopen /dev/stdout need it
	}
	registerLog(ctx, r)
	return log, err
}

// KeepLogBounded holds the resource's log to log_size until ctx ends.
func KeepLogBounded(ctx context.Context, r sdk.Resource) {
	registerLog(ctx, r)
	ticker := time.NewTicker(logfile.Period)
	defer ticker.Stop()
	for warned := false; ; {
		if err := trimLog(r); err != nil && !warned {
			sdk.Logger(ctx).Warn("the log cannot be trimmed", "error", err)
			warned = true
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func logLimit(r sdk.Resource) int64 {
	return max(cmp.Or(r.Int("log_size"), defaultLogSize), minLogSize)
}

func trimLog(r sdk.Resource) error {
	if info, err := os.Stat(r.Places.LogFile); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() <= logLimit(r) {
		return nil
	}
	log, err := os.OpenFile(r.Places.LogFile, os.O_WRONLY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer log.Close()
	_, err = logfile.Trim(log, logLimit(r))
	return err
}

// registerLog hands the log to the guard, which keeps it while no driver does, and once it has been deleted.
func registerLog(ctx context.Context, r sdk.Resource) {
	if err := logfile.Register(r.Places.SharedRunDir, r.Places.LogFile, logLimit(r)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		sdk.Logger(ctx).Warn("the log will not be trimmed while the agent is away", "error", err)
	}
}

package program

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
)

const (
	minLogSize   = 64 << 10
	trimInterval = time.Second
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
	return log, err
}

// KeepLogBounded holds the resource's log to log_size until ctx ends.
func KeepLogBounded(ctx context.Context, r sdk.Resource) {
	ticker := time.NewTicker(trimInterval)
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

// trimLog drops the front of the log. The kernel orders that with appends, so
// no writer has to pause.
func trimLog(r sdk.Resource) error {
	limit := max(r.Int("log_size"), minLogSize)
	if info, err := os.Stat(r.Places.LogFile); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() <= limit {
		return nil
	}
	log, err := os.OpenFile(r.Places.LogFile, os.O_WRONLY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer log.Close()
	fd := int(log.Fd())
	if err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return nil // another trim is under way
	}
	var info unix.Stat_t
	if err := unix.Fstat(fd, &info); err != nil {
		return err
	}
	first, _ := unix.Seek(fd, 0, unix.SEEK_DATA)
	block := int64(info.Blksize) //nolint:unconvert // 32 bits on arm64
	cut := (info.Size - limit/2) / block * block
	if info.Size-first <= limit || cut <= 0 {
		return nil
	}
	// Only ext4, XFS and F2FS can shorten a file from the front.
	if unix.Fallocate(fd, unix.FALLOC_FL_COLLAPSE_RANGE, 0, cut) == nil {
		return nil
	}
	return unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, cut)
}

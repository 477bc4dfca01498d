// Package logfile bounds the files to which programs write their output. Programs have
// the file itself and no pipe, so nothing that befalls holdfast blocks or ends them.
package logfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// Trim cuts a file that holds more than limit to the newest half of that, and returns by how much
// its offsets have fallen. The kernel orders that with appends, so no writer has to pause.
func Trim(log *os.File, limit int64) (shift int64, err error) {
	fd := int(log.Fd())
	if err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return 0, nil // another trim is under way
	}
	defer unix.Flock(fd, unix.LOCK_UN) //nolint:errcheck // closing the file unlocks it too
	var info unix.Stat_t
	if err := unix.Fstat(fd, &info); err != nil {
		return 0, err
	}
	first, _ := unix.Seek(fd, 0, unix.SEEK_DATA)
	block := int64(info.Blksize) //nolint:unconvert // 32 bits on arm64
	cut := (info.Size - limit/2) / block * block
	if info.Size-first <= limit || cut <= 0 {
		return 0, nil
	}
	// Only ext4, XFS and F2FS can shorten a file from the front.
	if unix.Fallocate(fd, unix.FALLOC_FL_COLLAPSE_RANGE, 0, cut) == nil {
		return cut, nil
	}
	return 0, unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, cut)
}

// identity tells a file from any other, whatever becomes of its name.
type identity string

func identityOf(info fs.FileInfo) identity {
	stat := info.Sys().(*syscall.Stat_t)
	return identity(fmt.Sprintf("%d-%d", stat.Dev, stat.Ino))
}

// registry has a symbolic link for each log: its name is the file's identity, and its target "LIMIT PATH".
func registry(sharedRunDir string) string { return filepath.Join(sharedRunDir, "logs") }

// Register has the node's [Keeper] hold the file that is now at a path to a limit.
func Register(sharedRunDir, path string, limit int64) error {
	info, err := os.Lstat(path)
	if err != nil || sharedRunDir == "" {
		return err
	}
	entry, target := filepath.Join(registry(sharedRunDir), string(identityOf(info))), fmt.Sprint(limit, " ", path)
	if present, _ := os.Readlink(entry); present == target {
		return nil
	}
	if err := os.MkdirAll(registry(sharedRunDir), 0o700); err != nil {
		return err
	}
	if os.Symlink(target, entry) == nil {
		return nil
	}
	return renameio.Symlink(target, entry)
}

func readEntry(entry string) (path string, limit int64, err error) {
	target, err := os.Readlink(entry)
	if err != nil {
		return "", 0, err
	}
	number, path, _ := strings.Cut(target, " ")
	limit, err = strconv.ParseInt(number, 10, 64)
	return path, limit, err
}

// Package guard is the process that ends a node's services when its lease does,
// whatever has become of the agent, and the agent's side of it.
package guard

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// files is the guard's directory, which lasts for one boot. A new guard and a
// new agent both find in it all that their forerunners knew.
type files string

const recordSuffix = ".json"

func filesIn(runDir string) files { return files(filepath.Join(runDir, "guard")) }

func (f files) path(name string) string { return filepath.Join(string(f), name) }
func (f files) socket() string          { return f.path("socket") }
func (f files) records() string         { return f.path("records") }

func (f files) record(service spec.Path) string {
	return filepath.Join(f.records(), service.Flat()+recordSuffix)
}

// roomForStart is what a start needs of the run directory, for the drivers' records too.
const roomForStart = 64 << 10

// checkRoom refuses a service's first record if the run directory is all but full.
func (f files) checkRoom(service spec.Path) error {
	var room unix.Statfs_t
	_ = unix.Statfs(string(f), &room) // without an answer, the write will tell
	if room.Blocks == 0 || room.Bfree*uint64(room.Bsize) >= roomForStart {
		return nil
	}
	if _, err := os.Lstat(f.record(service)); err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", filepath.Dir(string(f)), unix.ENOSPC)
}

func (f files) readRecords() (map[spec.Path]*port.Record, error) {
	entries, err := os.ReadDir(f.records())
	if err != nil {
		return nil, err
	}
	records := map[spec.Path]*port.Record{}
	for _, entry := range entries {
		flat, isRecord := strings.CutSuffix(entry.Name(), recordSuffix)
		if !isRecord {
			continue
		}
		service, record := spec.PathFromFlat(flat), &port.Record{}
		text, err := os.ReadFile(f.record(service))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			err = json.Unmarshal(text, record)
		}
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", f.record(service), err)
		}
		records[service] = record
	}
	return records, nil
}

// deadlineFile is rewritten in place, so that a full disk cannot refuse it. The
// guard also holds its lock, to be the only one.
type deadlineFile struct{ *os.File }

func (f files) openDeadline() (deadlineFile, error) {
	file, err := os.OpenFile(f.path("deadline"), os.O_RDWR|os.O_CREATE, 0o600)
	return deadlineFile{file}, err
}

// replaced reports whether the directory no longer has the file that own was opened on.
func (f files) replaced(own deadlineFile) bool {
	opened, err := own.Stat()
	present, missing := os.Stat(f.path("deadline"))
	return err == nil && (errors.Is(missing, fs.ErrNotExist) || missing == nil && !os.SameFile(opened, present))
}

// read gives 0, which has passed, for a file that was never written.
func (f deadlineFile) read() boottime.Time {
	var raw [8]byte
	if _, err := f.ReadAt(raw[:], 0); err != nil {
		return 0
	}
	return boottime.Time(binary.BigEndian.Uint64(raw[:]))
}

func (f deadlineFile) write(deadline boottime.Time) error {
	_, err := f.WriteAt(binary.BigEndian.AppendUint64(nil, uint64(deadline)), 0)
	return err
}

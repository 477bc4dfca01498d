package postgres

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// A timeline's first segment begins with what its parent has in that segment. A replica receives that part a second time, and from
// then on reads only the new file. If the primary is lost in between, commits that the replica has confirmed lie hidden in the old one:
// a promotion panics, and a restart falls back to an earlier position.

// sector is the least that a disk writes whole.
const sector = 512

var segmentName = lazyregexp.New(`^[0-9A-F]{24}$`)

// pageHeader begins each page of the log. PageSize is only in a segment's first.
type pageHeader struct {
	_, _        uint16
	_           uint32
	Address     lsn
	_, _        uint32
	_           uint64
	_, PageSize uint32
}

// completeFirstSegment gives the newest timeline's first segment what it lacks of its parent's. No receiver may run.
func (s *server) completeFirstSegment() (err error) {
	s.asUser(func() { err = completeFirstSegment(s.inData("pg_wal")) })
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // the first timeline has no parent, and an old segment is removed
		return fmt.Errorf("completing the log in %s: %w", s.inData("pg_wal"), err)
	}
	return nil
}

func completeFirstSegment(dir string) error {
	files, err := os.ReadDir(dir)
	files = slices.DeleteFunc(files, func(f fs.DirEntry) bool { return !segmentName.MatchString(f.Name()) })
	if len(files) == 0 {
		return err
	}
	newest := files[len(files)-1] // a running replica may remove an older one at any moment
	timeline := newest.Name()[:8]
	parent, begin, err := readFork(dir + "/" + timeline + ".history")
	if err != nil {
		return err
	}
	info, err := newest.Info()
	if err != nil || info.Size() == 0 {
		return err
	}
	size := lsn(info.Size())
	segment := begin.segment(size)
	return fillSegment(dir+"/"+timeline+segment, fmt.Sprintf("%s/%08X%s", dir, parent, segment), begin-begin%size, int(begin%size))
}

// readFork returns the timeline from which a history file's own branches off, and where.
func readFork(path string) (parent uint32, at lsn, err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return 0, 0, err
	}
	for line := range strings.Lines(string(content)) {
		var timeline, high, low uint32
		if _, err := fmt.Sscanf(line, "%d\t%X/%X", &timeline, &high, &low); err == nil {
			parent, at = timeline, lsn(high)<<32|lsn(low)
		}
	}
	return parent, at, nil
}

// fillSegment writes only where the file has never been written, and only if the parent's has the log up to the fork.
func fillSegment(path, parentPath string, start lsn, shared int) error {
	own, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer own.Close()
	parent, err := os.Open(parentPath)
	if err != nil {
		return err
	}
	defer parent.Close()
	if shared == 0 || !holdsLogUpTo(parent, start, shared) {
		return nil
	}
	has, wanted := make([]byte, shared), make([]byte, sector)
	if _, err := own.ReadAt(has, 0); err != nil {
		return err
	}
	filled := false
	for at := 0; at < shared; at += sector {
		part := has[at:min(at+sector, shared)]
		if bytes.Count(part, []byte{0}) < len(part) {
			continue
		}
		if _, err := parent.ReadAt(wanted[:len(part)], int64(at)); err != nil {
			return err
		}
		if !bytes.Equal(part, wanted[:len(part)]) {
			if _, err := own.WriteAt(wanted[:len(part)], int64(at)); err != nil {
				return err
			}
			filled = true
		}
	}
	if !filled {
		return nil
	}
	return own.Sync()
}

// holdsLogUpTo tells a segment that was written so far from one that has only been recycled.
func holdsLogUpTo(segment *os.File, start lsn, length int) bool {
	headerAt := func(offset int) (h pageHeader, valid bool) {
		raw := make([]byte, binary.Size(h))
		if _, err := segment.ReadAt(raw, int64(offset)); err != nil {
			return h, false
		}
		_, err := binary.Decode(raw, binary.NativeEndian, &h)
		return h, err == nil && h.Address == start+lsn(offset)
	}
	first, valid := headerAt(0)
	if valid && first.PageSize > 0 {
		_, valid = headerAt((length - 1) / int(first.PageSize) * int(first.PageSize))
	}
	return valid
}

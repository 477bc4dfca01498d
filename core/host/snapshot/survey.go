package snapshot

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

// A file's change time comes from a clock that moves in ticks, and some file systems keep only its seconds.
const (
	fineTick   = 20 * time.Millisecond
	coarseTick = time.Second + fineTick
)

// survey sums up a tree. Two that are equal show that nothing has changed between them, as every change
// moves a change time. Writes within one tick and to mapped pages do not; [suspects] deals with those.
type survey struct {
	digest [sha256.Size]byte
	top    member
	// torn is set if something vanished on the way.
	torn bool
	// latest is the file, or else the directory, that changed last.
	latest string
	tick   time.Duration
}

func (s survey) matches(later survey) bool { return !s.torn && !later.torn && s.digest == later.digest }

type surveyor struct {
	survey
	part *part
	sum  hash.Hash
	// suspects is nil in a survey that only looks.
	suspects *suspects
	latestAt time.Time
}

func (p *part) survey(ctx context.Context, suspects *suspects) (survey, error) {
	s := surveyor{survey: survey{tick: fineTick}, part: p, sum: sha256.New(), suspects: suspects}
	err := s.visit(ctx, p.dir)
	s.sum.Sum(s.digest[:0])
	return s.survey, err
}

func look(path string) (stat unix.Statx_t, err error) {
	// An NFS client would answer from its cache.
	if err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, &stat); err != nil {
		return stat, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return stat, nil
}

func changedAt(stat unix.Statx_t) time.Time { return time.Unix(stat.Ctime.Sec, int64(stat.Ctime.Nsec)) }

func vanished(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ESTALE)
}

func (s *surveyor) visit(ctx context.Context, path string) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	stat, err := look(path)
	if err == nil && s.suspects != nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && s.suspects.take(s.part, path, stat) {
		stat, err = look(path)
	}
	var entries []fs.DirEntry
	if err == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		entries, err = os.ReadDir(path)
	}
	if vanished(err) && path != s.part.dir {
		s.torn = true
		return nil
	} else if err != nil {
		return err
	}
	s.note(path, stat)
	empty := true
	for _, entry := range entries {
		inner := filepath.Join(path, entry.Name())
		if inner == filepath.Join(s.part.dir, lostAndFound) {
			continue
		}
		if !s.part.omitted[inner] {
			err = s.visit(ctx, inner)
		}
		if empty = empty && s.part.omitted[inner] && !entry.IsDir(); err != nil {
			return err
		}
	}
	if path == s.part.dir {
		s.top = member{uid: stat.Uid, gid: stat.Gid, mode: uint32(stat.Mode) &^ unix.S_IFMT, empty: empty}
	}
	return nil
}

func (s *surveyor) note(path string, stat unix.Statx_t) {
	fmt.Fprintf(s.sum, "%s\x00%d %d %d\n", path, stat.Dev_major, stat.Dev_minor, stat.Ino)
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFIFO, unix.S_IFSOCK, unix.S_IFCHR, unix.S_IFBLK: // what passes through these is not data
		return
	}
	at := changedAt(stat)
	fmt.Fprintln(s.sum, stat.Size, at.UnixNano(), stat.Mtime.Sec, stat.Mtime.Nsec)
	if !at.Before(s.latestAt) {
		s.latest, s.latestAt = path, at
	}
	if path == s.part.dir && stat.Ctime.Nsec == 0 {
		s.tick = coarseTick
	}
}

// suspects are the files that have changed so lately that they may change again and keep their times.
type suspects struct {
	since time.Time
	seen  map[inode]bool
	files []suspect
}

type inode struct {
	major, minor uint32
	number       uint64
}

type suspect struct {
	part *part
	path string
}

// take moves a suspect's change time, by which restic decides what to read again. It reports whether it tried.
func (s *suspects) take(p *part, path string, stat unix.Statx_t) bool {
	id := inode{stat.Dev_major, stat.Dev_minor, stat.Ino}
	if p.inMemory || changedAt(stat).Before(s.since) {
		return false
	}
	touched, seen := s.seen[id]
	if !seen {
		file := suspect{p, path}
		times := []unix.Timespec{unix.NsecToTimespec(time.Unix(stat.Atime.Sec, int64(stat.Atime.Nsec)).UnixNano()), {Nsec: unix.UTIME_OMIT}}
		err := file.with(func(f *os.File) error {
			return unix.UtimesNanoAt(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", f.Fd()), times, 0)
		})
		touched = err == nil
		s.seen[id], s.files = touched, append(s.files, file)
	}
	p.reread = p.reread || !touched // as an append-only file cannot be
	return !seen
}

// with follows no link out of the part, which the service's users may have put there.
func (s suspect) with(do func(*os.File) error) error {
	root, err := os.OpenRoot(s.part.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	file, err := root.OpenFile(s.path[len(s.part.dir)+1:], os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	return do(file)
}

// settle makes the next write to each suspect move its times: one to a mapped page does only if the page is clean.
func (s *suspects) settle(ctx context.Context, tick time.Duration) error {
	if len(s.files) == 0 {
		return nil
	}
	if err := sleep.For(ctx, tick); err != nil {
		return err
	}
	const wholly = unix.SYNC_FILE_RANGE_WAIT_BEFORE | unix.SYNC_FILE_RANGE_WRITE | unix.SYNC_FILE_RANGE_WAIT_AFTER
	for _, file := range s.files {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		err := file.with(func(f *os.File) error { return unix.SyncFileRange(int(f.Fd()), 0, 0, wholly) })
		// restic will wait for a file whose lease is being broken, and reports one that cannot be read.
		if errors.Is(err, unix.EIO) {
			return fmt.Errorf("writing out %s: %w", file.path, err)
		}
	}
	return nil
}

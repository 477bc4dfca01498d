package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/durable"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

const (
	// stagingDir is where a new data directory is made, so that the old one stays until that is complete.
	stagingDir = "new"
	// Of the copies that are set aside, only the last that holdfast made is kept, and all that it did not make.
	divergedPrefix  = "diverged-"
	inheritedPrefix = "inherited-"
)

var (
	firstSegment = lazyregexp.New(`START WAL LOCATION: .*\(file ([0-9A-F]{24})\)`)
	anyPosition  = lazyregexp.New(`\b([0-9A-F]{1,8})/([0-9A-F]{1,8})\b`)
)

// fork is where pg_rewind says that the servers diverged, or the last position of all. It goes by the timelines' numbers. So it
// misses the fork if a primary restarted in place and was lost before its heir had heard of the new timeline.
func fork(output string) lsn {
	halves := anyPosition.FindStringSubmatch(output)
	if halves == nil {
		return ^lsn(0)
	}
	high, _ := strconv.ParseUint(halves[1], 16, 32)
	low, _ := strconv.ParseUint(halves[2], 16, 32)
	return lsn(high<<32 | low)
}

// rewind undoes what the copy has beyond the primary's history: commits that nobody confirmed.
func (s *server) rewind(ctx context.Context, p *source, shared lsn) error {
	defer s.doing(ctx, "rewinding to the primary on "+p.node)()
	// Until each has made a checkpoint, its control file hides from pg_rewind how far it has got.
	_ = s.exec(ctx, "checkpoint") // it may accept no session
	if err := p.exec(ctx, "checkpoint"); err != nil {
		return fmt.Errorf("asking the primary on %s for a checkpoint: %w", p.node, err)
	}
	if err := s.stop(ctx); err != nil {
		return err
	}
	if err := s.saveRecord(record{SystemID: uint64(p.SystemID), Filling: true}); err != nil {
		return err
	}
	output, err := s.fillWith(ctx, "pg_rewind", "", "--target-pgdata", s.data, "--source-server", p.conninfo, "--no-ensure-shutdown")
	if err == nil && fork(output) > shared {
		err = errors.New("this copy and the primary have each begun a timeline of the same number")
	}
	label, _ := readWithin(s.data, "backup_label") // there is none if nothing had to be undone
	if first := firstSegment.FindStringSubmatch(string(label)); err == nil && first != nil && !exists(s.inData("pg_wal/"+first[1])) {
		err = errors.New("the log since the last common checkpoint is gone")
	}
	if err != nil {
		if gone := p.check(ctx); gone != nil {
			return gone
		}
		return s.clone(ctx, p, "the rewind failed: "+err.Error(), true)
	}
	if err := s.saveRecord(p.filled()); err != nil {
		return err
	}
	return s.catchUpOrClone(ctx, p)
}

func (p *source) filled() record {
	return record{SystemID: uint64(p.SystemID), History: p.history, Filling: true, Filled: true}
}

func (s *server) catchUpOrClone(ctx context.Context, p *source) error {
	p.keepLog(ctx)
	err := s.catchUp(ctx, p)
	rec, _ := s.readRecord()
	if errors.Is(err, errStalled) || errors.Is(err, errEnded) && (!rec.Fresh || !slices.Equal(rec.History, p.history)) {
		return s.clone(ctx, p, "it cannot catch up: "+err.Error(), true)
	}
	return err
}

// clone replaces the copy by a new one. The old one is set aside if it may hold what the primary does not.
func (s *server) clone(ctx context.Context, p *source, reason string, keep bool) error {
	sdk.Logger(ctx).Info("a new copy is needed", "reason", reason)
	defer s.doing(ctx, "copying the data from "+p.node)()
	staging, err := s.stage()
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	_, err = s.fillWith(ctx, "pg_basebackup", strconv.Itoa(p.Version),
		"--pgdata", staging, "--dbname", p.conninfo, "--checkpoint=fast", "--wal-method=stream", "--no-manifest", "--no-password")
	if err != nil {
		return err
	}
	p.keepLog(ctx)
	if err := errors.Join(p.check(ctx), s.stop(ctx)); err != nil {
		return err
	}
	rec := p.filled()
	rec.Fresh = true
	if err := s.install(ctx, rec, keep); err != nil {
		return err
	}
	return s.catchUp(ctx, p)
}

func (s *server) stage() (string, error) {
	home, err := s.openHome()
	if err != nil {
		return "", err
	}
	defer home.Close()
	return s.inHome(stagingDir), cmp.Or(home.RemoveAll(stagingDir), home.Mkdir(stagingDir, 0o700), home.Lchown(stagingDir, s.uid, s.gid))
}

// install puts the staged directory in the place of the data directory, if that is still empty or holdfast's own.
func (s *server) install(ctx context.Context, rec record, keep bool) error {
	old, err := s.look()
	switch {
	case err != nil:
		return err
	case old.kind == foreign:
		return errors.New(s.describe(old))
	case old.kind != blank:
		if err := s.stopStray(ctx); err != nil {
			return err
		}
		// A new copy that never caught up has nothing of its own, and must not displace the one that was set aside for it.
		untouched := old.Fresh && exists(s.inData(standbySignal))
		if err := s.retire(ctx, old, keep && !untouched); err != nil {
			return err
		}
	}
	if err := os.RemoveAll(s.inHome(adoptedFile)); err != nil {
		return err
	}
	if err := s.saveRecord(rec); err != nil {
		return err
	}
	// Unlike os.Rename, this replaces an empty directory.
	if err := syscall.Rename(s.inHome(stagingDir), s.data); err != nil {
		return fmt.Errorf("moving the new data to %s: %w", s.data, err)
	}
	return durable.SyncDir(filepath.Dir(s.data))
}

func (s *server) retire(ctx context.Context, old dataDir, keep bool) error {
	if !keep {
		// Out of its place first, so that half of it is never taken for foreign data.
		path := s.inHome("discarded")
		return cmp.Or(os.RemoveAll(path), os.Rename(s.data, path), os.RemoveAll(path))
	}
	earlier, name := s.setAside(), divergedPrefix
	if old.Inherited || s.adopted(old) {
		name = inheritedPrefix
	}
	path := s.inHome(name + time.Now().UTC().Format("20060102T150405.000Z"))
	if err := os.Rename(s.data, path); err != nil {
		return err
	}
	sdk.Logger(ctx).Warn("the old copy is set aside", "path", path)
	for _, other := range earlier {
		if strings.HasPrefix(filepath.Base(other), divergedPrefix) {
			if err := os.RemoveAll(other); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *server) setAside() (paths []string) {
	entries, _ := os.ReadDir(s.home) // there may be none
	for _, prefix := range []string{inheritedPrefix, divergedPrefix} {
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), prefix) {
				paths = append(paths, s.inHome(entry.Name()))
			}
		}
	}
	return paths
}

// catchUp makes a filled copy whole. It confirms nothing meanwhile, as it could not be promoted.
func (s *server) catchUp(ctx context.Context, p *source) error {
	defer s.doing(ctx, "catching up with the primary on "+p.node)()
	var r run
	p.attach(s.Node + " (catching up)")(&r)
	if err := s.launch(ctx, r); err != nil {
		return err
	}
	err := s.awaitOpen(ctx, func() error { return p.check(ctx) })
	if err == nil {
		err = s.awaitStream(ctx, p, 0)
	}
	var goal lsn
	if err == nil {
		goal, err = p.position(ctx)
	}
	if err == nil {
		err = s.awaitStream(ctx, p, goal)
	}
	if err == nil {
		err = cmp.Or(s.detach(ctx), s.configure(ctx, func(r *run) { r.Replayed = true }))
	}
	if err != nil {
		return errors.Join(err, program.Clear(context.WithoutCancel(ctx), s.group))
	}
	return s.saveRecord(record{SystemID: uint64(p.SystemID), History: p.history})
}

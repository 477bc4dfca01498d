package snapshot

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/program"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

const (
	// Each pass reads what has changed during the one before, so they get shorter.
	livePasses, pausedPasses = 3, 3
	// shortPass is not worth another with the programs running.
	shortPass     = 5 * time.Second
	parallelParts = 4
	// exitIncomplete is restic's status when it has saved all but some files.
	exitIncomplete = 3
)

var needRestic = program.Need{
	Argv: []string{"restic", "version"}, Before: "restic", Least: "0.10", Why: "reports success when it has left files out",
}

// lostAndFound belongs to the file system, and is neither saved nor counted as data.
const lostAndFound = "lost+found"

// Source is what a snapshot is made of.
type Source struct {
	ID      string
	Service spec.Path
	Node    string
	// File is the service's, as it was applied.
	File      string
	Resources []spec.Resource
	// Exclude has the ids and paths that are to be left out.
	Exclude []string
	// Verify fails unless a resource's directory shows its data.
	Verify func(context.Context, *spec.Resource) error
	// Paused does work while the service's programs stand still, as far as they can be made to.
	Paused func(ctx context.Context, work func(context.Context) error) error
}

// PauseError says that the programs could not be kept standing for long enough.
type PauseError time.Duration

func (e PauseError) Error() string {
	return fmt.Sprintf("saving what keeps changing takes longer than snapshot_pause, %s; raise that, or stop the programs first",
		time.Duration(e))
}

// changedError says that a pass is not of one instant.
type changedError struct{ resource, path string }

func (e changedError) Error() string {
	return fmt.Sprintf("%s: %s keeps changing, and what changes it is not paused; stop that first, or add the path to snapshot_exclude",
		e.resource, e.path)
}

// part is one resource's directory while it is being saved.
type part struct {
	resource, dir string
	// omitted are paths beneath dir. Of a directory among them, the name is saved.
	omitted map[string]bool
	// inMemory file systems take no notice of writes to mapped pages.
	inMemory bool

	// saved is restic's id of the last pass, or at first of the last snapshot.
	saved string
	// reread is set if equal times do not show that a file is as saved.
	reread bool
	// held is the survey before the last pass, and exact says that the one after it was the same.
	held  survey
	exact bool
}

// Create makes a snapshot.
func (r Repository) Create(ctx context.Context, source Source) error {
	ctx, cancel := context.WithTimeoutCause(ctx, r.Timeout, program.TimeoutError(r.Timeout))
	defer cancel()
	_, err := abandonable(ctx, func() (struct{}, error) { return struct{}{}, r.create(ctx, source) })
	return err
}

func (r Repository) create(ctx context.Context, source Source) error {
	if err := errors.Join(needRestic.Check(ctx), source.verify(ctx)); err != nil {
		return err
	}
	parts, err := source.parts()
	if err != nil {
		return err
	}
	earlier, err := r.List(ctx, source.Service)
	if errors.Is(err, errNoRepository) {
		// It is not made here: two nodes might at once, or where a mount is missing.
		return fmt.Errorf("%w; if it is new, run `holdfast snapshot init --store %s`", err, r.Name)
	} else if err != nil {
		return err
	}
	for _, p := range parts {
		var system unix.Statfs_t
		if err := unix.Statfs(p.dir, &system); err != nil {
			return fmt.Errorf("%s: looking at %s: %w", p.resource, p.dir, err)
		}
		p.inMemory = uint32(system.Type) == unix.TMPFS_MAGIC || uint32(system.Type) == unix.RAMFS_MAGIC
		for _, s := range earlier {
			if m := s.members[p.resource]; s.exact && m.data != "" {
				p.saved = m.data
			}
		}
	}
	s := saver{Repository: r, parts: parts, backup: []string{
		"backup", "--quiet", "--host=" + source.Service.Flat(),
		"--tag=" + ownTag, "--tag=" + idTag + source.ID, "--tag=" + serviceTag + string(source.Service), "--tag=" + nodeTag + source.Node,
	}}
	if err := s.converge(ctx, source); err != nil {
		return err
	}
	if err := source.verify(ctx); err != nil {
		return err
	}
	file := slices.Concat(s.backup, []string{"--stdin", "--stdin-filename=" + fileName, "--tag=" + fileTag})
	for _, p := range parts {
		if file = append(file, "--tag="+p.held.top.tag(p.resource)); !p.held.top.empty {
			file = append(file, "--tag="+partTag+p.resource+":"+p.saved)
		}
	}
	_, err = r.run(ctx, invocation{args: file, input: source.File})
	return err
}

func (s Source) verify(ctx context.Context) error {
	for i := range s.Resources {
		if r := &s.Resources[i]; r.DataDir != "" && !s.excludes(r) {
			if err := s.Verify(ctx, r); err != nil {
				return fmt.Errorf("%s: %w", r.ID, err)
			}
		}
	}
	return nil
}

// saver makes passes over the parts until one finds that none has changed from its beginning to its end.
type saver struct {
	Repository
	parts  []*part
	backup []string
	// flushed is when the last flush began: what has not changed since has no dirty mapped page.
	flushed time.Time
}

func (s *saver) converge(ctx context.Context, source Source) error {
	var changed changedError
	for range livePasses {
		began := time.Now()
		err := s.pass(ctx, func(ctx context.Context, work func(context.Context) error) error { return work(ctx) })
		if err != nil && !errors.As(err, &changed) {
			return err
		}
		if err == nil && !slices.ContainsFunc(s.parts, func(p *part) bool { return p.inMemory }) {
			return nil
		}
		if time.Since(began) < shortPass {
			break
		}
	}
	for range pausedPasses {
		if err := s.pass(ctx, source.Paused); !errors.As(err, &changed) {
			return err
		}
	}
	return changed
}

func (s *saver) pass(ctx context.Context, around func(context.Context, func(context.Context) error) error) error {
	tick := fineTick
	for _, p := range s.parts {
		tick = max(tick, p.held.tick)
	}
	// A change time that is moved must differ from what restic has seen.
	if err := sleep.For(ctx, tick); err != nil {
		return err
	}
	since := s.flushed
	if s.flushed = time.Now(); since.IsZero() {
		since = s.flushed
	}
	for _, p := range s.parts {
		if err := flush(p.dir); err != nil {
			return fmt.Errorf("%s: %w", p.resource, err)
		}
	}
	return around(ctx, func(ctx context.Context) error {
		return s.saveAll(ctx, &suspects{since: since.Add(-coarseTick), seen: map[inode]bool{}})
	})
}

// saveAll surveys all parts before it saves any, and again when it has saved all.
func (s *saver) saveAll(ctx context.Context, suspects *suspects) error {
	tick := fineTick
	for _, p := range s.parts {
		before, err := p.survey(ctx, suspects)
		if err != nil {
			return fmt.Errorf("%s: %w", p.resource, err)
		}
		p.exact = p.exact && !p.inMemory && !p.reread && p.held.matches(before)
		p.held, tick = before, max(tick, before.tick)
	}
	if err := suspects.settle(ctx, tick); err != nil {
		return err
	}
	failures := make([]error, len(s.parts))
	var saving errgroup.Group
	saving.SetLimit(parallelParts)
	for i, p := range s.parts {
		saving.Go(func() error {
			if !p.exact && !p.held.top.empty {
				failures[i] = s.save(ctx, p)
			}
			return nil
		})
	}
	_ = saving.Wait() // each has its own error
	var changed error
	for i, p := range s.parts {
		after, err := p.survey(ctx, nil)
		p.exact = p.held.matches(after)
		var exit *exec.ExitError
		// Before 0.18, a file that vanishes is an error to restic; so is a directory that has become empty.
		excused := !p.exact && errors.As(failures[i], &exit) && (exit.ExitCode() == exitIncomplete || after.top.empty)
		if err == nil && !excused {
			err = failures[i]
		}
		if err != nil {
			return fmt.Errorf("%s: %w", p.resource, err)
		}
		if !p.exact {
			changed = changedError{p.resource, after.latest}
		}
	}
	return changed
}

// Init makes the repository, and fails if there is one.
func (r Repository) Init(ctx context.Context) error {
	_, err := r.run(ctx, invocation{args: []string{"init", "--quiet"}})
	return err
}

var globSigns = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)

func (s *saver) save(ctx context.Context, p *part) error {
	args := slices.Concat(s.backup, []string{"--json", "--tag=" + resourceTag + p.resource})
	if p.saved == "" || p.reread || p.inMemory {
		args = append(args, "--force")
	} else {
		args = append(args, "--parent="+p.saved)
	}
	for _, path := range slices.Sorted(maps.Keys(p.omitted)) {
		pattern := globSigns.Replace(path)
		if info, err := os.Lstat(path); err == nil && info.IsDir() {
			pattern += "/*"
		}
		args = append(args, "--exclude="+pattern)
	}
	args = append(args, "--exclude="+globSigns.Replace(filepath.Join(p.dir, lostAndFound)), ".")
	output, err := s.run(ctx, invocation{args: args, dir: p.dir})
	p.saved, p.reread = "", false
	for line := range bytes.Lines(output) {
		var summary struct {
			ID string `json:"snapshot_id"`
		}
		if json.Unmarshal(line, &summary) == nil && resticIDPrefix.MatchString(summary.ID) {
			p.saved = summary.ID
		}
	}
	if err == nil && p.saved == "" {
		return errors.New("restic did not say which snapshot it made")
	}
	return err
}

// blank reports whether a directory is as provisioning leaves it.
func blank(dir string) (bool, error) {
	listing, err := os.Open(dir)
	if err != nil {
		return false, err
	}
	defer listing.Close()
	names, err := listing.Readdirnames(2)
	if errors.Is(err, io.EOF) {
		return true, nil
	}
	return slices.Equal(names, []string{lostAndFound}), err
}

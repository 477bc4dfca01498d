package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/spec"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

// lostAndFound belongs to the file system, and is neither saved nor counted as data.
const lostAndFound = "lost+found"

// Source is what a snapshot is made of.
type Source struct {
	ID      string
	Service spec.Path
	Node    string
	// File is the service's, as it was applied.
	File      string
	Resources []*spec.Resource
	// Verify fails unless a resource's directory shows its data.
	Verify func(context.Context, *spec.Resource) error
}

// Create makes a snapshot.
func (r Repository) Create(ctx context.Context, source Source) error {
	ctx, cancel := context.WithTimeoutCause(ctx, r.Timeout, program.TimeoutError(r.Timeout))
	defer cancel()
	_, err := abandonable(ctx, func() (struct{}, error) { return struct{}{}, r.create(ctx, source) })
	return err
}

func (r Repository) create(ctx context.Context, source Source) error {
	// With the service as the host, restic finds the last snapshot whichever node made it.
	backup := []string{"backup", "--quiet", "--host=" + source.Service.Flat(),
		"--tag=" + ownTag, "--tag=" + idTag + source.ID, "--tag=" + serviceTag + string(source.Service), "--tag=" + nodeTag + source.Node}
	file := slices.Concat(backup, []string{"--stdin", "--stdin-filename=" + fileName, "--tag=" + fileTag})
	for _, resource := range source.Resources {
		var saved member
		err := source.Verify(ctx, resource)
		if err == nil {
			saved, err = r.save(ctx, append(slices.Clip(backup), "--tag="+resourceTag+resource.ID), resource.DataDir)
		}
		if err == nil {
			err = source.Verify(ctx, resource)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", resource.ID, err)
		}
		file = append(file, "--tag="+saved.tag(resource.ID))
	}
	return r.write(ctx, invocation{args: file, input: source.File})
}

func (r Repository) write(ctx context.Context, call invocation) error {
	_, err := r.run(ctx, call)
	if !errors.Is(err, errNoRepository) {
		return err
	}
	// It is not made here: two nodes might at once, or where a mount is missing.
	return fmt.Errorf("%w; if it is new, run `holdfast snapshot init --store %s`", err, r.Name)
}

// Init makes the repository, and fails if there is one.
func (r Repository) Init(ctx context.Context) error {
	_, err := r.run(ctx, invocation{args: []string{"init", "--quiet"}})
	return err
}

var globSigns = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)

// save leaves out what is mounted beneath dir. restic's --one-file-system would lose Btrfs subvolumes too.
func (r Repository) save(ctx context.Context, args []string, dir string) (member, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return member{}, err
	}
	var top unix.Stat_t
	if err := unix.Stat(dir, &top); err != nil {
		return member{}, fmt.Errorf("looking at %s: %w", dir, err)
	}
	saved := member{uid: top.Uid, gid: top.Gid, mode: top.Mode &^ unix.S_IFMT}
	if saved.empty, err = blank(dir); err != nil || saved.empty {
		return saved, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	if err != nil {
		return saved, err
	}
	for _, mount := range mounts {
		if mount.Mountpoint != dir {
			args = append(args, "--exclude="+globSigns.Replace(mount.Mountpoint)+"/*")
		}
	}
	args = append(args, "--exclude="+globSigns.Replace(filepath.Join(dir, lostAndFound)), ".")
	return saved, r.write(ctx, invocation{args: args, dir: dir})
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

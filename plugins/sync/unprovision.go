package sync

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/plugins/internal/receipt"
	"github.com/holdfast-ha/holdfast/sdk"
)

// arrival says how a node came by its copy. The node that had the files first has none, and a sync never destroys those.
type arrival struct {
	// Landings are where the copy is.
	Landings []string `json:"landings,omitempty"`
	// Overlaid is set if the node had files of its own there before.
	Overlaid bool `json:"overlaid,omitempty"`
	// Selective is set if the last receive may have left files in place that the sender lacks.
	Selective bool `json:"selective,omitempty"`
	// FileSystems has the one that each landing was on at the last receive.
	FileSystems map[string]string `json:"file_systems,omitempty"`
}

// arrivalAt is the lineage's once a receive to these paths has been committed.
func (l lineage) arrivalAt(ctx context.Context, r sdk.Resource, landings []string) (arrival, error) {
	next := arrival{Landings: landings, Overlaid: l.Arrival.Overlaid, Selective: isSelective(r), FileSystems: map[string]string{}}
	if len(l.Arrival.Landings) == 0 {
		var err error
		if next.Overlaid, err = hasFiles(ctx, landings); err != nil || next.Overlaid && len(l.Line) > 0 {
			return arrival{}, err
		}
	}
	table, err := mountinfo.GetMounts(nil)
	for _, path := range landings {
		next.FileSystems[path] = fileSystemOf(table, path)
	}
	return next, err
}

func isSelective(r sdk.Resource) bool {
	deletes := !r.Bool("reset_options") ||
		hasOption(r, "--delete", "--del", "--delete-before", "--delete-during", "--delete-delay", "--delete-after")
	return !deletes || hasOption(r, filterOptions...)
}

// fileSystemOf identifies the mount that holds a path by its top directory, since a device's number may change at a reboot.
func fileSystemOf(table []*mountinfo.Info, path string) string {
	point := "/"
	for _, m := range table {
		if within(path, m.Mountpoint) && len(m.Mountpoint) > len(point) {
			point = m.Mountpoint
		}
	}
	identity, _ := receipt.OfDirectory(point) // the copy cannot be read then either
	return identity
}

// isKept reports whether a path lies in or over the data of a resource with unprovision = false.
func isKept(r sdk.Resource, path string) bool {
	return slices.ContainsFunc(r.Siblings, func(s sdk.Resource) bool {
		places := append(s.Words("src"), mountPointOf(s), s.String("path"), s.String("dev"), s.String("file"))
		return s.String("unprovision") == "false" && slices.Contains([]string{"fs", "disk", "sync"}, s.Group()) &&
			slices.ContainsFunc(places, func(place string) bool { return filepath.IsAbs(place) && overlap(resolve(path), resolve(place)) })
	})
}

// receivedCopy leaves out what is to be kept, and what lies on a file system of the service, which that resource destroys.
func (h history) receivedCopy(r sdk.Resource) []string {
	return slices.DeleteFunc(slices.Clone(h.own(r).Arrival.Landings), func(path string) bool {
		return len(mountsOf(r, path, within)) > 0 || isKept(r, path)
	})
}

// Provision has nothing to make: the first sync brings the copy.
func (*driver) Provision(context.Context, sdk.Resource, bool) (bool, error) { return false, nil }

// Unprovision removes the copy that syncs have brought to this node, and what they have set aside. A backup stays.
func (d *driver) Unprovision(ctx context.Context, r sdk.Resource, _ bool) error {
	unlock, err := lock(ctx, r, true)
	if err != nil {
		return err
	}
	defer unlock()
	h, err := readHistory(r)
	if err != nil {
		return err
	}
	if !isMirror(r) {
		if len(h.Backup.Line) > 0 {
			sdk.Logger(ctx).Warn("keeping a backup", "path", r.String("dst"))
		}
		return nil
	}
	landings := h.receivedCopy(r)
	for _, path := range landings {
		if err := checkRemovable(ctx, r, path, h.own(r).Arrival); err != nil {
			return fmt.Errorf("%w; remove the copy in %s yourself, or set unprovision = false in [%s] to keep it", err, path, r.ID)
		}
	}
	for _, path := range landings {
		if err := removeCopy(path); err != nil {
			return err
		}
	}
	if i := slices.IndexFunc(r.Words("src"), func(path string) bool { return isKept(r, path) }); i >= 0 {
		sdk.Logger(ctx).Warn("keeping a copy, as a resource there has unprovision = false", "path", r.Words("src")[i])
		return nil // with its history, and what was set aside from it
	}
	// Until the history has gone too, it shows a copy that is half removed to be partial.
	for _, path := range slices.Concat(h.SetAside, []string{workOf(r)}) {
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	}
	for _, path := range landings {
		_ = unix.Rmdir(path) // a mount point stays
	}
	_, err = d.ledger.change(r, func(h *history) {
		if h.Receive = nil; len(landings) > 0 {
			*h = history{}
		}
	})
	return errors.Join(err, forgetArrivals(r))
}

func checkRemovable(ctx context.Context, r sdk.Resource, path string, came arrival) error {
	if r.Has("dstfs") {
		if err := checkMounted(r.String("dstfs")); err != nil {
			return err
		}
	}
	filled, err := hasFiles(ctx, []string{path})
	if err != nil {
		return err
	}
	table, err := mountinfo.GetMounts(nil)
	if err != nil {
		return err
	}
	beneath := slices.IndexFunc(table, func(m *mountinfo.Info) bool { return m.Mountpoint != path && within(m.Mountpoint, path) })
	covered := slices.ContainsFunc(table, func(m *mountinfo.Info) bool { return m.Mountpoint == path })
	switch {
	case beneath >= 0:
		return fmt.Errorf("a file system is mounted at %s", table[beneath].Mountpoint)
	case resolve(filepath.Dir(path)) != filepath.Dir(path):
		return fmt.Errorf("%s has become a symbolic link", filepath.Dir(path))
	case (filled || covered) && fileSystemOf(table, path) != came.FileSystems[path]:
		return fmt.Errorf("%s is on another file system than at the last sync", path)
	case !filled || inMadeDirectory(r, path):
		return nil
	case came.Overlaid:
		return fmt.Errorf("%s had files of its own before the first sync", r.Node)
	case came.Selective || isSelective(r):
		return fmt.Errorf("the sync's options leave files out, so some may be %s's own", r.Node)
	}
	return nil
}

// inMadeDirectory reports whether a path is in a directory that holdfast has made for the service, and is about to remove.
func inMadeDirectory(r sdk.Resource, path string) bool {
	return slices.ContainsFunc(r.Siblings, func(s sdk.Resource) bool {
		if s.Group() != "fs" || s.Type != "directory" || !within(path, resolve(s.String("path"))) {
			return false
		}
		made, err := receipt.OfDirectory(filepath.Clean(s.String("path")))
		return err == nil && receipt.HasLike(filepath.Join(filepath.Dir(r.Places.StateDir), s.ID), made)
	})
}

// removeCopy removes a file, or empties a directory.
func removeCopy(path string) error {
	d, err := openDirectory(path)
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return os.Remove(path)
	} else if err != nil {
		return unlessGone(err)
	}
	defer d.Close()
	names, err := d.Readdirnames(0)
	for _, name := range slices.DeleteFunc(names, ignored) {
		err = errors.Join(err, os.RemoveAll(d.at(name)))
	}
	return placed(path, err)
}

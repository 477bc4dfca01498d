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

	"github.com/holdfast-ha/holdfast/sdk"
)

// arrival says how a node came by its copy. The node that had the files first has none, and a sync never destroys those.
type arrival struct {
	// Landings are where the copy is.
	Landings []string `json:"landings,omitempty"`
	// Overlaid is set if the node had files of its own there before.
	Overlaid bool `json:"overlaid,omitempty"`
}

// arrivalAt is the lineage's once a receive to these paths has been committed.
func (l lineage) arrivalAt(ctx context.Context, landings []string) (arrival, error) {
	if len(l.Arrival.Landings) > 0 {
		return arrival{landings, l.Arrival.Overlaid}, nil
	}
	filled, err := hasFiles(ctx, landings)
	if filled && len(l.Line) > 0 {
		return arrival{}, err
	}
	return arrival{landings, filled}, err
}

// receivedCopy leaves out what lies on a file system of the service, which that resource destroys.
func (h history) receivedCopy(r sdk.Resource) []string {
	return slices.DeleteFunc(slices.Clone(h.own(r).Arrival.Landings), func(path string) bool { return len(mountsOf(r, path, within)) > 0 })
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
		if err := checkRemovable(ctx, r, path, h.own(r).Arrival.Overlaid); err != nil {
			return fmt.Errorf("%w; remove the copy in %s yourself, or set unprovision = false in [%s] to keep it", err, path, r.ID)
		}
	}
	// Until the history has gone too, it shows a copy that is half removed to be partial.
	for _, path := range slices.Concat(h.SetAside, []string{workOf(r)}) {
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	}
	for _, path := range landings {
		if err := removeCopy(path); err != nil {
			return err
		}
	}
	_, err = d.ledger.change(r, func(h *history) {
		if h.Receive = nil; len(landings) > 0 {
			*h = history{}
		}
	})
	return errors.Join(err, forgetArrivals(r))
}

func checkRemovable(ctx context.Context, r sdk.Resource, path string, overlaid bool) error {
	if r.Has("dstfs") {
		if err := checkMounted(r.String("dstfs")); err != nil {
			return err
		}
	}
	filled, err := hasFiles(ctx, []string{path})
	if err != nil {
		return err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(path))
	beneath := slices.IndexFunc(mounts, func(m *mountinfo.Info) bool { return m.Mountpoint != path })
	// A directory of the service has nothing but its data, unless the sync leaves some of that out.
	whole := !hasOption(r, filterOptions...) && slices.ContainsFunc(r.Siblings, func(s sdk.Resource) bool {
		return s.Group() == "fs" && s.Type == "directory" && within(path, resolve(s.String("path")))
	})
	switch {
	case beneath >= 0:
		return fmt.Errorf("a file system is mounted at %s", mounts[beneath].Mountpoint)
	case resolve(filepath.Dir(path)) != filepath.Dir(path):
		return fmt.Errorf("%s has become a symbolic link", filepath.Dir(path))
	case overlaid && filled && !whole:
		return fmt.Errorf("%s had files of its own before the first sync", r.Node)
	}
	return err
}

// removeCopy leaves a mount point empty.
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
	_ = unix.Rmdir(path)
	return placed(path, err)
}

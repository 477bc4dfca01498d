package sync

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"

	"github.com/holdfast-ha/holdfast/sdk"
)

// flushSources comes before a receiver commits. The sender's copy counts as at least as new as the
// receiver's from then on, so a power loss must not take from it what it has sent.
// A disk that fails does not fail the sync, which may be what saves the data.
func flushSources(ctx context.Context, r sdk.Resource) error {
	done := make(chan struct{})
	go func() {
		defer close(done)
		for _, source := range r.Words("src") {
			if err := flushTree(resolve(source), !hasOption(r, "-x", "--one-file-system")); err != nil {
				sdk.Logger(ctx).Warn("the source cannot be written to its disk", "source", source, "error", err)
			}
		}
	}()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func flushTree(path string, withMounts bool) error {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(path))
	for _, mount := range mounts {
		if withMounts && !slices.Contains(kernelTypes, mount.FSType) {
			err = errors.Join(err, flushAt(mount.Mountpoint))
		}
	}
	return errors.Join(err, flushAt(path))
}

func flushAt(path string) error {
	if !isDirectory(path) {
		path = filepath.Dir(path)
	}
	d, err := openDirectory(path)
	if err != nil {
		return err
	}
	return errors.Join(d.flush(), d.Close())
}

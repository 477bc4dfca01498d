package fs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/plugins/internal/receipt"
	"github.com/holdfast-ha/holdfast/sdk"
)

// directory is a resource that makes sure that a directory exists.
type directory struct{ r sdk.Resource }

func (d directory) validate(_ context.Context, v *sdk.Validation, onNode bool) {
	v.Contained, v.DataDir, v.StartProvisions = true, placeOf(d.r), true
	if err := checkPlace(d.r.String("path")); err != nil {
		v.Errorf("path", "%v", err)
	}
	validateAccess(v, d.r, onNode)
	if onNode && madeDirectory(d.r, placeOf(d.r)) {
		v.Destroys = []string{placeOf(d.r)}
	}
}

func (d directory) start(ctx context.Context, _ bool) error {
	if _, err := makeDirectory(ctx, d.r, placeOf(d.r)); err != nil {
		return err
	}
	return d.reload(ctx)
}

func (directory) stop(context.Context) error { return nil }

func (d directory) reload(ctx context.Context) error { return applyAccess(ctx, d.r, placeOf(d.r)) }

// status never says "up", as the directory stays after a stop.
func (d directory) status(ctx context.Context) (sdk.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, statTimeoutOf(d.r))
	defer cancel()
	path := placeOf(d.r)
	info, err := ask(ctx, "looking at "+path, func() (fs.FileInfo, error) { return os.Stat(path) })
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENOTDIR):
		return statusf(sdk.Down, "%s is missing", path), nil
	case err != nil:
		return sdk.Status{}, err
	case !info.IsDir():
		return statusf(sdk.Down, "%s is not a directory", path), nil
	}
	return sdk.Status{State: sdk.NotApplicable}, nil
}

func (d directory) provision(ctx context.Context, leader bool) (bool, error) {
	if !leader {
		return false, nil
	}
	created, err := provisionDirectory(ctx, d.r, placeOf(d.r))
	if created && err == nil {
		err = d.reload(ctx)
	}
	return created, err
}

func (d directory) unprovision(ctx context.Context, leader bool) error {
	if !leader {
		return nil
	}
	return removeDirectory(ctx, d.r, placeOf(d.r))
}

// provisionDirectory makes nothing underneath a file system that the service has yet to mount.
func provisionDirectory(ctx context.Context, r sdk.Resource, path string) (bool, error) {
	t, err := readTable()
	if err != nil {
		return false, err
	}
	for _, sibling := range slices.DeleteFunc(fsSiblings(r), func(s sdk.Resource) bool { return !s.Has("mnt") || !within(path, placeOf(s)) }) {
		if point, err := t.resolve(ctx, placeOf(sibling)); err != nil || t.at(point) == nil {
			return false, err
		}
	}
	return makeDirectory(ctx, r, path)
}

// madeDirectory does not look at the directory, whose file system may be dead.
func madeDirectory(r sdk.Resource, path string) bool {
	return receipt.HasLike(r.Places.StateDir, path+" inode ")
}

func makeDirectory(ctx context.Context, r sdk.Resource, path string) (bool, error) {
	missing := make(chan bool, 1)
	err := act(ctx, r, "the directory "+path, func(*os.File) error {
		_, err := os.Stat(path)
		missing <- err != nil
		if failure := os.MkdirAll(path, 0o755); failure != nil || err == nil {
			return failure
		}
		made, err := receipt.OfDirectory(path)
		if err != nil {
			return err
		}
		return writeReceipt(r, made)
	})
	return err == nil && <-missing, err
}

func removeDirectory(ctx context.Context, r sdk.Resource, path string) error {
	return act(ctx, r, "the directory "+path, func(*os.File) error {
		made, err := receipt.OfDirectory(path)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		if !hasReceipt(r, made) {
			sdk.Logger(ctx).Warn("keeping a directory that this node did not make", "path", path)
			return nil
		}
		t, err := readTable()
		if err != nil {
			return err
		}
		resolved, err := t.resolve(ctx, path)
		if err != nil {
			return err
		}
		if inside := cmp.Or(t.at(resolved), t.beneath(resolved)); inside != nil {
			return fmt.Errorf("cannot remove %s while %s", path, describe(inside))
		}
		if err := os.RemoveAll(path); err != nil {
			return err
		}
		return removeIfPresent(receiptFile(r, made))
	})
}

package fs

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/holdfast-ha/holdfast/sdk"
)

// flag is a resource that is only a file, which a reboot removes.
type flag struct{ r sdk.Resource }

func (f flag) file() string { return filepath.Join(f.r.Places.RunDir, "flag") }

func (flag) validate(_ context.Context, v *sdk.Validation, _ bool) { v.Contained = true }

func (f flag) start(context.Context, bool) error {
	if err := os.MkdirAll(f.r.Places.RunDir, 0o755); err != nil {
		return err
	}
	return os.WriteFile(f.file(), nil, 0o644)
}

// stop leaves the directory, by which a check tells it from a loss.
func (f flag) stop(context.Context) error {
	return errors.Join(os.MkdirAll(f.r.Places.RunDir, 0o755), removeIfPresent(f.file()))
}

func (f flag) status(ctx context.Context) (sdk.Status, error) {
	if _, err := os.Stat(f.r.Places.RunDir); f.r.Started && errors.Is(err, fs.ErrNotExist) {
		return sdk.Status{State: sdk.Up}, f.start(ctx, false)
	}
	_, err := os.Stat(f.file())
	if errors.Is(err, fs.ErrNotExist) {
		return sdk.Status{State: sdk.Down}, nil
	}
	return sdk.Status{State: sdk.Up}, err
}

func (flag) reload(context.Context) error { return nil }

func (flag) provision(context.Context, bool) (bool, error) { return false, nil }

func (flag) unprovision(context.Context, bool) error { return nil }

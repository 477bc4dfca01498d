package disk

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
)

// raw is a set of block devices that programs use as they are. It claims them, and can reserve them.
type raw struct{ r sdk.Resource }

func (d raw) validate(bool) (v sdk.Validation) {
	for _, device := range d.r.List("devs") {
		if !filepath.IsAbs(device) {
			v.Errorf("devs", "%q is not an absolute path", device)
		}
		v.Claims = append(v.Claims, sdk.DeviceClaim(sdk.DeviceName(filepath.Clean(device))))
	}
	return v
}

// flush writes out and drops what the node has cached of the devices, since other nodes write to them too.
func (d raw) flush(ctx context.Context) error {
	done := make(chan error, 1)
	go func() {
		var failures error
		for _, device := range d.r.List("devs") {
			file, err := os.Open(device)
			if err == nil {
				err = errors.Join(unix.IoctlSetInt(int(file.Fd()), unix.BLKFLSBUF, 0), file.Close())
			}
			failures = errors.Join(failures, err)
		}
		done <- failures
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (d raw) start(ctx context.Context, _ sdk.Grant) error {
	if err := d.absence(); err != nil {
		return sdk.Condition(err)
	}
	if err := d.flush(ctx); err != nil {
		return err
	}
	return marker{Complete: true}.write(d.r)
}

func (d raw) stop(ctx context.Context) error {
	if m, err := readMarker(d.r); m == nil {
		return err
	}
	// Nothing is cached of a device that has gone.
	if err := d.flush(ctx); err != nil && d.absence() == nil && !errors.Is(err, unix.ENXIO) {
		return err
	}
	return removeIfPresent(markerFile(d.r))
}

func (d raw) absence() error {
	for _, device := range d.r.List("devs") {
		if info, err := os.Stat(device); err != nil || info.Mode().Type() != os.ModeDevice {
			return errors.New(device + ": this node has no such device")
		}
	}
	return nil
}

func (d raw) status(context.Context) (sdk.Status, error) {
	m, err := readMarker(d.r)
	status := sdk.Status{State: sdk.Down}
	if absence := d.absence(); absence != nil {
		status.Condition = absence.Error()
	} else if m != nil {
		status.State = sdk.Up
	}
	return status, err
}

func (raw) provision(context.Context) (bool, error) { return false, nil }
func (raw) unprovision(context.Context) error       { return nil }

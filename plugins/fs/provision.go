package fs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
)

// A receipt is a file in the resource's state directory that names something the
// driver created. Nothing is destroyed without one.

func receiptFile(r sdk.Resource, thing string) string {
	return filepath.Join(r.Places.StateDir, "created-"+fileNameFor(thing))
}

func writeReceipt(r sdk.Resource, thing string) error {
	if err := os.MkdirAll(r.Places.StateDir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(receiptFile(r, thing), []byte(thing+"\n"), 0o600)
}

func hasReceipt(r sdk.Resource, thing string) bool {
	_, err := os.Stat(receiptFile(r, thing))
	return err == nil
}

func (m mount) provision(ctx context.Context, leader bool) (bool, error) {
	switch {
	case !leader:
		return false, nil
	case m.kind == kindBind:
		return provisionDirectory(ctx, m.r, m.source)
	case !m.kind.onDevice():
		return false, nil
	}
	device, _, err := findDevice(ctx, m.source, searchScope{all: true})
	if _, _, tagged := sdk.DeviceTag(m.source); tagged && errors.Is(err, errNoDevice) {
		return false, fmt.Errorf("%w, and only a path can name one to format", err)
	} else if err != nil {
		return false, err
	}
	formatted := make(chan struct{}, 1)
	err = act(ctx, m.r, device, func(lock *os.File) error {
		found, err := probeAfresh(ctx, device)
		if err != nil {
			return err
		}
		if found["TYPE"] != "" || found["PTTYPE"] != "" {
			return m.checkSignature(device, found)
		}
		formatted <- struct{}{}
		return m.format(ctx, lock, device)
	})
	return err == nil && len(formatted) > 0, err
}

func (m mount) format(ctx context.Context, lock *os.File, device string) error {
	if m.name == typeAuto {
		return fmt.Errorf("%s holds no file system: set type to the one to make", device)
	}
	err := eachDirtySample(ctx, device, os.O_RDONLY, func(_ *os.File, offset int64, _ int) error {
		return fmt.Errorf("%s holds data in the MiB at byte %d, so it is not formatted: zero it if that is not needed", device, offset)
	})
	if err != nil {
		return err
	}
	if _, err := run(ctx, lock, slices.Concat([]string{"mkfs." + m.name}, m.r.Words("mkfs_opt"), []string{device})...); err != nil {
		return err
	}
	found, err := probeAfresh(ctx, device)
	if err == nil {
		err = m.checkSignature(device, found)
	}
	if err != nil {
		return fmt.Errorf("after mkfs: %w", err)
	}
	return writeReceipt(m.r, "UUID="+found["UUID"])
}

const (
	sampleSize = 1 << 20
	samples    = 1024
)

// eachDirtySample visits the samples of a device that are not all zeros. They
// cover all of its first GiB, and spread over the rest as far as its last MiB.
func eachDirtySample(ctx context.Context, device string, mode int, visit func(file *os.File, offset int64, length int) error) error {
	file, err := os.OpenFile(device, mode|unix.O_EXCL, 0)
	if errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("%s is in use", device)
	} else if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	sample, zeros := make([]byte, min(size, sampleSize)), make([]byte, min(size, sampleSize))
	last := size - int64(len(sample))
	for offset, step := int64(0), int64(sampleSize); ctx.Err() == nil; offset = min(offset+step, last) {
		if _, err := file.ReadAt(sample, offset); err != nil {
			return err
		}
		if !bytes.Equal(sample, zeros) {
			if err := visit(file, offset, len(sample)); err != nil {
				return err
			}
		}
		if offset == last {
			return file.Sync()
		}
		if offset >= samples*sampleSize {
			step = max(1, size/sampleSize/samples) * sampleSize
		}
	}
	return ctx.Err()
}

func (m mount) unprovision(ctx context.Context, leader bool) error {
	if k, err := readMarker(m.markerFile()); err != nil {
		return err
	} else if k != nil {
		return fmt.Errorf("%s has not been stopped", m.point)
	}
	switch {
	case !leader:
		return nil
	case m.kind == kindBind:
		return removeDirectory(ctx, m.r, m.source)
	case !m.kind.onDevice():
		return nil
	}
	device, _, err := findDevice(ctx, m.source, searchScope{all: true})
	if errors.Is(err, errNoDevice) {
		sdk.Logger(ctx).Warn("nothing to erase, as the device is missing", "device", m.source)
		return nil
	} else if err != nil {
		return err
	}
	return act(ctx, m.r, device, func(lock *os.File) error { return m.erase(ctx, lock, device) })
}

// erase leaves a device that provision takes for blank.
func (m mount) erase(ctx context.Context, lock *os.File, device string) error {
	found, err := probeAfresh(ctx, device)
	if err != nil || found["TYPE"] == "" {
		return err
	}
	made := "UUID=" + found["UUID"]
	if !hasReceipt(m.r, made) {
		sdk.Logger(ctx).Warn("keeping a file system that this node did not make", "device", device)
		return nil
	}
	if err := checkIdle(device); err != nil {
		return err
	}
	if _, err := run(ctx, lock, "wipefs", "--all", device); err != nil {
		return err
	}
	err = eachDirtySample(ctx, device, os.O_RDWR, func(file *os.File, offset int64, length int) error {
		_, err := file.WriteAt(make([]byte, length), offset)
		return err
	})
	if err != nil {
		return err
	}
	return removeIfPresent(receiptFile(m.r, made))
}

func removeIfPresent(file string) error {
	if err := os.Remove(file); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

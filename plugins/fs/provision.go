package fs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/plugins/internal/blank"
	"github.com/holdfast-ha/holdfast/plugins/internal/receipt"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/durable"
)

// A receipt is a file in the resource's state directory that names something the
// driver created. Nothing is destroyed without one.

func receiptFile(r sdk.Resource, thing string) string {
	return filepath.Join(r.Places.StateDir, receipt.FilePrefix+fileNameFor(thing))
}

func writeReceipt(r sdk.Resource, thing string) error {
	if err := os.MkdirAll(r.Places.StateDir, 0o700); err != nil {
		return err
	}
	return durable.WriteFile(receiptFile(r, thing), []byte(thing+"\n"))
}

func hasReceipt(r sdk.Resource, thing string) bool {
	_, err := os.Stat(receiptFile(r, thing))
	return err == nil
}

// destroys names a disk on every node, since what lies beneath its mount point here goes if another node erases it.
func (m mount) destroys() []string {
	switch {
	case m.kind == kindDisk, m.kind == kindCluster && receipt.HasLike(m.r.Places.StateDir, "UUID="):
		return []string{m.source, m.point}
	case m.kind == kindBind && madeDirectory(m.r, m.source):
		return []string{m.source, m.point}
	}
	return nil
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
	if err := m.checkBlank(ctx, device); err != nil {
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

// checkBlank covers the further devices that mkfs_opt names, such as a mirror's or a log's.
func (m mount) checkBlank(ctx context.Context, device string) error {
	devices := []string{device}
	for _, path := range pathsAmong(m.r.Words("mkfs_opt")) {
		if _, err := deviceNumber(path); err != nil {
			continue
		}
		// ext4's external journal is made beforehand, and mkfs refuses one that is in use.
		if found, err := probeAfresh(ctx, path); err != nil || found["TYPE"] != "jbd" {
			devices = append(devices, path)
		}
	}
	for _, device := range devices {
		err := blank.Check(ctx, device)
		if data := (*blank.DataError)(nil); errors.As(err, &data) {
			return fmt.Errorf("%w, so it is not formatted; if that is not needed, run: blkdiscard --zeroout %s", err, device)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// pathsAmong finds the paths in options such as /dev/sdc and logdev=/dev/sdc,size=64m.
func pathsAmong(options []string) []string {
	pieces := strings.FieldsFunc(strings.Join(options, ","), func(r rune) bool { return r == ',' || r == '=' })
	return slices.DeleteFunc(pieces, func(piece string) bool { return !filepath.IsAbs(piece) })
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
	return act(ctx, m.r, device, func(*os.File) error { return m.erase(ctx, device) })
}

// erase leaves a device that provision takes for blank.
func (m mount) erase(ctx context.Context, device string) error {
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
	if err := blank.Erase(ctx, device); err != nil {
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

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
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/tool"
)

// uuidTimeout is all that a slow or dead disk may delay a validation.
const uuidTimeout = time.Second

func (m mount) claims(ctx context.Context, onNode bool) []sdk.Claim {
	claims := []sdk.Claim{sdk.DeviceClaim(sdk.DeviceName(m.source))}
	if !onNode || strings.HasPrefix(sdk.DeviceName(m.source), "UUID=") {
		return claims
	}
	ctx, cancel := context.WithTimeout(ctx, uuidTimeout)
	defer cancel()
	if path, _, err := findDevice(ctx, m.source, searchScope{all: true}); err == nil {
		if found, _ := ask(ctx, "probing "+path, func() (signature, error) { return probe(ctx, path) }); found["UUID"] != "" {
			claims = append(claims, sdk.DeviceClaim("UUID="+found["UUID"]))
		}
	}
	return claims
}

// devices are the source and those that options add to it, such as a mirror's or a log's.
func (m mount) devices() []string {
	further := pathsAmong(slices.Concat(m.options, m.r.Words("mkfs_opt")))
	return append([]string{m.source}, slices.DeleteFunc(further, func(path string) bool { return !within(path, "/dev") })...)
}

var errNoDevice = errors.New("this node has no such device")

// searchScope is the devices that are read for a tag which udev does not know.
type searchScope struct {
	all     bool
	devices []string
}

// mountedDevices is enough to tell what is mounted, and spares idle disks, of which some may be dead.
func mountedDevices(t table) searchScope {
	var scope searchScope
	for _, m := range t {
		if strings.HasPrefix(m.Source, "/dev/") && !slices.Contains(scope.devices, m.Source) {
			scope.devices = append(scope.devices, m.Source)
		}
	}
	return scope
}

func findDevice(ctx context.Context, source string, scope searchScope) (path string, number uint64, err error) {
	path, err = ask(ctx, fmt.Sprintf("looking for %s in %v", source, scope), func() (string, error) {
		path := source
		if tag, value, tagged := sdk.DeviceTag(source); tagged {
			// udev's link comes first, as it picks a multipath device over its paths.
			path = filepath.Join("/dev/disk/by-"+strings.ToLower(tag), strings.ReplaceAll(value, "/", `\x2f`))
			if _, err := os.Stat(path); err != nil {
				return search(ctx, source, scope)
			}
		}
		return filepath.EvalSymlinks(path)
	})
	if err == nil {
		number, err = deviceNumber(path)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNoDevice) {
		err = fmt.Errorf("%s: %w", source, errNoDevice)
	}
	return path, number, err
}

const blkidFoundNothing = 2

func search(ctx context.Context, tag string, scope searchScope) (string, error) {
	if !scope.all && len(scope.devices) == 0 {
		return "", errNoDevice
	}
	output, err := run(ctx, nil, append([]string{"blkid", "-c", "/dev/null", "-o", "device", "-t", tag}, scope.devices...)...)
	switch devices := strings.Fields(output); {
	case err != nil && tool.ExitCode(err) != blkidFoundNothing:
		return "", err
	case len(devices) == 0:
		return "", errNoDevice
	case len(devices) > 1:
		return "", fmt.Errorf("%s is on several devices (%s): name one by its path", tag, strings.Join(devices, ", "))
	default:
		return devices[0], nil
	}
}

var errNotBlock = errors.New("is not a block device (an image needs a disk resource of type loop)")

func deviceNumber(path string) (uint64, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return 0, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFBLK {
		return 0, fmt.Errorf("%s %w", path, errNotBlock)
	}
	return stat.Rdev, nil
}

// signature is what blkid finds on a device, such as TYPE, UUID or PTTYPE.
type signature map[string]string

// forgetCache drops what this node has read of a device that another may have
// written since. The kernel keeps it for as long as anything has the device open,
// as multipath and LVM do, and would mount from it.
func forgetCache(ctx context.Context, device string) error {
	_, err := ask(ctx, "flushing "+device, func() (struct{}, error) {
		file, err := os.Open(device)
		if err != nil {
			return struct{}{}, err
		}
		defer file.Close()
		return struct{}{}, unix.IoctlSetInt(int(file.Fd()), unix.BLKFLSBUF, 0)
	})
	if err != nil {
		return fmt.Errorf("dropping the cache of %s: %w", device, err)
	}
	return nil
}

// probeAfresh is for whatever goes on to write to the device.
func probeAfresh(ctx context.Context, device string) (signature, error) {
	if err := forgetCache(ctx, device); err != nil {
		return nil, err
	}
	return probe(ctx, device)
}

func probe(ctx context.Context, device string) (signature, error) {
	output, err := run(ctx, nil, "blkid", "-p", "-o", "export", device)
	if err != nil && tool.ExitCode(err) != blkidFoundNothing {
		return nil, err
	}
	found := signature{}
	for line := range strings.Lines(output) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		found[name] = value
	}
	return found, nil
}

var errHeld = errors.New("is still in use: by a lazy unmount, another mount or mount namespace, or a device on top of it")

// checkIdle fails while the kernel has a file system on the device, listed or not.
func checkIdle(device string) error {
	file, err := os.OpenFile(device, os.O_RDONLY|unix.O_EXCL, 0)
	switch {
	case err == nil:
		return file.Close()
	case errors.Is(err, unix.EBUSY):
		return fmt.Errorf("%s %w", device, errHeld)
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENXIO), errors.Is(err, unix.ENODEV):
		return nil
	}
	return err
}

package disk

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/durable"
)

// loop is an image on a loop device. The device is the resource's if it bears
// its label, which the kernel keeps in the place of a file name.
type loop struct {
	r          sdk.Resource
	file, link string
}

func loopOf(r sdk.Resource) loop {
	l := loop{r: r, file: filepath.Clean(r.String("file"))}
	if r.Has("link") {
		l.link = filepath.Clean(r.String("link"))
	}
	return l
}

func (l loop) label() (label [unix.LO_NAME_SIZE]byte) {
	copy(label[:], fmt.Sprintf("holdfast:%.16x", sha256.Sum256([]byte(strings.Join([]string{l.r.Node, l.r.Service, l.r.ID, l.file}, "\x00")))))
	return label
}

func (l loop) validate(bool) (v sdk.Validation) {
	for _, name := range []string{"file", "link"} {
		if name == "link" && l.link == "" {
			continue
		}
		path := l.r.String(name)
		if !filepath.IsAbs(path) || strings.ContainsAny(path, "\n\x00") {
			v.Errorf(name, "%q is not an absolute path", path)
			continue
		}
		path = filepath.Clean(path)
		v.Claims = append(v.Claims, sdk.DeviceClaim(path))
		for _, s := range l.r.Siblings {
			if s.Group() == "fs" && s.Has("mnt") && strings.HasPrefix(path, filepath.Clean(s.String("mnt"))+"/") {
				v.Errorf(name, "lies in [%s], but disks start before file systems: mount that in a service listed in subgroups", s.ID)
			}
			if s.Group() == "disk" && s.Type == typeLoop && s.ID < l.r.ID && filepath.Clean(s.String(name)) == path {
				v.Errorf(name, "is also that of [%s]", s.ID)
			}
		}
	}
	if l.link == l.file {
		v.Errorf("link", "is the image itself")
	}
	if l.r.Has("size") && l.r.Int("size") < sectorSize {
		v.Errorf("size", "is less than a sector; a bare number is bytes")
	}
	return v
}

// attachment is a loop device that is ours or has our file.
type attachment struct {
	device string
	info   *unix.LoopInfo64
	ours   bool
}

// lastDevice finds the device again if the file is renamed or deleted.
func (l loop) lastDevice() string { return filepath.Join(l.r.Places.RunDir, "device") }

// attachments asks only devices that may matter, since another's backing store may hang.
func (l loop) attachments() ([]attachment, error) {
	var file unix.Stat_t
	resolved, err := filepath.EvalSymlinks(l.file)
	exists := err == nil && unix.Stat(resolved, &file) == nil
	last, _ := os.Readlink(l.lastDevice())
	backings, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	var found []attachment
	for _, backing := range backings {
		device := "/dev/" + filepath.Base(filepath.Dir(filepath.Dir(backing)))
		lost := l.r.Started && last == "" // then only its label finds ours
		if name := filepath.Base(readAttribute(backing)); !lost && device != last && name != filepath.Base(resolved) {
			continue
		}
		var info *unix.LoopInfo64
		err := withDevice(device, os.O_RDONLY, func(fd int) (err error) {
			info, err = unix.IoctlLoopGetStatus64(fd)
			return err
		})
		if errors.Is(err, unix.ENXIO) || errors.Is(err, fs.ErrNotExist) {
			continue // detached meanwhile
		} else if err != nil {
			return nil, err
		}
		if ours := info.File_name == l.label(); ours || exists && info.Device == file.Dev && info.Inode == file.Ino {
			found = append(found, attachment{device, info, ours})
		}
	}
	return found, nil
}

// attachment returns ours if there is one, or else another's, or nil.
func (l loop) attachment() (*attachment, error) {
	found, err := l.attachments()
	if len(found) == 0 {
		return nil, err
	}
	return &found[max(0, slices.IndexFunc(found, func(a attachment) bool { return a.ours }))], nil
}

func withDevice(path string, mode int, use func(fd int) error) error {
	device, err := os.OpenFile(path, mode, 0)
	if err != nil {
		return err
	}
	defer device.Close()
	if err := use(int(device.Fd())); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func (l loop) start(ctx context.Context, grant sdk.Grant) error {
	a, err := l.attachment()
	switch {
	case err != nil:
		return err
	case a == nil:
		a = new(attachment)
		a.device, err = l.attach(ctx)
	case !a.ours && !grant.Adopt:
		return fmt.Errorf("%s is already attached to %s, and not by this resource: detach it or adopt it", l.file, a.device)
	case !a.ours || a.info.Flags&unix.LO_FLAGS_AUTOCLEAR != 0:
		a.info.File_name, a.info.Flags = l.label(), a.info.Flags&^unix.LO_FLAGS_AUTOCLEAR
		err = withDevice(a.device, os.O_RDWR, func(fd int) error { return unix.IoctlLoopSetStatus64(fd, a.info) })
	}
	if err != nil {
		return err
	}
	if err := makeLink(a.device, l.lastDevice()); err != nil || l.link == "" {
		return err
	}
	return makeLink(a.device, l.link)
}

func (l loop) attach(ctx context.Context) (device string, err error) {
	image, err := os.OpenFile(l.file, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return "", sdk.Condition(fmt.Errorf("%s does not exist: `holdfast provision` makes it", l.file)) // or its share is away
	} else if err != nil {
		return "", err
	}
	defer image.Close()
	config := unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{File_name: l.label()}}
	for ctx.Err() == nil {
		err := withDevice("/dev/loop-control", os.O_RDWR, func(fd int) error {
			number, err := unix.IoctlRetInt(fd, unix.LOOP_CTL_GET_FREE)
			device = fmt.Sprintf("/dev/loop%d", number)
			return err
		})
		if err != nil {
			return "", err
		}
		err = withDevice(device, os.O_RDWR, func(fd int) error { return unix.IoctlLoopConfigure(fd, &config) })
		if !errors.Is(err, unix.EBUSY) { // busy: another process took it first
			return device, err
		}
	}
	return "", ctx.Err()
}

// makeLink replaces nothing but a link to a loop device.
func makeLink(device, link string) error {
	if old, err := os.Readlink(link); !errors.Is(err, fs.ErrNotExist) && !strings.HasPrefix(old, "/dev/loop") {
		return fmt.Errorf("%s exists, and is not a link to a loop device", link)
	}
	if err := os.MkdirAll(filepath.Dir(link), 0o755); err != nil {
		return err
	}
	return renameio.Symlink(device, link)
}

func (l loop) stop(ctx context.Context) error {
	last, _ := os.Readlink(l.lastDevice())
	err := whileBusy(ctx, func() error {
		a, err := l.attachment()
		if a == nil || !a.ours {
			return err
		}
		last = a.device
		// Were it mounted, the kernel would accept the request and put it off.
		err = withDevice(a.device, os.O_RDWR|unix.O_EXCL, func(fd int) error {
			_ = unix.Fsync(fd) // a backing store that has failed must not prevent the stop
			return unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0)
		})
		if err != nil && !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) {
			return err
		}
		if after, err := l.attachment(); after == nil || !after.ours {
			return err
		}
		return fmt.Errorf("%s %w", a.device, errInUse)
	})
	if err != nil {
		return err
	}
	if device, _ := os.Readlink(l.link); device != "" && device == last {
		if err := os.Remove(l.link); err != nil {
			return err
		}
	}
	return removeIfPresent(l.lastDevice())
}

var errInUse = errors.New("is still in use")

// whileBusy allows for brief users of a device, such as udev.
func whileBusy(ctx context.Context, attempt func() error) error {
	const timeout = 2 * time.Second
	for giveUp := time.Now().Add(timeout); ; time.Sleep(20 * time.Millisecond) {
		if err := attempt(); !errors.Is(err, errInUse) || ctx.Err() != nil || time.Now().After(giveUp) {
			return err
		}
	}
}

func (l loop) status(context.Context) (sdk.Status, error) {
	a, err := l.attachment()
	switch {
	case a == nil:
		return sdk.Status{State: sdk.Down}, err
	case !a.ours:
		return sdk.Status{
			State: sdk.Up, Foreign: true, Detail: fmt.Sprintf("%s is attached to %s, but this resource did not attach it", l.file, a.device),
		}, nil
	case strings.HasSuffix(readAttribute("/sys/block", filepath.Base(a.device), "loop/backing_file"), " (deleted)"):
		return sdk.Status{State: sdk.Warn, Detail: l.file + " has been deleted"}, nil
	}
	if device, _ := os.Readlink(l.link); l.link != "" && device != a.device {
		return sdk.Status{State: sdk.Warn, Detail: fmt.Sprintf("%s does not lead to %s", l.link, a.device)}, nil
	}
	return sdk.Status{State: sdk.Up}, nil
}

func (l loop) receiptFile() string { return filepath.Join(l.r.Places.StateDir, "created-image") }

// identity tells the file from a later one at its path.
func (l loop) identity() (string, error) {
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, l.file, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO|unix.STATX_BTIME, &stat); err != nil {
		return "", &fs.PathError{Op: "stat", Path: l.file, Err: err}
	}
	return fmt.Sprintf("%s inode %d born %d.%09d\n", l.file, stat.Ino, stat.Btime.Sec, stat.Btime.Nsec), nil
}

func (l loop) provision(context.Context) (bool, error) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(l.file), 0o755), os.MkdirAll(l.r.Places.StateDir, 0o700)); err != nil {
		return false, err
	}
	image, err := os.OpenFile(l.file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer image.Close()
	if l.r.Int("size") < sectorSize {
		return false, errors.Join(errors.New("set size to that of the image to make"), os.Remove(l.file))
	}
	if err := errors.Join(image.Truncate(l.r.Int("size")/sectorSize*sectorSize), image.Sync()); err != nil {
		return false, errors.Join(err, os.Remove(l.file))
	}
	identity, err := l.identity()
	if err != nil {
		return true, err
	}
	return true, durable.WriteFile(l.receiptFile(), []byte(identity))
}

func (l loop) unprovision(ctx context.Context) error {
	identity, err := l.identity()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if receipt, _ := os.ReadFile(l.receiptFile()); string(receipt) != identity {
		sdk.Logger(ctx).Warn("keeping an image that this node did not make", "file", l.file)
		return nil
	}
	if a, err := l.attachment(); err != nil {
		return err
	} else if a != nil {
		return fmt.Errorf("%s is still attached to %s", l.file, a.device)
	}
	return errors.Join(os.Remove(l.file), os.Remove(l.receiptFile()))
}

func removeIfPresent(file string) error {
	if err := os.Remove(file); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

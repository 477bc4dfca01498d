package scsi

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// machine finds disks, which it names by their world-wide ids.
type machine interface {
	// disksBeneath follows a block device down through partitions, volumes, arrays and multipath maps.
	disksBeneath(device string) ([]string, error)
	// pathsTo lists the paths that are online, whether or not a multipath map has them yet.
	pathsTo(id string) []path
}

// kernel is the real machine.
type kernel struct{}

func attribute(dir, name string) string {
	text, _ := os.ReadFile(filepath.Join(dir, name)) // most devices lack most
	return strings.Join(strings.Fields(string(text)), " ")
}

func (kernel) disksBeneath(device string) ([]string, error) {
	var stat unix.Stat_t
	if err := unix.Stat(device, &stat); err != nil {
		return nil, fmt.Errorf("%s: %w", device, err)
	} else if stat.Mode&unix.S_IFMT != unix.S_IFBLK {
		return nil, fmt.Errorf("%s %w, as it is no block device", device, errUnsupported)
	}
	return disksAt(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(stat.Rdev), unix.Minor(stat.Rdev)))
}

func disksAt(link string) (ids []string, err error) {
	dir, err := filepath.EvalSymlinks(link)
	if err != nil {
		return nil, err
	}
	if attribute(dir, "partition") != "" {
		dir = filepath.Dir(dir)
	}
	slaves, _ := os.ReadDir(filepath.Join(dir, "slaves")) // a plain disk has none
	for _, slave := range slaves {
		found, err := disksAt(filepath.Join(dir, "slaves", slave.Name()))
		if err != nil {
			return nil, err
		}
		ids = append(ids, found...)
	}
	name := filepath.Base(dir)
	switch id := attribute(dir, "device/wwid"); {
	case len(slaves) > 0, attribute(dir, "dm/name") != "": // a map with nothing beneath it stands for a missing disk
		return ids, nil
	case !strings.HasPrefix(name, "sd"):
		return nil, fmt.Errorf("/dev/%s %w, as it is no SCSI disk", name, errUnsupported)
	case id != "":
		return []string{id}, nil
	case online(dir):
		return nil, fmt.Errorf("/dev/%s %w, as it has no world-wide id", name, errUnsupported)
	}
	return nil, fmt.Errorf("/dev/%s %w", name, errAway)
}

func online(dir string) bool { return attribute(dir, "device/state") == "running" }

func (kernel) pathsTo(id string) (paths []path) {
	dirs, _ := filepath.Glob("/sys/block/sd*")
	for _, dir := range dirs {
		if attribute(dir, "device/wwid") == id && online(dir) {
			paths = append(paths, deviceFile("/dev/"+filepath.Base(dir)))
		}
	}
	return paths
}

// deviceFile is a path, such as /dev/sdb. Commands go by SG_IO, as the kernel's own calls cannot read keys before Linux 6.5.
type deviceFile string

// request is struct sg_io_hdr.
type request struct {
	interfaceID, direction        int32
	commandLength, senseRoom      uint8
	_                             uint16
	dataLength                    uint32
	data, command, sense          *byte
	milliseconds                  uint32
	_                             [2]uint32
	_                             uintptr
	status, _, _, senseLength     uint8
	transportStatus, driverStatus uint16
	_                             [3]uint32
}

func (f deviceFile) send(ctx context.Context, command [10]byte, data []byte) error {
	const (
		sgIO, toDevice, fromDevice    = 0x2285, -2, -3
		good, conflict                = 0, 0x18
		illegalRequest, unitAttention = 5, 6
		// A disk reports each change since the path's last command, one at a time, in place of carrying the next one out.
		mostAttentions = 16
	)
	// Opened for writing, it would have udev probe it again.
	fd, err := unix.Open(string(f), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("%s: %w", f, err)
	}
	defer unix.Close(fd)
	for range mostAttentions {
		if err := ctx.Err(); err != nil {
			return err
		}
		sense := make([]byte, 32)
		r := request{
			interfaceID: 'S', direction: fromDevice, milliseconds: 30_000, command: &command[0], commandLength: uint8(len(command)),
			data: &data[0], dataLength: uint32(len(data)), sense: &sense[0], senseRoom: uint8(len(sense)),
		}
		if command[0] == reserveOut {
			r.direction = toDevice
		}
		var pinned runtime.Pinner
		pinned.Pin(r.command)
		pinned.Pin(r.data)
		pinned.Pin(r.sense)
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), sgIO, uintptr(unsafe.Pointer(&r)))
		pinned.Unpin()
		senseKey := sense[2] & 0xf
		if descriptorFormats := []byte{0x72, 0x73}; slices.Contains(descriptorFormats, sense[0]&0x7f) {
			senseKey = sense[1] & 0xf
		}
		switch {
		case errno != 0:
			return fmt.Errorf("%s: %w", f, errno)
		case r.status == conflict:
			return errConflict
		case r.status == good && r.transportStatus == 0 && r.driverStatus == 0:
			return nil
		case senseKey == illegalRequest:
			return errRefused
		case senseKey != unitAttention:
			return fmt.Errorf("%s: SCSI status %#x, sense key %#x, transport status %#x", f, r.status, senseKey, r.transportStatus)
		}
	}
	return errors.New(string(f) + " keeps reporting changes")
}

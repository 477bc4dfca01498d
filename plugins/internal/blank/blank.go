// Package blank tells whether a block device holds nothing but zeros, and makes it so.
package blank

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const (
	mebibyte = 1 << 20
	// chunk is large enough for the kernel to keep a disk's queue full.
	chunk = 16 * mebibyte
)

// DataError is the first data that a device was found to hold.
type DataError struct {
	Device string
	Offset int64
}

func (e *DataError) Error() string {
	return fmt.Sprintf("%s holds data in the MiB at byte %d", e.Device, e.Offset)
}

// disk is open exclusively, and past this node's cache: another node may have written to it.
type disk struct {
	*os.File
	size int64
	// buffer and zeros are aligned, as direct I/O needs.
	buffer, zeros []byte
}

func with(device string, mode int, use func(disk) error) error {
	file, err := os.OpenFile(device, mode|unix.O_EXCL|unix.O_DIRECT, 0)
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
	memory, err := unix.Mmap(-1, 0, chunk+mebibyte, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	return errors.Join(use(disk{file, size, memory[:chunk], memory[chunk:]}), unix.Munmap(memory))
}

// eachUsed visits each MiB from one offset to another that is not all zeros.
func (d disk) eachUsed(ctx context.Context, from, to int64, visit func(offset int64, zeros []byte) error) error {
	for offset := from; offset < to; {
		if err := ctx.Err(); err != nil {
			return fmt.Errorf("only %d of the %d MiB of %s were read in time: %w", offset/mebibyte, d.size/mebibyte, d.Name(), err)
		}
		data := d.buffer[:min(chunk, to-offset)]
		if _, err := d.ReadAt(data, offset); err != nil {
			return err
		}
		for len(data) > 0 {
			zeros := d.zeros[:min(mebibyte, len(data))]
			if !bytes.HasPrefix(data, zeros) {
				if err := visit(offset, zeros); err != nil {
					return err
				}
			}
			data, offset = data[len(zeros):], offset+int64(len(zeros))
		}
	}
	return nil
}

// Check reads every byte of a device, and returns a [DataError] unless all are zero.
func Check(ctx context.Context, device string) error {
	return with(device, os.O_RDONLY, func(d disk) error {
		found := func(offset int64, _ []byte) error { return &DataError{device, offset} }
		// What is not blank mostly shows it at one of its ends.
		end := max(0, d.size-1) / mebibyte * mebibyte
		if err := d.eachUsed(ctx, end, d.size, found); err != nil {
			return err
		}
		return d.eachUsed(ctx, 0, end, found)
	})
}

// Erase makes a device pass [Check]. The signature in the first MiB goes last,
// so that an erasure that was cut short is known for one, and can be repeated.
func Erase(ctx context.Context, device string) error {
	return with(device, os.O_RDWR, func(d disk) error {
		head := min(mebibyte, d.size)
		if err := d.zero(ctx, head, d.size); err != nil {
			return err
		}
		return d.zero(ctx, 0, head)
	})
}

// zero writes only where there is data, so that a thin device does not fill up.
func (d disk) zero(ctx context.Context, from, to int64) error {
	const mostAtOnce = 1 << 30
	// On a block device this either makes zeros without writing them, or fails.
	for from < to && ctx.Err() == nil &&
		unix.Fallocate(int(d.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, from, min(mostAtOnce, to-from)) == nil {
		from += mostAtOnce
	}
	err := d.eachUsed(ctx, from, to, func(offset int64, zeros []byte) error {
		_, err := d.WriteAt(zeros, offset)
		return err
	})
	return errors.Join(err, d.Sync())
}

package disk

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	sectorSize = 512
	sampleSize = 1 << 20
	samples    = 1024
)

// signatureOf names what blkid finds on a device, if anything.
func signatureOf(ctx context.Context, device string) (string, error) {
	const foundNothing = 2
	output, err := run(ctx, "blkid", "--probe", "--output", "export", device)
	if exit := (*exec.ExitError)(nil); errors.As(err, &exit) && exit.ExitCode() == foundNothing {
		return "", nil
	}
	found := map[string]string{}
	for line := range strings.Lines(output) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		found[name] = value
	}
	return cmp.Or(found["PTTYPE"], found["TYPE"]), err
}

func checkZeros(ctx context.Context, device string) error {
	return eachUsedSample(ctx, device, os.O_RDONLY, func(_ *os.File, offset int64, _ []byte) error {
		return fmt.Errorf("%s holds data in the MiB at byte %d, so it is not made a physical volume: run pvcreate on it if that is not needed", device, offset)
	})
}

// erase leaves a device that provisioning takes for blank.
func erase(ctx context.Context, device string) error {
	return eachUsedSample(ctx, device, os.O_RDWR, func(file *os.File, offset int64, zeros []byte) error {
		_, err := file.WriteAt(zeros, offset)
		return err
	})
}

// eachUsedSample visits the samples that are not all zeros. They are those that
// the fs driver reads: the first GiB, then evenly spread up to the last MiB.
func eachUsedSample(ctx context.Context, device string, mode int, visit func(file *os.File, offset int64, zeros []byte) error) error {
	file, err := os.OpenFile(device, mode|unix.O_EXCL, 0)
	if errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("%s %w", device, errInUse)
	} else if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	sample, zeros := make([]byte, min(size, sampleSize)), make([]byte, min(size, sampleSize))
	last, stride := size-int64(len(sample)), max(1, size/sampleSize/samples)*sampleSize
	for offset := int64(0); ctx.Err() == nil; {
		if _, err := file.ReadAt(sample, offset); err != nil {
			return err
		}
		if !bytes.Equal(sample, zeros) {
			if err := visit(file, offset, zeros); err != nil {
				return err
			}
		}
		switch {
		case offset == last:
			return file.Sync()
		case offset < samples*sampleSize:
			offset = min(offset+sampleSize, last)
		default:
			offset = min(offset+stride, last)
		}
	}
	return ctx.Err()
}

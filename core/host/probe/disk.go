package probe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

const (
	// diskArgument makes a copy of this program check a disk, and diskVariable tells it the probe.
	diskArgument = "holdfast-disk-probe"
	diskVariable = "HOLDFAST_DISK_PROBE"
	testBytes    = 4096
)

// checkDisk leaves the file system to a child. A thread of the agent's that was stuck in a dead mount could not be ended,
// and would keep the agent from restarting.
func (r *Runner) checkDisk(ctx context.Context, p spec.Probe) error {
	orders, err := json.Marshal(p)
	if err != nil {
		return err
	}
	switch exit, said, err := r.execute(ctx, p, []string{"/proc/self/exe", diskArgument}, diskVariable+"="+string(orders)); {
	case err != nil:
		return fmt.Errorf("%s does not answer: %w", p.Path, err)
	case exit.Code() == 0:
		return nil
	case said == "":
		return fmt.Errorf("the check of %s %s", p.Path, exit)
	default:
		return errors.New(said)
	}
}

// Child does not return in a process that was started to check a disk. A program that runs probes calls it first.
func Child() {
	if len(os.Args) != 2 || os.Args[1] != diskArgument {
		return
	}
	var p spec.Probe
	err := json.Unmarshal([]byte(os.Getenv(diskVariable)), &p)
	if err == nil {
		err = examineDisk(p)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func examineDisk(p spec.Probe) error {
	var system unix.Statfs_t
	if err := unix.Statfs(p.Path, &system); err != nil {
		return fmt.Errorf("%s: %w", p.Path, err)
	}
	// What is reserved for root counts as used, as it does for df and for most services.
	unit := float64(system.Frsize)
	free, usable := float64(system.Bavail)*unit, float64(system.Blocks-system.Bfree+system.Bavail)*unit
	switch least := max(float64(p.MinFree), usable*p.MinFreePercent/100); {
	case free < least:
		return fmt.Errorf("%s has %s free, and min_free asks for %s", p.Path, size(free), size(least))
	case !p.Writable:
		return nil
	}
	if err := writeTo(p.Path); err != nil {
		return fmt.Errorf("%s takes no writes: %w", p.Path, cause(err))
	}
	if free == 0 && system.Blocks > 0 {
		return fmt.Errorf("%s is full, but for the space that is reserved for root", p.Path)
	}
	return nil
}

func writeTo(dir string) error {
	file, err := os.OpenFile(dir, os.O_WRONLY|unix.O_TMPFILE, 0o600)
	if errors.Is(err, unix.EOPNOTSUPP) { // as on NFS
		file, err = createNamed(dir)
		if err == nil {
			defer os.Remove(file.Name())
		}
	}
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.Write(make([]byte, testBytes)); err != nil {
		return err
	}
	return file.Sync()
}

// createNamed uses one name for each node and probe, so that runs which are killed leave one file between them.
func createNamed(dir string) (*os.File, error) {
	name := filepath.Join(dir, ".holdfast-"+os.Getenv("HOLDFAST_NODE")+"-"+os.Getenv("HOLDFAST_RID"))
	if err := os.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
}

func size(bytes float64) string {
	const step = 1024
	units := []string{"KiB", "MiB", "GiB", "TiB"}
	for bytes /= step; bytes >= step && len(units) > 1; bytes /= step {
		units = units[1:]
	}
	return fmt.Sprintf("%.1f %s", bytes, units[0])
}

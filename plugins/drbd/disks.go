package drbd

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/plugins/internal/blank"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/tool"
)

// metadata is what a volume's disk says of itself while it is not attached.
type metadata struct {
	present bool
	// fresh is set until it has held a generation of the data.
	fresh bool
	disk  diskState
}

// parseMetadata reads `drbdmeta get-gi`: four generations, and then the flags "consistent" and "was up to date".
func parseMetadata(text string) (metadata, error) {
	const noGeneration = "0000000000000004"
	fields := strings.Split(strings.TrimSpace(text), ":")
	if len(fields) < 6 {
		return metadata{}, fmt.Errorf("drbdmeta's report cannot be read: %q", text)
	}
	m := metadata{present: true, fresh: fields[0] == noGeneration, disk: consistent}
	if fields[4] != "1" {
		m.disk = inconsistent
	} else if fields[5] != "1" {
		m.disk = outdated
	}
	return m, nil
}

func (v volumeConfig) drbdmeta(command ...string) []string {
	return append([]string{"drbdmeta", v.minor, "v08", v.metaDisk, v.metaIndex}, command...)
}

// sharesMetaDisk reports whether its metadata are one of several on a device.
func (v volumeConfig) sharesMetaDisk() bool {
	return v.metaIndex != "internal" && v.metaIndex != "flex-external"
}

func (v volumeConfig) devices() []string { return slices.Compact([]string{v.disk, v.metaDisk}) }

func (res resource) metadata(ctx context.Context, v volumeConfig) (metadata, error) {
	const noMetadata = 1
	text, err := res.ask(ctx, v.drbdmeta("get-gi")...)
	if tool.ExitCode(err) == noMetadata {
		return metadata{}, nil
	} else if err != nil {
		return metadata{}, err
	}
	return parseMetadata(text)
}

// readDisks describes a copy that is down. It needs the lock, as drbdmeta opens the disks exclusively.
func (res resource) readDisks(ctx context.Context) (sdk.Replica, error) {
	kept, err := res.record()
	if err != nil {
		return sdk.Replica{}, err
	}
	c, err := res.config(ctx)
	if err != nil {
		return sdk.Replica{}, err
	}
	worst, empty := consistent, true
	for _, v := range c.volumes {
		m, err := res.metadata(ctx, v)
		if err != nil {
			return sdk.Replica{}, err
		}
		// Fresh metadata that an admin has made may lie behind data.
		worst, empty = min(worst, max(m.disk, inconsistent)), empty && (!m.present || m.fresh && kept.Made == c.devices())
	}
	if empty {
		return sdk.Replica{State: sdk.CopyBlank}, nil
	}
	return describeDisk(worst), nil
}

// peekAtDisks is readDisks for a check, which does not wait for a long call.
func (res resource) peekAtDisks(ctx context.Context) (found sdk.Replica, err error) {
	waiting, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	err = res.locked(waiting, func() (err error) {
		found, err = res.readDisks(ctx)
		return err
	})
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("its disks are being prepared")
	}
	return found, err
}

// diskWithData looks only at the disks' beginnings, where signatures are, and also while they are mounted.
func (res resource) diskWithData(ctx context.Context) string {
	c, _ := res.config(ctx)
	head := make([]byte, 128<<10)
	for _, v := range c.volumes {
		disk, err := os.Open(v.disk)
		if err != nil {
			continue
		}
		length, _ := disk.ReadAt(head, 0)
		if _ = disk.Close(); len(bytes.Trim(head[:length], "\x00")) > 0 {
			return v.disk
		}
	}
	return ""
}

// prepareDisks writes metadata to the disks that have none, if they hold nothing but zeros. It leaves a foreign copy as it is.
func (res resource) prepareDisks(ctx context.Context) (created bool, err error) {
	c, err := res.safeConfig(ctx)
	if err != nil {
		return false, err
	}
	kept, err := res.record()
	if err != nil {
		return false, err
	}
	var bare []volumeConfig
	for _, v := range c.volumes {
		if m, err := res.metadata(ctx, v); err != nil {
			return false, sdk.Condition(err)
		} else if !m.present {
			bare = append(bare, v)
		}
	}
	whole := len(bare) == len(c.volumes)
	if len(bare) == 0 || !whole && !kept.ours() {
		return false, nil
	}
	for _, v := range bare {
		if err := res.checkBlank(ctx, v); err != nil {
			return false, err
		}
	}
	if whole {
		kept.Made = c.devices()
	}
	kept.Mark = cmp.Or(kept.Mark, randomHex())
	if _, err := res.amend(func(next *record) { *next = record{Name: res.name, Made: kept.Made, Mark: kept.Mark} }); err != nil {
		return false, err
	}
	for _, v := range bare {
		if err := res.run(ctx, v.drbdmeta("create-md", "--force")...); err != nil {
			return false, err
		}
		// By this, blkid tells the disk from the peer's.
		if err := res.run(ctx, v.drbdmeta("write-dev-uuid", kept.Mark+randomHex())...); err != nil {
			return false, err
		}
	}
	return true, nil
}

func randomHex() string { return fmt.Sprintf("%08X", rand.Uint32()) }

func (res resource) checkBlank(ctx context.Context, v volumeConfig) error {
	if v.sharesMetaDisk() {
		return fmt.Errorf("%s may hold other resources' metadata; run `drbdadm create-md %s` by hand", v.metaDisk, res.name)
	}
	for _, device := range v.devices() {
		err := blank.Check(ctx, device)
		if data := (*blank.DataError)(nil); errors.As(err, &data) {
			return fmt.Errorf("%w, so DRBD is not put on it; if that is not needed, run: blkdiscard --zeroout %s", err, device)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (d *driver) Provision(ctx context.Context, r sdk.Resource, leader bool) (created bool, err error) {
	res := d.open(r)
	err = res.locked(ctx, func() error {
		if s, err := res.state(ctx); err != nil || s.up {
			return err
		}
		if created, err = res.prepareDisks(ctx); err != nil || !leader {
			return err
		}
		declared, err := res.declareZeros(ctx)
		created = created || declared
		return err
	})
	return created, err
}

// declareZeros makes the zeros on new disks the first generation of the data.
func (res resource) declareZeros(ctx context.Context) (declared bool, err error) {
	kept, err := res.record()
	if err != nil || !kept.Version.IsZero() {
		return false, err
	}
	c, err := res.config(ctx)
	if err != nil || kept.Made != c.devices() {
		return false, err
	}
	for _, v := range c.volumes {
		m, err := res.metadata(ctx, v)
		if err == nil && m.fresh {
			// The lowest bit stands for the primary role.
			generation := fmt.Sprintf("%016X:0:0:0:1:1", rand.Uint64()&^1|1<<63)
			declared, err = true, res.run(ctx, v.drbdmeta("set-gi", generation, "--force")...)
		}
		if err != nil {
			return false, err
		}
	}
	return declared, nil
}

func (d *driver) Unprovision(ctx context.Context, r sdk.Resource, _ bool) error {
	res := d.open(r)
	return res.locked(ctx, func() error {
		s, kept, err := res.observe(ctx)
		if err != nil {
			return err
		}
		c, err := res.config(ctx)
		switch {
		case err != nil:
			return err
		case kept.Made != c.devices():
			sdk.Logger(ctx).Warn("keeping disks that the service did not prepare", "devices", c.devices())
			return nil
		case s.up:
			return fmt.Errorf("%s has not been stopped", res.name)
		}
		for _, v := range c.volumes {
			if err := res.erase(ctx, v, kept.Mark); err != nil {
				return err
			}
		}
		return removeIfPresent(res.recordFile())
	})
}

// erase leaves disks that are taken for blank. The metadata go last, so that it can be repeated.
func (res resource) erase(ctx context.Context, v volumeConfig, mark string) error {
	if _, err := os.Stat(v.disk); err != nil {
		sdk.Logger(ctx).Warn("nothing to erase, as the device is missing", "device", v.disk)
		return nil //nolint:nilerr // a volume beneath it has been stopped, and is unprovisioned next
	}
	// The name may have passed to another disk, with no metadata or with another resource's.
	if m, err := res.metadata(ctx, v); err != nil || !m.present {
		return err
	}
	if uuid, err := res.ask(ctx, v.drbdmeta("read-dev-uuid")...); err != nil {
		return err
	} else if mark == "" || !strings.HasPrefix(uuid, mark) {
		return fmt.Errorf("%s is not the disk that was prepared for %s, so it is kept; correct the name in the res file", v.disk, res.name)
	}
	for _, device := range v.devices() {
		if err := blank.Erase(ctx, device); err != nil {
			return err
		}
	}
	return nil
}

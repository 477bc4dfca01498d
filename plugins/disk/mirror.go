package disk

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/tool"
)

// Only the good legs of a RAID volume record that another has failed. If they are missing, LVM takes the old data
// of that leg for current. So each check names the legs that are behind in its note, which the next start is given.
// The owner may have been lost before its last note was stored, so a leg that the note does not name may be behind too,
// and one that it names may have caught up. So a note can only rule a leg out.

const (
	legInfix = "_rimage_"
	// notePrefix keeps a note from being empty, which would leave the last one in force.
	notePrefix = "behind:"
)

// legID shortens a leg's UUID, as LVM or the kernel writes it.
func legID(uuid string) string {
	const length = 8
	uuid = strings.ReplaceAll(uuid, "-", "")
	return uuid[max(0, len(uuid)-length):]
}

// legs gives the ids of the active legs, by the names of their mappings.
func (g group) legs() map[string]string {
	ids := map[string]string{}
	for _, m := range g.mappings() {
		if strings.Contains(m.name, legInfix) {
			uuid, _, _ := strings.Cut(strings.TrimPrefix(m.uuid, "LVM-"), "-")
			ids[m.name] = legID(uuid)
		}
	}
	return ids
}

// note is empty if the group has no active RAID volume, or the kernel does not tell.
func (g group) note(ctx context.Context) string {
	legs := g.legs()
	if len(legs) == 0 {
		return ""
	}
	output, err := tool.Output(ctx, "dmsetup", "status", "--noflush", "--target", "raid")
	if err != nil {
		sdk.Logger(ctx).Warn("the health of the RAID volumes is not known", "error", err)
		return ""
	}
	var behind []string
	for line := range strings.Lines(output) {
		// NAME: START LENGTH raid LEVEL LEGS HEALTH PROGRESS ACTION
		fields := strings.Fields(line)
		if len(fields) < 9 {
			continue
		}
		// In a resync, as after a crash, every write has gone to all legs.
		rebuilding := strings.Contains(fields[6], "A") && fields[8] != "resync"
		for i, health := range fields[6] {
			id := legs[fmt.Sprint(strings.TrimSuffix(fields[0], ":"), legInfix, i)]
			if id != "" && health != 'A' && (health != 'a' || rebuilding) {
				behind = append(behind, id)
			}
		}
	}
	slices.Sort(behind)
	return notePrefix + strings.Join(behind, ",")
}

// checkCurrent refuses to activate RAID volumes on legs that may hold old data. only is a volume's name, or empty for all.
func (g group) checkCurrent(ctx context.Context, described row, only string, grant sdk.Grant) error {
	if described.Partial == "" {
		return nil
	}
	rows, err := g.report(ctx, "lvs", "lv_name,lv_uuid,lv_parent,lv_health_status,lv_layout,pool_lv", "--all", g.selection())
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(rows, func(v row) bool { return v.Volume == only && v.Pool != "" }); i >= 0 {
		only = bare(rows[i].Pool)
	}
	for _, v := range rows {
		name := bare(v.Volume)
		if only != "" && name != only && bare(v.Parent) != only {
			continue
		}
		legs := slices.DeleteFunc(slices.Clone(rows), func(leg row) bool { return !strings.HasPrefix(bare(leg.Volume), name+legInfix) })
		if len(legs) == 0 || g.isActive(name) {
			continue
		}
		if doubt := g.doubt(ctx, v, legs, grant.Note); doubt != "" && grant.AcceptDataLoss {
			sdk.Logger(ctx).Warn("the loss of data is accepted", "volume", name, "cause", doubt)
		} else if doubt != "" {
			return sdk.Condition(fmt.Errorf("%s/%s lacks a disk, and %s; bring it back, or run `holdfast start %s --to %s --accept-data-loss`",
				g.name, name, doubt, g.r.Service, g.r.Node))
		}
	}
	return nil
}

// bare takes the brackets off the name of one of LVM's inner volumes.
func bare(name string) string { return strings.Trim(name, "[]") }

// doubt says why the legs that are left of a volume may not be current, if they may not.
func (g group) doubt(ctx context.Context, volume row, legs []row, note string) string {
	var left, missing []int // left are those that the note does not name
	whole, count := true, 0
	for _, leg := range legs {
		_, number, _ := strings.Cut(strings.TrimPrefix(bare(leg.Volume), bare(volume.Volume)), legInfix)
		position, err := strconv.Atoi(number)
		if err != nil {
			continue // a layer beneath a leg
		}
		count++
		switch whole = whole && leg.Health != "partial"; {
		case leg.Health == "partial": // even if the note names it: it may have been rebuilt since, and outlived the others
			missing = append(missing, position)
		case !strings.Contains(note, legID(leg.UUID)):
			left = append(left, position)
		}
	}
	if whole {
		return ""
	} else if len(left) == 0 {
		return "those that are left had failed earlier, and hold old data"
	}
	// With fewer legs than this, the volume could not have gone on without one that is left, which would tell.
	needed := (count + 1) / 2
	if hasTag(volume.Layout, "raid1") {
		needed = 1
	}
	if len(missing) >= needed {
		failed := g.failedLegs(ctx, bare(volume.Volume), left)
		missing = slices.DeleteFunc(missing, func(position int) bool { return failed>>position&1 == 1 })
	}
	if len(missing) >= needed {
		return "as the others do not record that it failed, it may be the only one with the latest data"
	}
	return ""
}

// failedLegs has a bit for each leg of a volume that, by their superblocks, has failed before all of these.
func (g group) failedLegs(ctx context.Context, volume string, witnesses []int) uint64 {
	segments, err := g.report(ctx, "pvs", "pv_name,pe_start,pvseg_start,vg_extent_size,lv_name",
		"--segments", "--units", "b", "--nosuffix", g.selection())
	failed := ^uint64(0)
	for _, position := range witnesses {
		i := slices.IndexFunc(segments, func(s row) bool { return bare(s.Volume) == fmt.Sprint(volume, "_rmeta_", position) })
		if i < 0 {
			sdk.Logger(ctx).Warn("the superblock of a leg is not found", "volume", volume, "error", err)
			return 0
		}
		s := segments[i]
		failed &= readFailedLegs(s.Device, s.DataStart+s.FirstExtent*s.ExtentSize)
	}
	return failed
}

// readFailedLegs reads the kernel's struct dm_raid_superblock. What cannot be read names no leg.
func readFailedLegs(device string, offset int64) uint64 {
	const magic, failedAt = "DmRd", 24
	disk, err := os.OpenFile(device, os.O_RDONLY|unix.O_DIRECT, 0) // another node has written it
	if err != nil {
		return 0
	}
	defer disk.Close()
	block, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS) // aligned
	if err != nil {
		return 0
	}
	defer unix.Munmap(block) //nolint:errcheck // it was just mapped
	if _, err := disk.ReadAt(block, offset); err != nil || string(block[:len(magic)]) != magic {
		return 0
	}
	return binary.LittleEndian.Uint64(block[failedAt:])
}

// Watch follows the device mapper's events, so that the cluster learns at once of a leg that fails.
func (driver) Watch(ctx context.Context, r sdk.Resource, changed func()) error {
	if r.Type == typeLoop {
		return nil
	}
	reservationOf(r).Watch(ctx, activeDevices(r), changed)
	if r.Type == typeRaw {
		changed()
		<-ctx.Done()
		return nil
	}
	control, err := os.OpenFile("/dev/mapper/control", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer control.Close()
	defer context.AfterFunc(ctx, func() { _ = control.Close() })()
	events, err := control.SyscallConn()
	if err != nil {
		return err
	}
	g, first := groupOf(r), true
	// The function is called again at each event, until it returns true.
	err = events.Read(func(fd uintptr) bool {
		request := unix.DmIoctl{Version: [3]uint32{unix.DM_VERSION_MAJOR}, Data_size: unix.SizeofDmIoctl}
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, unix.DM_DEV_ARM_POLL, uintptr(unsafe.Pointer(&request)))
		if first || len(g.legs()) > 0 {
			changed()
		}
		first = false
		return errno != 0
	})
	if ctx.Err() == nil {
		sdk.Logger(ctx).Warn("a leg that fails is noticed only by the regular checks", "error", err)
	}
	return nil
}

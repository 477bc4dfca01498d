package disk

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/tool"
)

// Only the good legs of a RAID volume record that another has failed. If they are missing, LVM takes the old data
// of that leg for current. So each check names the legs that are behind in its note, which the next start is given.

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

// checkCurrent refuses a degraded group with a volume whose remaining legs were all behind.
func (g group) checkCurrent(ctx context.Context, described row, note string) error {
	if described.Partial == "" || strings.TrimPrefix(note, notePrefix) == "" {
		return nil
	}
	rows, err := g.report(ctx, "lvs", "lv_name,lv_uuid,lv_parent,lv_health_status", "--all", g.selection())
	missing := func(leg row) bool { return leg.Health == "partial" }
	legs := map[string][]row{}
	for _, leg := range rows {
		if strings.Contains(leg.Volume, legInfix) {
			legs[leg.Parent] = append(legs[leg.Parent], leg)
		}
	}
	for volume, legs := range legs {
		current := func(leg row) bool { return !missing(leg) && !strings.Contains(note, legID(leg.UUID)) }
		if slices.ContainsFunc(legs, missing) && !slices.ContainsFunc(legs, current) {
			return sdk.Condition(fmt.Errorf("the disks that are left of %s/%s had failed earlier, and hold old data; "+
				"bring the missing ones back, or give their data up: vgreduce --removemissing --force %[1]s", g.name, volume))
		}
	}
	return err
}

// Watch follows the device mapper's events, so that the cluster learns at once of a leg that fails.
func (driver) Watch(ctx context.Context, r sdk.Resource, changed func()) error {
	if r.Type == typeLoop {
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

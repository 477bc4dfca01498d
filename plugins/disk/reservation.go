package disk

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/holdfast-ha/holdfast/plugins/internal/lvm"
	"github.com/holdfast-ha/holdfast/plugins/internal/scsi"
	"github.com/holdfast-ha/holdfast/sdk"
)

func reservationOf(r sdk.Resource) scsi.Reservation {
	if r.Type == typeVolume {
		return scsi.Of(r, "/dev/"+r.String("vg")+"/"+r.String("name"))
	}
	return scsi.Of(r, r.List("devs")...)
}

// devicesOf lists what a resource reserves. For a volume that is all of its group, where its extents may move.
func devicesOf(r sdk.Resource, starting bool) scsi.Devices {
	return func(ctx context.Context) ([]string, error) {
		if r.Type == typeRaw {
			return r.List("devs"), nil
		}
		g := groupOf(r)
		devices, whole, err := g.physicalVolumes(ctx)
		if err == nil && !whole && starting {
			if err = lvm.Reveal(ctx, g.name); err == nil {
				devices, whole, err = g.physicalVolumes(ctx)
			}
		}
		switch {
		case err != nil:
			return nil, err
		case len(devices) == 0:
			return nil, fmt.Errorf("%w %s", errNoGroup, g.name)
		case !whole && starting && r.Unfenced:
			return nil, fmt.Errorf("a disk of %s is missing here, and a lost node may still write to it; "+
				"bring it back, or run `holdfast node confirm-down`", g.name)
		}
		return devices, nil
	}
}

func (g group) physicalVolumes(ctx context.Context) (present []string, whole bool, err error) {
	rows, err := g.report(ctx, "pvs", "pv_name", g.selection())
	for _, member := range rows {
		if filepath.IsAbs(member.Device) {
			present = append(present, member.Device)
		}
	}
	return present, len(present) > 0 && len(present) == len(rows), err
}

// activeDevices are those through which a group may have come to use a further disk.
func activeDevices(r sdk.Resource) scsi.Devices {
	if r.Type == typeRaw {
		return nil
	}
	return func(context.Context) (devices []string, _ error) {
		for _, active := range groupOf(r).mappings() {
			devices = append(devices, "/dev/mapper/"+active.name)
		}
		return devices, nil
	}
}

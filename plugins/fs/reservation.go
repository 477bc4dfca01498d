package fs

import (
	"context"
	"strings"

	"github.com/holdfast-ha/holdfast/plugins/internal/scsi"
	"github.com/holdfast-ha/holdfast/sdk"
)

// reservationOf does nothing for what is on no disk of its own, though it may inherit the keywords.
func reservationOf(r sdk.Resource) (scsi.Reservation, scsi.Devices) {
	m, isMount := handlerOf(r).(mount)
	if !isMount || m.kind != kindDisk {
		r.Keywords = nil
		return scsi.Of(r), nil
	}
	return scsi.Of(r, m.devices()...), m.devicesToReserve
}

func (m mount) devicesToReserve(ctx context.Context) (devices []string, err error) {
	for _, name := range m.devices() {
		device, _, err := findDevice(ctx, name, searchScope{all: true})
		if err != nil {
			return nil, err
		}
		devices = append(devices, device)
	}
	if m.name != typeAuto && m.name != "btrfs" {
		return devices, nil
	}
	// Btrfs finds its further devices by itself.
	found, err := probe(ctx, devices[0])
	if err != nil || found["TYPE"] != "btrfs" {
		return devices, err
	}
	members, err := run(ctx, nil, "blkid", "-c", "/dev/null", "-o", "device", "-t", "UUID="+found["UUID"])
	return append(devices, strings.Fields(members)...), err
}

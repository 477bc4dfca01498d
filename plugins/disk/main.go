// Package disk attaches loop devices, holds raw ones, and activates LVM volume groups and volumes.
package disk

import (
	"cmp"
	"context"
	"errors"
	"path"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/plugins/internal/scsi"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

// Serve is the body of holdfast-driver-disk.
func Serve() { sdk.Serve(driver{}) }

const (
	typeLoop   = "loop"
	typeRaw    = "raw"
	typeGroup  = "vg"
	typeVolume = "lv"
)

type driver struct{}

// handler is the behaviour of one resource.
type handler interface {
	validate(onNode bool) sdk.Validation
	start(ctx context.Context, grant sdk.Grant) error
	stop(ctx context.Context) error
	status(ctx context.Context) (sdk.Status, error)
	provision(ctx context.Context) (created bool, err error)
	unprovision(ctx context.Context) error
}

func handlerOf(r sdk.Resource) handler {
	switch r.Type {
	case typeLoop:
		return loopOf(r)
	case typeRaw:
		return raw{r}
	case typeGroup:
		return groupOf(r)
	default:
		return volume{r, groupOf(r), r.String("name")}
	}
}

// groupOf is the volume group of a group's or a volume's resource.
func groupOf(r sdk.Resource) group { return group{r, cmp.Or(r.String("vg"), r.String("name"))} }

var leastLVM = program.Need{
	Argv: []string{"vgchange", "--version"}, Before: "LVM version:", Least: "2.03.12", Why: "cannot keep a group from being activated at boot",
}

func (driver) Validate(ctx context.Context, r sdk.Resource, onNode bool) sdk.Validation {
	v := handlerOf(r).validate(onNode)
	reservationOf(r).Validate(ctx, &v, onNode, devicesOf(r, false))
	v.OrderKey = map[string]string{typeRaw: "1", typeLoop: "1", typeGroup: "2", typeVolume: "3"}[r.Type]
	if r.Standby { // a replicated disk may lie on these, and beneath the others
		v.OrderKey = "0" + v.OrderKey
	}
	if r.Type == typeRaw {
		return v
	}
	if onNode && r.Type != typeLoop {
		leastLVM.Validate(ctx, &v)
	}
	// Neither a loop's link nor pvs says what runs: after a boot they may lead to other disks.
	device, made := path.Join("/dev", r.String("vg"), r.String("name")), onNode
	if r.Type == typeLoop {
		device, made = loopOf(r).file, onNode && readAttribute(loopOf(r).receiptFile()) != ""
	}
	if v.Devices = []string{device}; made {
		v.Destroys = v.Devices
	}
	return v
}

func (driver) Start(ctx context.Context, r sdk.Resource, grant sdk.Grant) error {
	err := reservationOf(r).Take(ctx, grant, devicesOf(r, true))
	if err == nil {
		err = handlerOf(r).start(ctx, grant)
	}
	if errors.Is(err, errNoGroup) || errors.Is(err, unix.EIO) || errors.Is(err, unix.ESTALE) {
		return sdk.Condition(err)
	}
	return err
}

func (driver) Stop(ctx context.Context, r sdk.Resource) error {
	if err := handlerOf(r).stop(ctx); err != nil {
		return err
	}
	return reservationOf(r).Release(ctx)
}

func (driver) Status(ctx context.Context, r sdk.Resource) (sdk.Status, error) {
	status, err := handlerOf(r).status(ctx)
	if r.Type == typeGroup || r.Type == typeVolume {
		status.Note = groupOf(r).note(ctx)
	}
	reservationOf(r).Check(ctx, &status, activeDevices(r))
	return status, err
}

// Reload sees only to the reservation: the other live keywords serve provisioning.
func (driver) Reload(ctx context.Context, _, r sdk.Resource, grant sdk.Grant) error {
	return reservationOf(r).Mend(ctx, grant, devicesOf(r, false))
}

func (driver) Provision(ctx context.Context, r sdk.Resource, leader bool) (bool, error) {
	if !leader {
		return false, nil
	}
	return handlerOf(r).provision(ctx)
}

func (driver) Unprovision(ctx context.Context, r sdk.Resource, leader bool) error {
	if !leader {
		return nil
	}
	return handlerOf(r).unprovision(ctx)
}

func (driver) Describe() sdk.Description {
	types := []sdk.Type{
		{
			Name: typeLoop, Help: "A file, attached as a block device.",
			Keywords: []keyword.Keyword{
				{Name: "file", Required: true, Example: "/shared/web.img", Help: "The image."},
				{Name: "link", Example: "/dev/web", Help: "A symbolic link to the device, made at start, for other resources to name it by."},
				{Name: "size", Kind: keyword.Size, Default: "100m", Live: true, Help: "The size of the sparse file that `provision` makes."},
			},
		},
		{
			Name: typeRaw, Help: "Block devices that programs use as they are.",
			Keywords: []keyword.Keyword{
				{Name: "devs", Kind: keyword.List, Required: true, Example: "/dev/mapper/lun7", Help: "The devices."},
			},
		},
		{
			Name: typeGroup, Aliases: []string{"lvm"}, Help: "An LVM volume group, active on one node at a time.",
			Keywords: []keyword.Keyword{
				{Name: "name", Aliases: []string{"vgname"}, Required: true, Example: "data", Help: "The volume group."},
				{
					Name: "pvs", Kind: keyword.List, Live: true, Example: "/dev/mapper/lun7",
					Help: "The devices, or files of loop resources, that `provision` makes the group of.",
				},
				{Name: "options", Kind: keyword.Words, Live: true, Example: "--physicalextentsize 16m", Help: "Options for vgcreate."},
			},
		},
		{
			Name: typeVolume, Help: "An LVM logical volume.",
			Keywords: []keyword.Keyword{
				{Name: "name", Required: true, Example: "home", Help: "The volume, which appears as /dev/VG/NAME."},
				{Name: "vg", Required: true, Example: "data", Help: "Its volume group."},
				{
					Name: "size", Live: true, Example: "10g",
					Help: "The size that `provision` gives it: bytes with a unit, or a share such as 100%FREE or 50%VG.",
				},
				{Name: "create_options", Kind: keyword.Words, Live: true, Example: "--stripes 2", Help: "Options for lvcreate."},
			},
		},
	}
	for i := range types {
		types[i].Group, types[i].Stage = "disk", sdk.StageDisk
		if types[i].Name != typeLoop {
			types[i].Keywords = append(types[i].Keywords, scsi.Keywords...)
		}
	}
	return sdk.Description{Name: "disk", Version: "0.2.0", Help: "Loop devices, raw devices and LVM.", Types: types}
}

// Package lvm keeps LVM's devices file from hiding a service's volume group.
package lvm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/tool"
)

// member is a physical volume.
type member struct {
	Device    string `json:"pv_name"`
	UUID      string `json:"pv_uuid"`
	Group     string `json:"vg_name"`
	GroupUUID string `json:"vg_uuid"`
}

func (m member) missing() bool { return !strings.HasPrefix(m.Device, "/") }

func members(ctx context.Context, args ...string) ([]member, error) {
	output, err := tool.Output(ctx, append([]string{
		"pvs", "--config", `devices/hints="none"`, "--readonly", "--foreign", "--shared",
		"--reportformat", "json", "--options", "pv_name,pv_uuid,vg_name,vg_uuid",
	}, args...)...)
	if err != nil {
		return nil, err
	}
	var parsed struct {
		Report []map[string][]member `json:"report"`
	}
	if err := json.Unmarshal([]byte(output), &parsed); err != nil || len(parsed.Report) != 1 {
		return nil, errors.Join(errors.New("pvs gave no report"), err)
	}
	return parsed.Report[0]["pv"], nil
}

// Reveal adds to this node's devices file the disks of a group that it lacks. LVM
// lists a disk there only on the node where it was made a physical volume.
func Reveal(ctx context.Context, group string) error {
	// It fails where no such file is in use. Making one would hide every other group.
	if _, err := tool.Output(ctx, "lvm", "lvmdevices"); err != nil {
		return ctx.Err()
	}
	listed, err := members(ctx, `--select=vg_name="`+group+`"`)
	if err != nil || len(listed) > 0 && !slices.ContainsFunc(listed, member.missing) {
		return err
	}
	all, err := members(ctx, "--devicesfile", "", "--all")
	if err != nil {
		return err
	}
	hidden := slices.DeleteFunc(slices.Clone(all), func(m member) bool {
		return m.Group != group || m.missing() || len(listed) > 0 && m.GroupUUID != listed[0].GroupUUID ||
			slices.ContainsFunc(listed, func(l member) bool { return l.UUID == m.UUID && !l.missing() })
	})
	// The file may be there to hide a copy of the disks, or a virtual machine's group of the same name.
	for _, m := range hidden {
		for _, other := range all {
			if other.UUID == m.UUID && other.Device != m.Device ||
				len(listed) == 0 && other.Group == group && other.GroupUUID != m.GroupUUID {
				return fmt.Errorf("LVM's devices file lacks %s, which could be on %s or %s; add the right disks: lvm lvmdevices --adddev",
					group, m.Device, other.Device)
			}
		}
	}
	for _, m := range hidden {
		if _, err := tool.Output(ctx, "lvm", "lvmdevices", "--adddev", m.Device); err != nil {
			return err
		}
		sdk.Logger(ctx).Info("added a disk to LVM's devices file", "group", group, "device", m.Device)
	}
	return nil
}

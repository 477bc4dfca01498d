package ocf

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/tool"
)

// groupActivator starts LVM-activate. That agent takes a group by changing its system id,
// which LVM refuses while a disk is missing; but it is content with volumes that are active.
type groupActivator struct{ delegate.Manager }

func (g groupActivator) Start(ctx context.Context, r sdk.Resource) error {
	given := readParameters(&sdk.Validation{}, r)
	partial := slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(given["partial_activation"]))
	if !partial || given["vg_access_mode"] != "system_id" {
		return g.Manager.Start(ctx, r)
	}
	// If LVM does not find the group, the agent says so.
	described, _ := tool.Output(ctx, "vgs", "--foreign", "--noheadings", "--options", "vg_partial,vg_systemid", given["vgname"])
	if fields := strings.Fields(described); len(fields) == 2 {
		config := fmt.Sprintf(`global/system_id_source="lvmlocal" local/system_id="%s"`, fields[1])
		volumes := path.Join(given["vgname"], given["lvname"])
		if _, err := tool.Output(ctx, "lvchange", "--config", config, "--activate", "y", "--partial", volumes); err != nil {
			return err
		}
	}
	return g.Manager.Start(ctx, r)
}

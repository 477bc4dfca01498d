package disk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/tool"
)

// group is a volume group. While it is active, a tag in its metadata names the
// node and the service, so that whoever else sees the disks can tell.
type group struct {
	r    sdk.Resource
	name string
}

const ownerPrefix = "holdfast.owner="

func (g group) ownerTag() string { return ownerPrefix + g.r.Node + ":" + g.r.Service }

// otherOwners lists the owner tags that are not this node's and this service's.
func (g group) otherOwners(described row) []string {
	return slices.DeleteFunc(strings.Split(described.GroupTags, ","), func(tag string) bool {
		return !strings.HasPrefix(tag, ownerPrefix) || tag == g.ownerTag()
	})
}

func (g group) ownedError(tag string) error {
	node, service, _ := strings.Cut(strings.TrimPrefix(tag, ownerPrefix), ":")
	return fmt.Errorf("%s is marked as active on %s for the service %s; if it is not, run: vgchange --deltag %s %[1]s",
		g.name, node, service, tag)
}

func (g group) validate(onNode bool) (v sdk.Validation) {
	checkName(&v, g.r, "name")
	checkOptions(&v, g.r, "options")
	v.Claims = []sdk.Claim{sdk.DeviceClaim("/dev/" + g.name)}
	for _, device := range g.r.List("pvs") {
		if !filepath.IsAbs(device) {
			v.Errorf("pvs", "%q is not an absolute path", device)
		}
		v.Claims = append(v.Claims, sdk.DeviceClaim(filepath.Clean(device)))
	}
	for _, s := range g.r.Siblings {
		if s.Group() == "disk" && s.Type == typeGroup && s.ID < g.r.ID && s.String("name") == g.name {
			v.Errorf("name", "is also that of [%s]", s.ID)
		}
	}
	if onNode {
		needLVM(&v)
	}
	return v
}

func (g group) start(ctx context.Context, grant sdk.Grant) error {
	m, err := readMarker(g.r)
	if err != nil {
		return err
	}
	if m == nil && !grant.Adopt && len(g.mappings()) > 0 {
		return fmt.Errorf("%s is already active, and not by this resource: run `vgchange -an %[1]s`, or adopt it", g.name)
	}
	described, err := g.find(ctx)
	if err != nil {
		return err
	}
	others := g.otherOwners(described)
	for _, tag := range others {
		// Only the cluster can know that the last owner has been fenced, and only of its own service.
		if !grant.Handover || !strings.HasSuffix(tag, ":"+g.r.Service) {
			return g.ownedError(tag)
		}
	}
	if err := g.checkCurrent(ctx, described, "", grant); err != nil {
		return err
	}
	if m == nil {
		if err := (marker{}).write(g.r); err != nil {
			return err
		}
	}
	if err := g.take(ctx, described, others); err != nil {
		return err
	}
	if err := g.activate(ctx, described, "vgchange", g.name); err != nil {
		return err
	}
	done := marker{Complete: true}
	for _, active := range g.mappings() {
		if active.volume != "" {
			done.Volumes = append(done.Volumes, active.volume)
		}
	}
	return done.write(g.r)
}

// take makes the group this node's, and keeps nodes that boot from activating it.
func (g group) take(ctx context.Context, described row, formerOwners []string) error {
	if described.SystemID != "" {
		if err := g.takeSystemID(ctx, described); err != nil {
			return err
		}
	}
	var changes []string
	if !hasTag(described.GroupTags, g.ownerTag()) {
		changes = append(changes, "--addtag", g.ownerTag())
	}
	for _, tag := range formerOwners {
		changes = append(changes, "--deltag", tag)
	}
	if described.Autoactivation != "" && described.Partial == "" { // LVM changes only the tags of a degraded group
		changes = append(changes, "--setautoactivation", "n")
	}
	if len(changes) == 0 {
		return nil
	}
	_, err := g.lvm(ctx, described.SystemID, "vgchange", append(changes, g.name)...)
	return err
}

// takeSystemID has LVM itself refuse the group to every other node.
func (g group) takeSystemID(ctx context.Context, described row) error {
	current := described.SystemID
	output, err := tool.Output(ctx, "lvm", "systemid")
	if err != nil {
		return err
	}
	_, own, _ := strings.Cut(output, ":")
	if own = strings.TrimSpace(own); own == "" {
		return fmt.Errorf("%s has the system id %s, but this node has none: set system_id_source in lvm.conf", g.name, current)
	} else if own == current {
		return nil
	}
	if described.Partial != "" {
		sdk.Logger(ctx).Warn("a disk of the group is missing, so LVM keeps its system id until a start after the repair", "system_id", current)
		return nil
	}
	_, err = g.lvm(ctx, current, "vgchange", "--yes", "--systemid", own, g.name)
	return err
}

func (g group) stop(ctx context.Context) error {
	if m, err := readMarker(g.r); m == nil {
		return err
	}
	if err := g.deactivate(ctx, func(mapping) bool { return true }, "vgchange", g.name); err != nil {
		return err
	}
	// Only reading first keeps a node that has been replaced from writing to the metadata.
	described, err := g.describe(ctx)
	if err == nil && hasTag(described.GroupTags, g.ownerTag()) {
		_, err = g.lvm(ctx, described.SystemID, "vgchange", "--deltag", g.ownerTag(), g.name)
	}
	if err != nil {
		sdk.Logger(ctx).Warn("the group is inactive, but its tag stays for the next owner to replace", "error", err)
	}
	return removeIfPresent(markerFile(g.r))
}

func (g group) status(ctx context.Context) (sdk.Status, error) {
	m, err := readMarker(g.r)
	active := len(g.mappings()) > 0
	switch {
	case err != nil:
		return sdk.Status{}, err
	case m == nil && active:
		return foreign(g.name), nil
	case m == nil || (m.lost || !m.Complete) && !active:
		return sdk.Status{State: sdk.Down}, nil
	case !m.Complete:
		return sdk.Status{State: sdk.Warn, Detail: "its start was not completed"}, nil
	}
	missing := slices.DeleteFunc(m.Volumes, func(name string) bool { return g.isActive(name) || g.hasResourceFor(name) })
	if len(missing) == 0 {
		return sdk.Status{State: sdk.Up}, nil
	}
	// A volume that an admin has removed or renamed is no failure.
	volumes, err := g.volumes(ctx)
	if err != nil {
		return sdk.Status{}, err
	}
	for _, v := range volumes {
		if slices.Contains(missing, v.Volume) {
			return sdk.Status{State: sdk.Warn, Detail: fmt.Sprintf("%s/%s is no longer active", g.name, v.Volume)}, nil
		}
	}
	if _, err := g.describe(ctx); errors.Is(err, errNoGroup) {
		return sdk.Status{State: sdk.Warn, Detail: err.Error(), Condition: err.Error()}, nil
	}
	return sdk.Status{State: sdk.Up}, nil
}

func (g group) hasResourceFor(volume string) bool {
	return slices.ContainsFunc(g.r.Siblings, func(s sdk.Resource) bool {
		return s.Group() == "disk" && s.Type == typeVolume && s.String("vg") == g.name && s.String("name") == volume
	})
}

func (g group) provision(ctx context.Context) (bool, error) {
	if _, err := g.find(ctx); !errors.Is(err, errNoGroup) {
		return false, err
	}
	if !g.r.Has("pvs") {
		return false, fmt.Errorf("there is no volume group %s: set pvs to the devices to make it of", g.name)
	}
	var devices []string
	for _, path := range g.r.List("pvs") {
		device, err := g.deviceAt(path)
		if err != nil {
			return false, err
		}
		if err := g.checkUnused(ctx, device); err != nil {
			return false, err
		}
		devices = append(devices, device)
	}
	_, err := g.lvm(ctx, "", "vgcreate", slices.Concat(
		[]string{"--setautoactivation", "n", "--addtag", madeTag(g.r)}, g.r.Words("options"), []string{g.name}, devices)...)
	return err == nil, err
}

// deviceAt takes a loop resource's file for its device.
func (g group) deviceAt(path string) (string, error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return filepath.EvalSymlinks(path)
	}
	a, err := loop{r: g.r, file: path}.attachment()
	if a == nil {
		return "", errors.Join(fmt.Errorf("%s is a file, and on no loop device", path), err)
	}
	return a.device, nil
}

// checkUnused passes a blank device, or a physical volume that is in no group.
func (g group) checkUnused(ctx context.Context, device string) error {
	signature, err := signatureOf(ctx, device)
	switch {
	case err != nil:
		return err
	case signature == "":
		return checkZeros(ctx, device)
	case signature != "LVM2_member":
		return fmt.Errorf("%s holds data (%s), so it is not made a physical volume", device, signature)
	}
	rows, err := g.report(ctx, "pvs", "pv_name,vg_name", "--devicesfile", "", device)
	if err == nil && len(rows) > 0 && rows[0].Group != "" {
		return fmt.Errorf("%s belongs to the volume group %s", device, rows[0].Group)
	}
	return err
}

// describeIdle is for destroying: it fails if the group is marked as another's, and gives nil if there is none.
func (g group) describeIdle(ctx context.Context) (*row, error) {
	described, err := g.find(ctx)
	if errors.Is(err, errNoGroup) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if others := g.otherOwners(described); len(others) > 0 {
		return nil, g.ownedError(others[0])
	}
	return &described, nil
}

func (g group) unprovision(ctx context.Context) error {
	described, err := g.describeIdle(ctx)
	if described == nil {
		return err
	}
	volumes, err := g.volumes(ctx)
	if err != nil {
		return err
	}
	if !hasTag(described.GroupTags, madeTag(g.r)) || len(volumes) > 0 {
		sdk.Logger(ctx).Warn("keeping a volume group that the service did not make, or that still has volumes", "group", g.name)
		return nil
	}
	// The physical volumes keep their labels, by which a later provision knows them to be free.
	_, err = g.lvm(ctx, described.SystemID, "vgremove", g.name)
	return err
}

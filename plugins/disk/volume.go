package disk

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/plugins/internal/blank"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

// volume is a logical volume. Starting and stopping it writes no metadata, which
// would be unsafe while another node uses other volumes of the group.
type volume struct {
	r     sdk.Resource
	group group
	name  string
}

func (l volume) String() string { return l.group.name + "/" + l.name }

// hasGroupResource says that the service holds the whole group.
func (l volume) hasGroupResource() bool {
	return slices.ContainsFunc(l.r.Siblings, func(s sdk.Resource) bool {
		return s.Group() == "disk" && s.Type == typeGroup && s.String("name") == l.group.name
	})
}

var shareForm = regexp.MustCompile(`^(100|[1-9][0-9]?)%(FREE|VG|PVS)$`)

func (l volume) sizeOptions() ([]string, error) {
	size := l.r.String("size")
	if share := strings.ToUpper(strings.ReplaceAll(size, " ", "")); shareForm.MatchString(share) {
		return []string{"--extents", share}, nil
	}
	bytes, err := keyword.ParseSize(size)
	if err != nil || bytes < sectorSize {
		return nil, fmt.Errorf("%q is neither a size such as 10g nor a share such as 100%%FREE", size)
	}
	return []string{"--size", fmt.Sprintf("%ds", (bytes-1)/sectorSize+1)}, nil
}

func (l volume) validate(onNode bool) (v sdk.Validation) {
	checkName(&v, l.r, "name")
	checkName(&v, l.r, "vg")
	checkOptions(&v, l.r, "create_options")
	if _, err := l.sizeOptions(); err != nil && l.r.Has("size") {
		v.Errorf("size", "%v", err)
	}
	v.Claims = []sdk.Claim{sdk.DeviceClaim("/dev/" + l.String())}
	if onNode {
		needLVM(&v)
	}
	return v
}

func (l volume) start(ctx context.Context, grant sdk.Grant) error {
	m, err := readMarker(l.r)
	if err != nil {
		return err
	}
	active := l.group.isActive(l.name)
	if !l.hasGroupResource() && m == nil && active && !grant.Adopt {
		return fmt.Errorf("%s is already active, and not by this resource: run `lvchange -an %[1]s`, or adopt it", l)
	}
	var taken row
	if !active {
		described, err := l.group.find(ctx)
		if err != nil {
			return err
		}
		if others := l.group.otherOwners(described); len(others) > 0 {
			return l.group.ownedError(others[0])
		}
		if err := l.group.checkCurrent(ctx, described, l.name, grant); err != nil {
			return err
		}
		if l.hasGroupResource() {
			taken = described
		}
	}
	if err := (marker{}).write(l.r); err != nil || active {
		return err
	}
	if err := l.group.activate(ctx, taken, "lvchange", l.String()); err != nil {
		// A standby volume is started as soon as its file is applied.
		if l.r.Standby && l.missing(ctx) {
			return sdk.Condition(fmt.Errorf("there is no volume %s: `holdfast provision` makes it", l))
		}
		return err
	}
	if !l.group.isActive(l.name) {
		return fmt.Errorf("LVM did not activate %s: is it marked to be skipped?", l)
	}
	return nil
}

func (l volume) deactivate(ctx context.Context) error {
	return l.group.deactivate(ctx, func(m mapping) bool { return m.volume == l.name }, "lvchange", l.String())
}

func (l volume) stop(ctx context.Context) error {
	if m, err := readMarker(l.r); m == nil {
		return err
	}
	if err := l.deactivate(ctx); err != nil {
		return err
	}
	return removeIfPresent(markerFile(l.r))
}

func (l volume) status(context.Context) (sdk.Status, error) {
	m, err := readMarker(l.r)
	switch {
	case err != nil:
		return sdk.Status{}, err
	case !l.group.isActive(l.name):
		return sdk.Status{State: sdk.Down}, nil
	case m != nil:
		return sdk.Status{State: sdk.Up}, nil
	case l.hasGroupResource():
		return sdk.Status{State: sdk.Down, Detail: "it is active only as part of its group"}, nil
	}
	return foreign(l.String()), nil
}

// find returns nil if the group has no such volume.
func (l volume) find(ctx context.Context) (*row, error) {
	volumes, err := l.group.volumes(ctx)
	if i := slices.IndexFunc(volumes, func(v row) bool { return v.Volume == l.name }); i >= 0 {
		return &volumes[i], nil
	}
	return nil, err
}

func (l volume) missing(ctx context.Context) bool {
	found, err := l.find(ctx)
	return found == nil && err == nil
}

func (l volume) provision(ctx context.Context) (bool, error) {
	if _, err := l.group.find(ctx); err != nil {
		return false, err
	}
	if found, err := l.find(ctx); found != nil || err != nil {
		return false, err
	}
	described, err := l.group.describeIdle(ctx)
	if err != nil {
		return false, err
	} else if described == nil {
		return false, fmt.Errorf("%w %s", errNoGroup, l.group.name)
	}
	if !l.r.Has("size") {
		return false, fmt.Errorf("there is no volume %s: set size to have it made", l)
	}
	size, err := l.sizeOptions()
	if err != nil {
		return false, err
	}
	// Neither wiped nor zeroed: if the space holds an old file system, that shows and is not overwritten.
	_, err = l.group.lvm(ctx, described.SystemID, "lvcreate", slices.Concat(
		[]string{"--name", l.name, "--addtag", madeTag(l.r), "--setautoactivation", "n", "--activate", "n", "--wipesignatures", "n"},
		l.zeroOptions(), size, l.r.Words("create_options"), []string{l.group.name})...)
	return err == nil, err
}

func (l volume) zeroOptions() []string {
	if slices.ContainsFunc(l.r.Words("create_options"), func(word string) bool {
		return strings.HasPrefix(word, "-Z") || strings.HasPrefix(word, "--zero")
	}) {
		return nil
	}
	return []string{"--zero", "n"}
}

func (l volume) unprovision(ctx context.Context) error {
	described, err := l.group.describeIdle(ctx)
	if described == nil {
		return err
	}
	found, err := l.find(ctx)
	if found == nil {
		return err
	}
	if !hasTag(found.VolumeTags, madeTag(l.r)) {
		sdk.Logger(ctx).Warn("keeping a volume that the service did not make", "volume", l.String())
		return nil
	}
	if m, err := readMarker(l.r); m != nil || err != nil {
		return errors.Join(fmt.Errorf("%s has not been stopped", l), err)
	}
	// Erased, so that the next volume in this space counts as blank.
	if _, err := l.group.lvm(ctx, described.SystemID, "lvchange", "--activate", "ey", l.String()); err != nil {
		return err
	}
	if err := errors.Join(blank.Erase(ctx, "/dev/"+l.String()), l.deactivate(ctx)); err != nil {
		return err
	}
	_, err = l.group.lvm(ctx, described.SystemID, "lvremove", l.String())
	return err
}

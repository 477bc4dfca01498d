package fs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
)

// dependents are what hangs on a mount, and would keep it or its disk on the node: mounts on and
// beneath it, overlays and loop devices with files in it, other mounts of the disk, and the same in
// other mount namespaces. They are looked for anew in each round of a stop.
type dependents struct {
	mount
	marked *marker
	// wholeDisk is set if no other resource has the disk mounted, so that all mounts of it must go.
	wholeDisk bool

	// dirs are the mount points found in the driver's namespace, and numbers those of the
	// loop devices. Both are kept, as copies may outlast what they were found by.
	dirs    map[string]bool
	numbers map[uint64]bool
	// loops has the numbers of each loop device and its partitions.
	loops  map[string][]uint64
	others *otherServices
}

// hanging are the dependent mounts in one namespace, each before its parent.
type hanging struct {
	namespace
	mounts table
	// root is the namespace's.
	root *mountinfo.Info
}

func (m mount) dependentsOf(ctx context.Context, k *marker, t table) (*dependents, error) {
	d := &dependents{
		mount: m, marked: k, others: &otherServices{r: m.r},
		dirs: map[string]bool{}, numbers: map[uint64]bool{}, loops: map[string][]uint64{},
	}
	ours := k.in(t)
	if k.Kind == kindBind && ours != nil && ours.Optional != "" {
		// One that was adopted may share its source's mounts, which would go with their copies.
		return d, makePrivate(t, ours)
	}
	if k.Kind != kindDisk {
		return d, nil
	}
	holder, err := m.diskHolder(t, k.want)
	if d.wholeDisk = holder == nil; d.wholeDisk && ours == nil {
		// After an unmount by hand, the device's number may have gone to another disk.
		now, missing := m.want(ctx, t, k.Point, searchScope{devices: []string{k.Source}})
		d.wholeDisk = missing == nil && now.Number == k.Number
	}
	return d, err
}

// find looks beyond the driver's own mount table only if thorough is set, as that takes time.
// It fails if any dependent is not the service's to remove.
func (d *dependents) find(ctx context.Context, t table, thorough bool) ([]hanging, error) {
	ours := d.marked.in(t)
	// The number of a loop device that has been detached may go to another's.
	for device, numbers := range d.loops {
		if !d.holds(backingOf(device)) {
			maps.DeleteFunc(d.numbers, func(number uint64, _ bool) bool { return slices.Contains(numbers, number) })
			delete(d.loops, device)
		}
	}
	if ours != nil || d.wholeDisk {
		d.dirs[d.marked.Point] = true
	}
	places := []hanging{{root: t.at("/")}}
	tables := []table{t}
	if thorough {
		for _, n := range otherNamespaces(t) {
			_ = n.visit(func(theirs table) error { // one that has ended holds nothing
				places, tables = append(places, hanging{namespace: n, root: theirs.at("/")}), append(tables, theirs)
				return nil
			})
		}
	}
	layerIsHere := func(layer string) bool {
		if here := d.holds(filepath.Clean(layer)); here || !thorough {
			return here
		}
		resolved, err := t.resolveBriefly(ctx, layer)
		return err == nil && d.holds(resolved)
	}
	for known := -1; known != len(d.dirs)+len(d.numbers); {
		known = len(d.dirs) + len(d.numbers)
		for i := range places {
			places[i].mounts = d.among(tables[i], ours, layerIsHere)
		}
		for _, m := range places[0].mounts {
			d.dirs[m.Mountpoint] = true
		}
		// A loop device is found by its file's path, which goes with the mount.
		if thorough || len(places[0].mounts) > 0 {
			if err := d.findLoops(); err != nil {
				return nil, err
			}
		}
	}
	for _, place := range places {
		for _, m := range place.mounts {
			if err := d.checkRemovable(place, m, places[0].root); err != nil {
				return nil, err
			}
		}
	}
	return places, nil
}

// among picks the dependents from a namespace's table.
func (d *dependents) among(t table, ours *mountinfo.Info, layerIsHere func(string) bool) (found table) {
	var descend func(*mountinfo.Info)
	descend = func(parent *mountinfo.Info) {
		if slices.Contains(found, parent) {
			return
		}
		for _, m := range slices.Backward(t) {
			if m.Parent == parent.ID && m != parent {
				descend(m)
			}
		}
		if parent != ours {
			found = append(found, parent)
		}
	}
	for _, m := range slices.Backward(t) {
		if m == ours || slices.ContainsFunc(layersOf(m), layerIsHere) || d.numbers[numberOf(m)] ||
			d.loops[m.Source] != nil || d.wholeDisk && d.marked.metBy(m) {
			descend(m)
		}
	}
	return found
}

func (d *dependents) holds(path string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(d.dirs)), func(dir string) bool { return within(path, dir) })
}

// optionEscapes are the kernel's, in the options of the mount table.
var optionEscapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\054`, ",", `\075`, "=", `\134`, "")

// layersOf lists the directories of an overlay, as far as they were given by absolute paths.
func layersOf(m *mountinfo.Info) (layers []string) {
	if m.FSType != "overlay" {
		return nil
	}
	for option := range strings.SplitSeq(m.VFSOptions, ",") {
		if name, dirs, _ := strings.Cut(option, "="); slices.Contains([]string{"lowerdir", "lowerdir+", "datadir+", "upperdir"}, name) {
			layers = append(layers, strings.Split(optionEscapes.Replace(dirs), ":")...)
		}
	}
	return slices.DeleteFunc(layers, func(layer string) bool { return !filepath.IsAbs(layer) })
}

// findLoops asks only the devices whose file seems to be here, since another's may hang.
func (d *dependents) findLoops() error {
	dirs, _ := filepath.Glob("/sys/block/loop*")
	for _, dir := range dirs {
		device := "/dev/" + filepath.Base(dir)
		file := backingOf(device)
		if d.loops[device] != nil || !d.holds(file) {
			continue
		}
		info, err := loopStatus(device)
		if err != nil || !d.isOn(info.Device, file) { // the path may be that of another namespace
			continue
		}
		if strings.HasPrefix(string(info.File_name[:]), "holdfast:") {
			return fmt.Errorf("cannot unmount %s while a disk resource has %s attached to %s: stop its service first",
				d.marked.Point, file, device)
		}
		partitions, _ := filepath.Glob(dir + "/loop*/dev")
		for _, numberFile := range append(partitions, dir+"/dev") {
			var major, minor uint32
			if _, err := fmt.Sscanf(procDir("").read(numberFile), "%d:%d", &major, &minor); err == nil {
				number := unix.Mkdev(major, minor)
				d.numbers[number], d.loops[device] = true, append(d.loops[device], number)
			}
		}
	}
	return nil
}

func backingOf(loop string) string {
	text := procDir("/sys/block").read(filepath.Base(loop), "loop/backing_file")
	return strings.TrimSuffix(strings.TrimSuffix(text, "\n"), " (deleted)")
}

// isOn reports whether a loop device's file system is the one that has, or had, its file here.
func (d *dependents) isOn(number uint64, file string) bool {
	if d.wholeDisk && number == d.marked.Number {
		return true
	}
	var stat unix.Stat_t
	for unix.Stat(file, &stat) != nil && d.holds(filepath.Dir(file)) {
		file = filepath.Dir(file)
	}
	return stat.Dev == number
}

func loopStatus(device string) (*unix.LoopInfo64, error) {
	file, err := os.Open(device)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return unix.IoctlLoopGetStatus64(int(file.Fd()))
}

func (d *dependents) checkRemovable(place hanging, m, ownRoot *mountinfo.Info) error {
	refuse := func(format string, args ...any) error {
		return fmt.Errorf("cannot unmount %s while %s%s", d.marked.Point, place.describe(m), fmt.Sprintf(format, args...))
	}
	if !place.isOwn() {
		// A namespace has a copy of every mount that the node had when it was made, wanted or not.
		isCopy := d.dirs[m.Mountpoint] && place.root != nil && ownRoot != nil && numberOf(place.root) == numberOf(ownRoot)
		if isCopy {
			return nil
		}
		if service := d.others.inNamespace(place.id); service != "" {
			return refuse(": stop %s first", service)
		}
		return nil
	}
	holders, err := d.holdersOf(m)
	switch {
	case err != nil:
		return err
	case len(holders) > 0:
		return refuse(" for %s: stop that first", holders[0].owner())
	case checkPlace(m.Mountpoint) != nil || within(markerDir(d.r), m.Mountpoint):
		return refuse(", which the node cannot do without")
	}
	if service := d.others.whoMounted(m.Source); service != "" && !d.marked.metBy(m) {
		return refuse(": stop %s first", service)
	}
	return nil
}

// remove does what it can, and returns the first obstacle. The caller releases the users of the mounts that are busy.
func (d *dependents) remove(ctx context.Context, places []hanging) (users processes, obstacle error) {
	for _, place := range places {
		var busy table
		switch {
		case len(place.mounts) == 0:
		case slices.Contains(place.mounts, place.root): // it goes only with its processes
			busy = table{place.root}
		default:
			if err := place.visit(func(t table) (err error) {
				busy, err = place.unmountAll(ctx, t)
				return err
			}); obstacle == nil {
				obstacle = err
			}
		}
		for _, m := range busy {
			found := place.usersOf(m)
			users = append(users, found...)
			if obstacle == nil {
				obstacle = fmt.Errorf("%s, and is %s", place.describe(m), busyBecause(found))
			}
		}
	}
	if service := d.others.among(users); service != "" {
		users.release()
		return nil, fmt.Errorf("%w: stop %s first", obstacle, service)
	}
	if obstacle == nil {
		d.detachLoops(ctx)
	}
	return users, obstacle
}

// unmountAll runs inside the namespace.
func (h hanging) unmountAll(ctx context.Context, t table) (busy table, failure error) {
	for _, m := range h.mounts {
		present := t.find(func(other *mountinfo.Info) bool { return other.ID == m.ID })
		if present == nil || t.childOf(present) != nil {
			continue
		}
		if top := t.holding(m.Mountpoint); top != present {
			failure = fmt.Errorf("%s, but cannot be reached while %s", h.describe(m), describe(top))
			continue
		}
		// After `mount --rbind /dev DIR`, an unmount of DIR/pts would take the node's /dev/pts with it.
		if parent := h.mounts.find(func(p *mountinfo.Info) bool { return p.ID == m.Parent }); parent != nil && parent.Optional != "" {
			if err := makePrivate(t, parent); err != nil {
				failure = fmt.Errorf("%s: %w", h.describe(m), err)
				continue
			}
		}
		switch err := unix.Unmount(m.Mountpoint, unix.UMOUNT_NOFOLLOW); {
		case err == nil:
			sdk.Logger(ctx).Warn("unmounted what hung on the mount", "mount", h.describe(m))
			t = slices.DeleteFunc(slices.Clone(t), func(other *mountinfo.Info) bool { return other == present })
		case errors.Is(err, unix.EBUSY):
			busy = append(busy, m)
		default:
			failure = fmt.Errorf("%s, and cannot be unmounted: %w", h.describe(m), err)
		}
	}
	return busy, failure
}

func makePrivate(t table, m *mountinfo.Info) error {
	if top := t.holding(m.Mountpoint); top == nil || top.ID != m.ID {
		return nil // the child lies on top of it, so no path leads there
	}
	return unix.Mount("", m.Mountpoint, "", unix.MS_PRIVATE, "")
}

// detachLoops leaves it to the kernel to wait for a device's last user.
func (d *dependents) detachLoops(ctx context.Context) {
	for device := range d.loops {
		file, err := os.Open(device)
		if err != nil {
			continue
		}
		// One that has gone with its mount may be another's by now.
		if d.holds(backingOf(device)) && unix.IoctlSetInt(int(file.Fd()), unix.LOOP_CLR_FD, 0) == nil {
			sdk.Logger(ctx).Warn("detached a loop device that hung on the mount", "device", device)
		}
		_ = file.Close()
	}
}

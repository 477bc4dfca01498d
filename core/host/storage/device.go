// Package storage tells what the names of devices and files stand for on this
// node, as identities that can be compared with those of other nodes.
package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
	"github.com/holdfast-ha/holdfast/sdk/tool"
)

// Identify returns the sorted identities of block devices, images and volume groups.
// A name that stands for none of these at the moment has none.
func Identify(ctx context.Context, names []string) ([]sdk.Claim, error) {
	return inspect(ctx, strings.Join(names, ", "), func(m *machine) (identities []sdk.Claim, err error) {
		for _, name := range names {
			found, err := m.identify(name)
			if err != nil {
				return nil, fmt.Errorf("identifying %s: %w", name, err)
			}
			identities = append(identities, found...)
		}
		return sorted(identities), nil
	})
}

// WholeDisks adds to the identities of parts those of their disks.
func WholeDisks(identities []sdk.Claim) []sdk.Claim {
	all := slices.Clone(identities)
	for _, identity := range identities {
		if whole, _, _ := strings.Cut(string(identity), "/"); strings.HasPrefix(whole, "disk:") || cluster.IsAnonymous(identity) {
			all = append(all, sdk.Claim(whole))
		}
	}
	return sorted(all)
}

func sorted(identities []sdk.Claim) []sdk.Claim {
	slices.Sort(identities)
	return slices.Compact(identities)
}

func parts(wholes []sdk.Claim, part string) []sdk.Claim {
	identities := make([]sdk.Claim, len(wholes))
	for i, whole := range wholes {
		identities[i] = whole + "/" + sdk.Claim(part)
	}
	return identities
}

func (m *machine) identify(name string) ([]sdk.Claim, error) {
	if tag, value, tagged := sdk.DeviceTag(name); tagged {
		return m.tagged(tag, value)
	}
	var stat unix.Stat_t
	err := unix.Stat(name, &stat)
	switch kind := stat.Mode & unix.S_IFMT; {
	case err != nil && !absent(err):
		return nil, err
	case kind == unix.S_IFBLK:
		return m.named(stat.Rdev)
	case kind == unix.S_IFREG:
		return m.image(name)
	case err != nil || kind == unix.S_IFDIR:
		return m.inactiveVolume(name)
	}
	return nil, nil
}

// absent is also true of what root may not reach, as on NFS, and of text that only looks like a path.
func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) ||
		errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENAMETOOLONG)
}

// tagged follows udev's link if there is one, as mount does.
func (m *machine) tagged(tag, value string) (identities []sdk.Claim, err error) {
	devices := []string{filepath.Join("/dev/disk/by-"+strings.ToLower(tag), strings.ReplaceAll(value, "/", `\x2f`))}
	if _, err := os.Stat(devices[0]); err != nil {
		output, err := m.blkid("-c", "/dev/null", "-o", "device", "-t", tag+"="+value)
		if err != nil {
			return nil, err
		}
		devices = strings.Fields(output)
	}
	for _, device := range devices {
		found, err := m.identify(device)
		if err != nil {
			return nil, err
		}
		identities = append(identities, found...)
	}
	return identities, nil
}

// device is a block device's directory in sysfs.
type device string

func deviceNumbered(number uint64) (device, error) {
	dir, err := filepath.EvalSymlinks(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(number), unix.Minor(number)))
	return device(dir), err
}

func (d device) attribute(name string) string {
	text, _ := os.ReadFile(filepath.Join(string(d), name)) // most devices lack most
	return strings.TrimSpace(string(text))
}

func (d device) path() string {
	return "/dev/" + strings.ReplaceAll(filepath.Base(string(d)), "!", "/")
}

func (d device) slaves() (slaves []device) {
	links, _ := filepath.Glob(filepath.Join(string(d), "slaves", "*"))
	for _, link := range links {
		if dir, err := filepath.EvalSymlinks(link); err == nil {
			slaves = append(slaves, device(dir))
		}
	}
	return slaves
}

// named gives what a device is made of, and the UUID of what it holds.
func (m *machine) named(number uint64) ([]sdk.Claim, error) {
	d, err := deviceNumbered(number)
	if absent(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	identities, err := m.madeOf(d)
	if err != nil {
		return nil, err
	}
	found, err := m.signature(d)
	if found.uuid == "" {
		return identities, err
	}
	if d.attribute("partition") != "" {
		// Machines made from one template have one partition table, but may have formatted its partitions since.
		for i, identity := range identities {
			if strings.HasPrefix(string(identity), cluster.Anonymous) {
				identities[i] += "/" + sdk.Claim(found.uuid)
			}
		}
	}
	return append(identities, sdk.DeviceClaim("UUID="+found.uuid)), nil
}

var (
	// Other forms of id are made of a model and a serial number, which virtual disks share.
	worldWideID     = lazyregexp.New(`^(naa|eui|uuid)\.[0-9a-fA-F-]*[1-9a-fA-F][0-9a-fA-F-]*$`)
	mappedPartition = lazyregexp.New(`^(part[0-9]+)-`)
	mappedVolume    = lazyregexp.New(`^(?:[^-]|--)+-((?:[^-]|--)+)`)
)

// madeOf follows a device down to the disks and images beneath it.
func (m *machine) madeOf(d device) ([]sdk.Claim, error) {
	mapping := d.attribute("dm/uuid")
	switch partition := mappedPartition.FindStringSubmatch(mapping); {
	case d.attribute("partition") != "":
		return m.partOf("part"+d.attribute("partition"), device(filepath.Dir(string(d))))
	case partition != nil:
		return m.partOf(partition[1], d.slaves()...)
	case strings.HasPrefix(mapping, "LVM-") && mappedVolume.MatchString(d.attribute("dm/name")):
		volume := mappedVolume.FindStringSubmatch(d.attribute("dm/name"))[1]
		return m.partOf("lv-"+strings.ReplaceAll(volume, "--", "-"), physicalVolumes(d, mapping)...)
	case strings.HasPrefix(mapping, "mpath-"):
		return m.disk(d, d.slaves())
	case d.attribute("loop/backing_file") != "":
		return m.loop(d)
	case len(d.slaves()) > 0 && (strings.HasPrefix(mapping, "CRYPT-") || d.attribute("md/level") != ""):
		return m.madeOfAll(d.slaves())
	case len(d.slaves()) > 0: // such as a slice of a disk or a pool, or one of the users of a cache
		return m.partOf("map-"+cmp.Or(d.attribute("dm/name"), filepath.Base(string(d))), d.slaves()...)
	}
	return m.disk(d, []device{d})
}

func (m *machine) madeOfAll(devices []device) (identities []sdk.Claim, err error) {
	for _, d := range devices {
		found, err := m.madeOf(d)
		if err != nil {
			return nil, err
		}
		identities = append(identities, found...)
	}
	return identities, nil
}

func (m *machine) partOf(part string, wholes ...device) ([]sdk.Claim, error) {
	identities, err := m.madeOfAll(wholes)
	return parts(identities, part), err
}

// physicalVolumes passes through the layers of a volume's own group, such as a thin pool.
func physicalVolumes(volume device, mapping string) (found []device) {
	const groupUUIDLength = 32
	group := mapping[:min(len(mapping), len("LVM-")+groupUUIDLength)]
	for _, slave := range volume.slaves() {
		if strings.HasPrefix(slave.attribute("dm/uuid"), group) {
			found = append(found, physicalVolumes(slave, mapping)...)
		} else {
			found = append(found, slave)
		}
	}
	return found
}

// disk reads none of the paths to a disk, since some may be passive or dead.
func (m *machine) disk(d device, paths []device) (identities []sdk.Claim, err error) {
	serial := ""
	for _, path := range paths {
		identities = append(identities, m.local("disk", path.attribute("dev")))
		for _, name := range []string{"serial", "wwid", "device/wwid"} {
			id := path.attribute(name)
			if name != "serial" && worldWideID.MatchString(id) {
				return []sdk.Claim{sdk.Claim("disk:" + strings.ToLower(id))}, nil
			} else if id != "" {
				serial = ":" + url.PathEscape(strings.Join(strings.Fields(id), "_"))
			}
		}
	}
	return m.anonymous(d, serial, identities)
}

// anonymous adds to the identities that hold on this node what another node can see of a disk.
func (m *machine) anonymous(d device, serial string, local []sdk.Claim) ([]sdk.Claim, error) {
	found, err := m.signature(d)
	identity := sdk.Claim(cluster.Anonymous + d.attribute("size") + serial)
	switch {
	case found.uuid != "":
		return append(local, identity+"/"+sdk.Claim(found.uuid), sdk.DeviceClaim("UUID="+found.uuid)), nil
	case found.table != "":
		identity += "/" + sdk.Claim(found.table)
	}
	return append(local, identity), err
}

func (m *machine) loop(d device) ([]sdk.Claim, error) {
	file, err := os.Open(d.path())
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := unix.IoctlLoopGetStatus64(int(file.Fd()))
	if errors.Is(err, unix.ENXIO) {
		return nil, nil // detached meanwhile
	} else if err != nil {
		return nil, err
	}
	if info.Rdevice != 0 {
		return m.named(info.Rdevice)
	}
	var stat unix.Stat_t
	if image := d.attribute("loop/backing_file"); unix.Stat(image, &stat) == nil && stat.Ino == info.Inode {
		return m.image(image)
	}
	return m.anonymous(d, "", []sdk.Claim{m.inode(info.Device, info.Inode)}) // deleted, or in another mount namespace
}

func (m *machine) inode(device, number uint64) sdk.Claim {
	return m.local("image", fmt.Sprintf("%d:%d", device, number))
}

func (m *machine) image(path string) ([]sdk.Claim, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return nil, err
	}
	identities, err := m.file(path)
	for i, identity := range identities {
		identities[i] = cluster.Image + identity
	}
	return append(identities, m.inode(stat.Dev, stat.Ino)), err
}

var volumePath = lazyregexp.New(`^/dev/([\w+][\w+.-]*)(?:/([\w+][\w+.-]*))?$`)

// inactiveVolume asks LVM about /dev/GROUP and /dev/GROUP/VOLUME.
func (m *machine) inactiveVolume(name string) (identities []sdk.Claim, err error) {
	if target, err := os.Readlink(name); err == nil && filepath.IsAbs(target) {
		name = target
	}
	names := volumePath.FindStringSubmatch(sdk.DeviceName(name))
	if names == nil {
		return nil, nil
	}
	for _, path := range m.groupMembers(names[1]) {
		var stat unix.Stat_t
		if unix.Stat(path, &stat) != nil {
			continue // missing from a degraded group
		}
		d, err := deviceNumbered(stat.Rdev)
		if err != nil {
			return nil, err
		}
		found, err := m.madeOf(d)
		if err != nil {
			return nil, err
		}
		identities = append(identities, found...)
	}
	if names[2] != "" {
		identities = parts(identities, "lv-"+names[2])
	}
	return identities, m.ctx.Err()
}

// groupMembers looks past LVM's devices file if that hides the group. Where LVM
// fails or is missing, no driver can activate the group either.
func (m *machine) groupMembers(group string) []string {
	members, known := m.groups[group]
	for _, useFile := range []string{"", " devices/use_devicesfile=0"} {
		if known || len(members) > 0 {
			break
		}
		output, _ := tool.Output(m.ctx, "pvs", "--config", `devices/hints="none"`+useFile, "--readonly", "--foreign", "--shared",
			"--noheadings", "--options", "pv_name", `--select=vg_name="`+group+`"`)
		members = strings.Fields(output)
	}
	m.groups[group] = members
	return members
}

// signature is the UUID of what a device holds, or that of its partition table.
type signature struct{ uuid, table string }

func (m *machine) signature(d device) (signature, error) {
	if found, known := m.signatures[d]; known {
		return found, nil
	}
	// Another node may have written it since this one read it.
	if file, err := os.Open(d.path()); err == nil {
		_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
		_ = file.Close()
	}
	output, err := m.blkid("-p", "-o", "export", d.path())
	if err != nil {
		return signature{}, err
	}
	var found signature
	for line := range strings.Lines(output) {
		switch name, value, _ := strings.Cut(strings.TrimSpace(line), "="); name {
		case "UUID":
			found.uuid = value
		case "PTUUID":
			found.table = value
		}
	}
	m.signatures[d] = found
	return found, nil
}

func (m *machine) blkid(args ...string) (string, error) {
	const foundNothing, ambivalent = 2, 8
	output, err := tool.Output(m.ctx, append([]string{"blkid"}, args...)...)
	if code := tool.ExitCode(err); code == foundNothing || code == ambivalent {
		return "", nil
	}
	return output, err
}

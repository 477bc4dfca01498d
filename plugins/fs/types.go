package fs

import (
	"slices"

	"github.com/holdfast-ha/holdfast/plugins/internal/scsi"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

const (
	typeAuto      = "auto"
	typeDirectory = "directory"
	typeFlag      = "flag"
)

// kind is a family of mounts that follow the same rules.
type kind string

const (
	// kindDisk is on a block device that only one node may mount.
	kindDisk    kind = "disk"
	kindCluster kind = "cluster"
	kindNetwork kind = "network"
	kindBind    kind = "bind"
	kindMemory  kind = "memory"
)

func (k kind) shareable() bool { return k == kindCluster || k == kindNetwork }

func (k kind) onDevice() bool { return k == kindDisk || k == kindCluster }

// fsType is a value of `type` that mounts something.
type fsType struct {
	name string
	kind kind
	help string
	// check is the fsck command, and checkPassed its exit codes that allow a mount.
	check       []string
	checkPassed []int
	// listedAs are other names by which the kernel may list a network mount.
	listedAs []string
}

var (
	e2fsck       = []string{"e2fsck", "-p"}
	fsckRepaired = []int{0, 1, 2}
)

var fsTypes = []fsType{
	{
		name: typeAuto, kind: kindDisk,
		help: "The file system found on the device. `server:/path` is NFS, `//server/share` is SMB, and the option `bind` makes a bind mount.",
	},
	{name: "ext2", kind: kindDisk, check: e2fsck, checkPassed: fsckRepaired, help: "ext2 on a block device, checked before every mount."},
	{name: "ext3", kind: kindDisk, check: e2fsck, checkPassed: fsckRepaired, help: "ext3 on a block device."},
	{name: "ext4", kind: kindDisk, check: e2fsck, checkPassed: fsckRepaired, help: "ext4 on a block device."},
	// 2 is a log that the mount will replay.
	{name: "xfs", kind: kindDisk, check: []string{"xfs_repair"}, checkPassed: []int{0, 2}, help: "XFS on a block device."},
	{name: "btrfs", kind: kindDisk, check: []string{"btrfs", "check", "--readonly"}, checkPassed: []int{0}, help: "Btrfs on a block device."},
	{name: "jfs", kind: kindDisk, check: []string{"fsck.jfs", "-p"}, checkPassed: fsckRepaired, help: "JFS on a block device."},
	{name: "reiserfs", kind: kindDisk, check: []string{"reiserfsck", "-a"}, checkPassed: fsckRepaired, help: "ReiserFS on a block device."},
	{name: "gfs", kind: kindCluster, help: "GFS. Its lock manager must be running."},
	{name: "gfs2", kind: kindCluster, help: "GFS2. Its lock manager must be running."},
	{name: "ocfs2", kind: kindCluster, help: "OCFS2. Its cluster stack must be running."},
	{name: "nfs", kind: kindNetwork, listedAs: []string{"nfs4"}, help: "An NFS export, `server:/path`."},
	{name: "nfs4", kind: kindNetwork, listedAs: []string{"nfs"}, help: "An NFSv4 export, `server:/path`."},
	{name: "cifs", kind: kindNetwork, listedAs: []string{"smb3"}, help: "An SMB share, `//server/share`."},
	{name: "ceph", kind: kindNetwork, help: "A CephFS directory."},
	{name: "glusterfs", kind: kindNetwork, listedAs: []string{"fuse.glusterfs"}, help: "A Gluster volume, `server:/volume`."},
	{name: "lustre", kind: kindNetwork, help: "A Lustre client mount."},
	{name: "bind", kind: kindBind, help: "A directory, shown at a second place."},
	{name: "tmpfs", kind: kindMemory, help: "A file system in memory, empty at every start."},
}

// typeNamed gives a disk with no check for a name that it does not know.
func typeNamed(name string) fsType {
	if i := slices.IndexFunc(fsTypes, func(t fsType) bool { return t.name == name }); i >= 0 {
		return fsTypes[i]
	}
	return fsType{name: name, kind: kindDisk}
}

func (driver) Describe() sdk.Description {
	var types []sdk.Type
	for _, t := range fsTypes {
		described := sdk.Type{Name: t.name, Help: t.help, Keywords: t.keywords()}
		if t.kind == kindDisk {
			described.Keywords = append(described.Keywords, scsi.Keywords...)
		}
		if t.name == typeAuto {
			described.Default, described.Aliases = true, []string{"none"}
		}
		types = append(types, described)
	}
	path := keyword.Keyword{Name: "path", Required: true, Help: "The directory.", Example: "/srv/web/logs"}
	types = append(types,
		sdk.Type{
			Name: typeDirectory, Help: "A directory that is made at start and left at stop.",
			Keywords: append([]keyword.Keyword{path, statTimeout}, accessKeywords...),
		},
		sdk.Type{Name: typeFlag, Help: "Up between start and stop. It gives a state to a service with nothing else to test."})
	for i := range types {
		types[i].Group, types[i].Stage = "fs", sdk.StageFS
	}
	return sdk.Description{Name: "fs", Version: "0.2.0", Help: "Mounts, directories and flags.", Types: types}
}

var statTimeout = keyword.Keyword{
	Name: "stat_timeout", Kind: keyword.Duration, Default: "5s", Live: true,
	Help: "How long the file system may take to answer a check before its disk or server counts as away.",
}

var accessKeywords = []keyword.Keyword{
	{Name: "user", Live: true, Help: "The top directory's owner, by name or number. Set at start."},
	{Name: "group", Live: true, Help: "The top directory's group, by name or number. Set at start."},
	{Name: "perm", Live: true, Help: "The top directory's mode, in octal. Set at start.", Example: "2750"},
}

func (t fsType) keywords() []keyword.Keyword {
	dev := keyword.Keyword{
		Name: "dev", Required: true, Example: "LABEL=data",
		Help: "The block device: a path, or LABEL=, UUID=, PARTLABEL= or PARTUUID= and a value.",
	}
	forceUnmount := keyword.Keyword{
		Name: "force_unmount", Aliases: []string{"force_umount"}, Kind: keyword.Bool, Default: "true", Live: true,
		Help: "End the processes that keep this mount busy at stop: TERM, then KILL after 90 s.",
	}
	forceFsck := keyword.Keyword{Name: "force_fsck", Kind: keyword.Bool, Live: true, Help: "Has no effect on this type."}
	mkfsOpt := keyword.Keyword{Name: "mkfs_opt", Kind: keyword.Words, Live: true, Help: "Has no effect on this type."}
	if t.kind.onDevice() {
		mkfsOpt.Help = "Options for mkfs, when `provision` formats a blank device."
	}
	switch t.kind {
	case kindDisk:
		forceFsck.Help = "Run the file system's checker before every mount. ext2 is checked in any case."
	case kindCluster:
		forceUnmount.Help += " Ignored once several services have shared the mount."
	case kindNetwork:
		dev.Help, dev.Example = "The server and what it offers, as mount(8) takes them.", ""
		forceUnmount.Default, forceUnmount.Help = "", "Has no effect on this type."
	case kindBind:
		dev.Help, dev.Example = "The source directory.", "/srv/data/www"
	case kindMemory:
		dev.Required, dev.Help, dev.Example = false, "The name that the mount table shows.", ""
	}
	return append([]keyword.Keyword{
		{
			Name: "mnt", Required: true, Help: "The mount point. It is made if missing, and may be reached through symbolic links.",
			Example: "/srv/data",
		},
		dev,
		{Name: "mnt_opt", Help: "Mount options, separated by commas.", Example: "noatime,nodev"},
		mkfsOpt, forceFsck, forceUnmount, statTimeout,
		{Name: "check_read", Kind: keyword.Bool, Live: true, Help: "Also read the top directory at every check."},
		{Name: "vg", Live: true, Help: "Has no effect: a logical volume is a disk resource of type lv."},
		{Name: "size", Live: true, Help: "Has no effect: a disk resource sets a volume's size, and `mnt_opt` that of a tmpfs."},
	}, accessKeywords...)
}

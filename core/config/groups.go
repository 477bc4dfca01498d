package config

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// groupRules is what the file format, which is OpenSVC's, says of a group of resources whatever its drivers are.
// All else comes from a driver's manifest, so a driver for a new group needs no entry.
type groupRules struct {
	// typeOf is set for an older name of a type: [vg#1] is a disk of type vg.
	typeOf string
	// foreign lists the keywords of OpenSVC's drivers. One that the resource's driver lacks draws a warning, and not an error.
	foreign string
	// types lists those of OpenSVC, which are no slips of the pen even if no driver offers them.
	types string
	// fallbacks name the key of DEFAULT that a keyword inherits besides its own.
	fallbacks map[string]string
	// implicit is the index of a section that OpenSVC 2 added by itself. It is ignored unless it sets the keyword explicit.
	implicit, explicit string
}

const foreignProgramKeywords = `configs_environment secrets_environment limit_as limit_core limit_cpu limit_data limit_fsize
	limit_memlock limit_nofile limit_nproc limit_rss limit_stack limit_vmem`

// groups is the only place where this package names one.
var groups = map[string]groupRules{
	"ip": {
		foreign: "alias check_carrier dns_name_suffix dns_update expose gateway network provisioner wait_dns zone",
		types:   "amazon cni crossbow docker gce netns route rule zone",
	},
	"disk": {
		foreign: "create_options options pvs size",
		types:   "advfs amazon crypt disk gandi gce hpvm ldom md rados rbd vdisk veritas vxdg vxvol zpool zvol",
	},
	"fs": {
		foreign: "check_read group mkfs_opt perm size snap_size stat_timeout user vg zone",
		types: `advfs afs bfs docker f2fs hfs hfsplus hpfs jffs jffs2 jfs2 lofs ncpfs ntfs qnx4 reiserfs4 smbfs tux3 ufs ufs2
			vfat vxfs xia zfs`,
	},
	"app": {foreign: foreignProgramKeywords + " check_timeout desc info info_timeout kill status_log", types: "winservice"},
	"container": {
		types: "amazon esx hpvm jail kvm ldom lxc lxd openstack ovm srp vbox vcloud vz xen zone",
		foreign: `configs_environment secrets_environment devices guestos image_pull_policy interactive ipcns osvc_root_path
			pidns pull_timeout registry_creds sysctl tty userns utsns`,
	},
	"task": {
		foreign:   foreignProgramKeywords + " confirmation log max_parallel on_error run_timeout snooze",
		fallbacks: map[string]string{"schedule": "run_schedule"},
	},
	spec.SyncGroup: {
		types:     "btrfs btrfssnap dds docker evasnap hp3par hp3parsnap ibmdssnap netapp radossnap s3 symclone symsnap symsrdfs zfs zfssnap",
		foreign:   "bwlimit dstfs max_delay reset_options snap sync_max_delay",
		fallbacks: map[string]string{"schedule": "sync_schedule", "max_delay": "sync_max_delay"},
		// It copied a service's own files, which holdfast keeps in Consul.
		implicit: "i0", explicit: "src",
	},

	"volume": {}, "expose": {}, "certificate": {}, "hashpolicy": {}, "route": {}, "vhost": {},

	"vg":   {typeOf: "disk"},
	"lv":   {typeOf: "disk"},
	"loop": {typeOf: "disk"},
	"drbd": {typeOf: "disk"},
	"md":   {typeOf: "disk"},
}

func (g groupRules) isForeign(name string) bool {
	return slices.Contains(strings.Fields(g.foreign), name) || slices.Contains(reservationKeywords, name)
}

// scheduled reports whether the group's resources run on a schedule.
func (g groupRules) scheduled() bool { return g.fallbacks["schedule"] != "" }

func (s *section) isImplicit() bool {
	rules := groups[s.group]
	return s.index == rules.implicit && s.keys[rules.explicit] == nil
}

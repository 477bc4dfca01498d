package importer

import (
	"slices"
	"strings"
)

// Mount describes a file system.
type Mount struct {
	Type, Device, Point, Options string
	// Fsck is set if `fsck -p` ran before every mount.
	Fsck bool
}

var nativeMounts = strings.Fields("auto ext2 ext3 ext4 xfs btrfs jfs " +
	"reiserfs gfs gfs2 ocfs2 nfs nfs4 cifs ceph glusterfs lustre bind tmpfs")

// IsShared reports whether several nodes may have the file system mounted.
func (m Mount) IsShared() bool {
	return m.IsRemote() || slices.Contains([]string{"gfs", "gfs2", "ocfs2"}, strings.ToLower(m.Type))
}

// IsRemote reports whether a server holds the file system.
func (m Mount) IsRemote() bool {
	return slices.Contains([]string{"nfs", "nfs4", "cifs", "smbfs", "ceph", "glusterfs", "lustre"}, strings.ToLower(m.Type))
}

// SetMount makes the resource a mount, and reports whether the fs driver has its type. If not, an OCF agent mounts it.
func (r *Resource) SetMount(m Mount) (native bool) {
	r.Stage = FS
	switch m.Type = strings.ToLower(m.Type); m.Type {
	case "none", "auto":
		m.Type = ""
	case "smbfs":
		m.Type = "cifs"
	}
	if m.Type != "" && !slices.Contains(nativeMounts, m.Type) {
		r.SetOCF("heartbeat:Filesystem", []Option{{"device", m.Device}, {"directory", m.Point}, {"fstype", m.Type}, {"options", m.Options},
			{"run_fsck", map[bool]string{true: "force"}[m.Fsck]}})
		return false
	}
	r.Set("type", m.Type)
	r.Require("dev", m.Device, "device")
	r.Require("mnt", m.Point, "mount point")
	r.Text("mnt_opt", r.mountOptions(m))
	r.Contained, r.mount = m.Type == "tmpfs", m
	r.setFsck(m)
	if m.IsShared() && !m.IsRemote() {
		r.service.Note(ToDo, r.At, "%s: %s needs its lock manager, which holdfast does not run; keep that running by other means",
			r.Label, m.Type)
	}
	return true
}

func (r *Resource) setFsck(m Mount) {
	switch {
	case !m.Fsck || m.IsShared():
	case m.Type == "xfs" || m.Type == "btrfs":
		r.service.Note(Unneeded, r.At, "%s: fsck did nothing for %s; force_fsck would run a real check", r.Label, m.Type)
	case m.Type == "":
		r.service.Note(Differs, r.At, "%s: if it is XFS, force_fsck runs xfs_repair, where fsck did nothing", r.Label)
		fallthrough
	default:
		r.Set("force_fsck", "true")
	}
}

// mountOptions moves the secrets among them to the files that mount(8) can read them from.
func (r *Resource) mountOptions(m Mount) string {
	var kept, credentials []string
	// mount.cifs reads two commas as one that is part of the password.
	const comma = "\x00"
	if m.Type == "cifs" {
		m.Options = strings.ReplaceAll(m.Options, ",,", comma)
	}
	for option := range strings.SplitSeq(m.Options, ",") {
		option = strings.ReplaceAll(strings.TrimSpace(option), comma, ",")
		name, value, _ := strings.Cut(option, "=")
		switch name = strings.ToLower(name); {
		case name == "password" || name == "pass":
			credentials = append(credentials, "password="+value)
		case name == "password2" || name == "pass2":
			credentials = append(credentials, "password2="+value)
		case (name == "user" || name == "username") && strings.Contains(value, "%"):
			user, password, _ := strings.Cut(value, "%")
			credentials = append(credentials, "username="+user, "password="+password)
		case name == "secret":
			kept = append(kept, "secretfile="+r.im.Secret(r.At, r.service.Name, "mount-secret", value))
		case option == "bg":
			r.service.Note(Differs, r.At, "%s: the option bg is left out, since a start must wait for its mount", r.Label)
		case option != "":
			kept = append(kept, option)
		}
	}
	if credentials != nil {
		kept = append(kept, "credentials="+r.im.Secret(r.At, r.service.Name, "credentials", strings.Join(credentials, "\n")))
	}
	return strings.Join(kept, ",")
}

package importer

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// Stage is a place in a service's start order.
type Stage int

// The stages, in the order of `order = storage-first`.
const (
	Disk Stage = iota
	FS
	Export
	Address
	Samba
	App
)

var groups = map[Stage]string{Disk: "disk", FS: "fs", Export: "share", Address: "ip", Samba: "share", App: "app"}

// Resource is a resource's section. [Service.Arrange] gives it its name.
type Resource struct {
	Section
	Stage Stage
	// Label is what the input calls it.
	Label string
	// After are the resources that the input starts before it.
	After []*Resource
	// Contained resources need no fence device.
	Contained bool
	// CheckOnly apps are meant to start nothing.
	CheckOnly bool

	service *Service
	// ocf agents can start in an earlier stage than their own.
	ocf bool
	// mount is set if the fs driver makes it.
	mount    Mount
	interval time.Duration
}

// Add appends a resource. Those of one stage start in the order in which they were added.
func (s *Service) Add(at Place, stage Stage, label string) *Resource {
	r := &Resource{Section: Section{im: s.im, At: at}, Stage: stage, Label: label, service: s}
	if at.File == s.At.File {
		r.Comment("%s, line %d", label, at.Line)
	} else {
		r.Comment("%s, %s", label, at)
	}
	if s.Resources = append(s.Resources, r); len(s.Resources) > spec.MaxResources {
		s.im.Refuse(at, "the service %s has more than the limit of %d resources", s.Name, spec.MaxResources)
	}
	return r
}

// Disable leaves the resource in the file as a comment, and disables its service.
func (r *Resource) Disable(why string) {
	r.Inactive = true
	r.service.Disable(r.At, "%s: %s", r.Label, why)
}

// Require is like Text, but disables the service if the value is empty. attribute is the input's name for it.
func (r *Resource) Require(key, text, attribute string) {
	if r.Text(key, text); text == "" {
		r.Disable("it lacks its " + attribute)
	}
}

// SetAddress makes the resource an ip one, and returns the address. text may end in a prefix length.
func (r *Resource) SetAddress(text string) netip.Addr {
	r.Stage, r.Contained = Address, true
	name, length, _ := strings.Cut(text, "/")
	address, err := netip.ParseAddr(strings.TrimSpace(name))
	if err != nil {
		r.Text("name", name)
		r.Disable("that is not an IPv4 or IPv6 address")
		return address
	}
	r.Text("name", address.String())
	r.Text("netmask", strings.TrimSpace(length))
	return address
}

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

// Option is a parameter of an OCF agent or a fence agent.
type Option struct{ Name, Value string }

var parameterName = lazyregexp.New(`^\w[\w.-]*$`)

// SetOCF has an OCF agent run the resource.
func (r *Resource) SetOCF(agent string, parameters []Option) {
	r.ocf = true
	r.Set("type", "ocf")
	r.Text("agent", agent)
	r.SetParameters(parameters)
}

// SetParameters writes an agent's parameters, with the passwords in files.
func (r *Resource) SetParameters(parameters []Option) {
	var plain, secret []string
	for _, p := range parameters {
		switch {
		case p.Value == "":
		case !parameterName.MatchString(p.Name):
			r.service.Disable(r.At, "%s: %.80q is not the name of a parameter", r.Label, p.Name)
		case IsSecret(p.Name, p.Value):
			secret = append(secret, "OCF_RESKEY_"+p.Name+"="+r.im.Secret(r.At, r.service.Name, p.Name, p.Value))
		default:
			plain = append(plain, p.Name+"="+p.Value)
		}
	}
	r.Words("params", plain...)
	r.Words("secrets_environment", secret...)
}

var clientPart = lazyregexp.New(`^[\w*?@.:/,=+\[\]-]*$`)

// ClientOptions spells an NFS client's options as an export takes them, and reports whether it can hold both.
func ClientOptions(target, options string) (cleanOptions string, valid bool) {
	options = strings.Join(strings.Fields(options), "")
	return options, target != "" && clientPart.MatchString(target) && clientPart.MatchString(options)
}

// Share moves the keywords of resources that are alike to a definition in cluster.conf.
// own are the keys that stay with each.
func (im *Import) Share(name string, resources []*Resource, own ...string) {
	isOwn := func(e entry) bool { return slices.Contains(own, e.key) }
	common := func(r *Resource) []entry { return slices.DeleteFunc(slices.Clone(r.entries), isOwn) }
	first := resources[0]
	if len(resources) < 2 || slices.ContainsFunc(resources, func(r *Resource) bool {
		return r.Inactive || r.service.needsBrace || r.Group != first.Group ||
			!slices.EqualFunc(common(r), common(first), func(a, b entry) bool { return a.line == b.line })
	}) {
		return
	}
	shared := im.ClusterSection(first.At, first.Group, name)
	shared.Comment("%s, which several services use.", first.Label)
	shared.entries, shared.users = common(first), resources
	for _, r := range resources {
		kept := slices.DeleteFunc(r.entries, func(e entry) bool { return !isOwn(e) })
		r.entries = nil
		r.Set("ref", shared.Index)
		r.entries = append(r.entries, kept...)
	}
}

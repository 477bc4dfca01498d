package fs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
)

// mount is a resource that mounts something.
type mount struct {
	r sdk.Resource
	fsType
	// point and source are as written, but tidied. Neither is resolved.
	point, source string
	options       []string
}

var (
	smbSource = regexp.MustCompile(`^(//|\\\\)[^/\\]+[/\\].`)
	nfsSource = regexp.MustCompile(`^[^/=]+:/`)
)

func mountOf(r sdk.Resource) mount {
	m := mount{r: r, fsType: typeNamed(r.Type), point: filepath.Clean(r.String("mnt")), source: r.String("dev")}
	for option := range strings.SplitSeq(r.String("mnt_opt"), ",") {
		if option = strings.TrimSpace(option); option != "" {
			m.options = append(m.options, option)
		}
	}
	switch {
	case slices.Contains(m.options, "bind"):
		m.fsType = typeNamed("bind")
	case m.name == typeAuto && smbSource.MatchString(m.source) && !strings.HasPrefix(m.source, "//dev/"):
		m.fsType = typeNamed("cifs")
	case m.name == typeAuto && nfsSource.MatchString(m.source):
		m.fsType = typeNamed("nfs")
	}
	if tag, value, ok := sdk.DeviceTag(m.source); ok && m.kind.onDevice() {
		m.source = tag + "=" + value
	} else if m.kind == kindMemory && (m.source == "" || m.source == "none") {
		m.source = "holdfast" // tells ours from a tmpfs that took its place
	} else if m.kind != kindNetwork && filepath.IsAbs(m.source) {
		m.source = filepath.Clean(m.source)
	}
	return m
}

func (m mount) wantsReadOnly() bool {
	for _, option := range slices.Backward(m.options) {
		if option == "ro" || option == "rw" {
			return option == "ro"
		}
	}
	return false
}

func statTimeoutOf(r sdk.Resource) time.Duration {
	return cmp.Or(r.Duration("stat_timeout"), 5*time.Second)
}

func (m mount) validate(ctx context.Context, v *sdk.Validation, onNode bool) {
	v.Contained = m.kind == kindMemory
	if m.kind.onDevice() || m.kind == kindBind {
		v.DataDir = m.point
	}
	if err := checkPlace(m.r.String("mnt")); err != nil {
		v.Errorf("mnt", "%v", err)
	}
	if slices.ContainsFunc(fsSiblings(m.r), func(s sdk.Resource) bool { return s.Has("mnt") && placeOf(s) == m.point }) {
		v.Errorf("mnt", "another resource of this service is also mounted at %s", m.point)
	}
	if err := m.checkSource(); err != nil {
		v.Errorf("dev", "%v", err)
	} else if m.kind == kindDisk {
		v.Claims, v.Devices = m.claims(ctx, onNode), m.devices()
	}
	if onNode {
		v.Destroys = m.destroys()
	}
	m.validateOptions(v)
	validateAccess(v, m.r, onNode)
	m.warnOfIdleKeywords(v)
	if onNode {
		m.validatePrograms(v)
	}
}

// systemPlaces are what the node cannot do without.
var systemPlaces = []string{"/", "/bin", "/dev", "/etc", "/lib", "/proc", "/run", "/sbin", "/sys", "/usr", "/var"}

func checkPlace(path string) error {
	switch {
	case !filepath.IsAbs(path):
		return fmt.Errorf("%q is not an absolute path", path)
	case strings.ContainsAny(path, "\n\x00"):
		return fmt.Errorf("%q is more than one line", path)
	case slices.Contains(systemPlaces, filepath.Clean(path)):
		return fmt.Errorf("%s belongs to the node, and cannot be a service's", path)
	}
	return nil
}

func (m mount) checkSource() error {
	_, value, tagged := sdk.DeviceTag(m.source)
	switch {
	case strings.ContainsAny(m.source, "\n\x00") || strings.HasPrefix(m.source, "-"):
		return fmt.Errorf("%q is not something to mount", m.source)
	case m.kind.onDevice() && !filepath.IsAbs(m.source) && (!tagged || value == ""):
		return fmt.Errorf("%q is not a device: write an absolute path, LABEL=name or UUID=id", m.source)
	case m.kind == kindBind && !filepath.IsAbs(m.source):
		return fmt.Errorf("%q is not an absolute path", m.source)
	case strings.HasPrefix(m.name, "nfs") && !nfsSource.MatchString(m.source):
		return fmt.Errorf("%q is not of the form server:/path", m.source)
	case m.name == "cifs" && !smbSource.MatchString(m.source):
		return fmt.Errorf("%q is not of the form //server/share", m.source)
	case m.source == "":
		return errors.New("is empty")
	}
	return nil
}

const secretOption = "would show in the list of processes: put it in a file named by credentials= or secretfile="

var refusedOptions = map[string]string{
	"bg":       "could complete the mount after the service has moved",
	"loop":     "is a disk resource's job: add one of type loop",
	"move":     "does not make a new mount",
	"remount":  "does not make a new mount",
	"rbind":    "brings along mounts that are not this resource's: bind each on its own",
	"pass":     secretOption,
	"password": secretOption, "password2": secretOption,
	"secret": secretOption,
}

func (m mount) validateOptions(v *sdk.Validation) {
	for _, option := range m.options {
		name, value, _ := strings.Cut(option, "=")
		if reason := refusedOptions[name]; reason != "" {
			v.Errorf("mnt_opt", "%s %s", name, reason)
		} else if (name == "user" || name == "username") && strings.Contains(value, "%") {
			v.Errorf("mnt_opt", "the password in %s %s", name, secretOption)
		} else if m.kind == kindCluster && (value == "lock_nolock" || option == "localflocks") {
			v.Warnf("mnt_opt", "%s turns off locking between nodes, yet several may mount this type at once", option)
		}
	}
}

func (m mount) warnOfIdleKeywords(v *sdk.Validation) {
	if m.r.Bool("force_fsck") && m.kind != kindDisk {
		v.Warnf("force_fsck", "has no effect: %s is never checked", m.name)
	}
	if m.r.Bool("force_unmount") && typeNamed(m.r.Type).kind == kindNetwork {
		v.Warnf("force_unmount", "has no effect: the users of a network mount are never ended")
	}
	if m.r.Has("mkfs_opt") && !m.kind.onDevice() {
		v.Warnf("mkfs_opt", "has no effect: %s is never formatted", m.name)
	}
	if m.r.Has("vg") {
		v.Warnf("vg", "has no effect: add a disk resource of type lv")
	}
	if m.r.Has("size") {
		v.Warnf("size", "has no effect: size a volume in its disk resource, and a tmpfs in mnt_opt")
	}
}

func (m mount) validatePrograms(v *sdk.Validation) {
	needed := []string{"mount"}
	if m.kind.onDevice() {
		needed = append(needed, "blkid")
	}
	if m.checksFirst(m.fsType) && m.check != nil {
		needed = append(needed, m.check[0])
	}
	for _, program := range needed {
		if _, err := exec.LookPath(program); err != nil {
			v.Errorf("", "this node lacks the program %s", program)
		}
	}
	if _, err := exec.LookPath("mount." + m.name); err != nil && m.kind == kindNetwork {
		v.Warnf("", "this node lacks the program mount.%s, without which the mount may fail", m.name)
	}
}

func (m mount) checksFirst(found fsType) bool {
	return m.kind == kindDisk && (found.name == "ext2" || m.r.Bool("force_fsck"))
}

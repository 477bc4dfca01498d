package postgres

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

var parameterName = lazyregexp.New(`^[a-z_][a-z0-9_.]*$`)

func replication(r sdk.Resource) sdk.Replication {
	switch r.String("synchronous") {
	case "strict":
		return sdk.Strict
	case "false":
		return sdk.Asynchronous
	}
	return sdk.Synchronous
}

func (d *driver) Validate(ctx context.Context, r sdk.Resource, onNode bool) sdk.Validation {
	v := sdk.Validation{Replication: replication(r), Contained: true}
	dir := filepath.Clean(r.String("data_dir"))
	if !filepath.IsAbs(dir) || dir == "/" || strings.ContainsAny(dir, "\n\r") {
		v.Errorf("data_dir", "%q is not the absolute path of a directory", r.String("data_dir"))
	} else {
		v.DataPaths = []string{dir}
	}
	if r.Has("bin_dir") && !filepath.IsAbs(r.String("bin_dir")) {
		v.Errorf("bin_dir", "%q is not an absolute path", r.String("bin_dir"))
	}
	if port := r.Int("port"); port < 1 || port > 65535 {
		v.Errorf("port", "%d is not between 1 and 65535", port)
	}
	if user := r.String("user"); user == "" || user == "root" || user == "0" {
		v.Errorf("user", "PostgreSQL does not run as root")
	}
	if role := r.String("superuser"); role == replicationRole || strings.ContainsAny(role, "\"\n\r") {
		v.Errorf("superuser", "%q cannot be the superuser's name", role)
	}
	validateParameters(&v, r)
	validateRules(&v, r.String("hba"))
	validateStorage(&v, r, dir)
	program.Validate(&v, r, onNode)
	if group := r.Places.ProcessGroup; group != "" {
		v.Cuts = []sdk.Cut{{ProcessGroup: group}}
		v.Contained = !onNode || procgroup.Open(group).Confines()
	}
	if onNode && !v.Failed() {
		d.validateOnNode(ctx, &v, r)
	}
	return v
}

func validateParameters(v *sdk.Validation, r sdk.Resource) {
	for i, word := range r.Words("parameters") {
		name, value, found := strings.Cut(word, "=")
		name, value = strings.ToLower(name), strings.ToLower(value)
		switch {
		case !found || !parameterName.MatchString(name) || strings.ContainsAny(value, "\n\r"):
			v.Errorf("parameters", "word %d is not NAME=value; put no spaces around the =, and quote a value that has some", i+1)
			return
		case name == "port":
			v.Errorf("parameters", "set the keyword port instead")
		case reserved(name) || strings.HasPrefix(name, "include"):
			v.Errorf("parameters", "holdfast sets %s itself; leave it out", name)
		case name == "ssl_crl_file" || name == "ssl_crl_dir":
			v.Errorf("parameters", "%s would lock the replicas out, as their certificates have no revocation list", name)
		case name == "wal_level" && value == "minimal", name == "max_wal_senders" && value == "0":
			v.Errorf("parameters", "%s=%s allows no replica", name, value)
		case name == "synchronous_commit" && v.Replication.Waits() && !slices.Contains([]string{"on", "remote_apply"}, value):
			v.Errorf("parameters", "synchronous_commit=%s could lose commits; leave it out, or set synchronous = false", value)
		}
	}
}

// validateStorage refuses data on a file system that only the owner has.
func validateStorage(v *sdk.Validation, r sdk.Resource, dir string) {
	for _, sibling := range r.Siblings {
		if sibling.Group() != "fs" || !sibling.Has("mnt") || sibling.Standby {
			continue
		}
		if relative, err := filepath.Rel(sibling.String("mnt"), dir); err == nil && filepath.IsLocal(relative) {
			v.Errorf("data_dir", "it is on %s, which only the owner mounts; give each node its own, with standby = true", sibling.ID)
		}
	}
}

func (d *driver) validateOnNode(ctx context.Context, v *sdk.Validation, r sdk.Resource) {
	s, err := d.open(r)
	if err != nil {
		v.Errorf("user", "%v", err)
		return
	}
	target, err := filepath.EvalSymlinks(s.data)
	if _, noLink := os.Readlink(s.data); err == nil && noLink == nil {
		v.Errorf("data_dir", "a link that is not root's leads to %s, which is not %s's; name that directory itself", target, s.userName)
	}
	if mounted, _ := mountinfo.Mounted(s.data); mounted {
		v.Errorf("data_dir", "%s is a mount point, which cannot be set aside for a new copy; use a directory in it", s.data)
	}
	if found, err := s.look(); err == nil && found.kind != foreign && !s.adopted(found) {
		v.Destroys = []string{s.data, s.home}
	}
	if _, err := s.binary("postgres", ""); err != nil {
		v.Errorf("bin_dir", "%v", err)
	} else if err := s.checkParameters(ctx); err != nil {
		// As an error this would rule out every node at once. A server goes on with the parameters that it last accepted.
		v.Warnf("parameters", "%v", err)
	}
}

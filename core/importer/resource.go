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

// Option is a parameter of an OCF agent or a fence agent.
type Option struct{ Name, Value string }

var parameterName = lazyregexp.New(`^\w[\w.-]*$`)

// SetOCF has an OCF agent run the resource.
func (r *Resource) SetOCF(agent string, parameters []Option, emptied ...string) {
	r.ocf = true
	r.Set("type", "ocf")
	r.Text("agent", agent)
	r.SetParameters(parameters, emptied...)
}

// SetParameters writes an agent's parameters, with the passwords in files.
// It leaves out those without a value, and sets the emptied to nothing.
func (r *Resource) SetParameters(parameters []Option, emptied ...string) {
	parameters = slices.DeleteFunc(slices.Clone(parameters), func(p Option) bool { return p.Value == "" })
	for _, name := range emptied {
		parameters = append(parameters, Option{Name: name})
	}
	var plain, secret []string
	for _, p := range parameters {
		switch {
		case !parameterName.MatchString(p.Name):
			r.service.Disable(r.At, "%s: %.80q is not the name of a parameter", r.Label, p.Name)
		case p.Value != "" && IsSecret(p.Name, p.Value):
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

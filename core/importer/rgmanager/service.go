package rgmanager

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// builder makes one service.
type builder struct {
	*translation
	service *importer.Service
	// settings has the service's attributes; bodies have its resources.
	settings *importer.Node
	bodies   []*importer.Node
	exports  map[string]*export
	// lastMount is the one that rgmanager started before the next, whatever their mount points.
	lastMount *importer.Resource
}

// defaultRestarts is holdfast's number under recovery = restart.
const defaultRestarts = 3

func (t *translation) makeServices(managers []*importer.Node) {
	for _, rm := range managers {
		for _, n := range rm.All("service", "group", "resourcegroup", "vm") {
			t.declare(n)
		}
	}
	for _, rm := range managers {
		// In the proposal, a group with members is a service just by being among the resources.
		for _, n := range rm.Under("resources", "group") {
			if len(n.Children) > 0 && t.byName.Find("service:"+n.Peek("name")) == nil {
				t.declare(n)
			}
		}
	}
	for i := 0; i < len(t.services) && t.Err() == nil; i++ { // nested groups add to them
		t.services[i].build()
	}
	for _, b := range t.services {
		b.depend()
	}
	for _, rm := range managers {
		for _, resources := range rm.All("resources") {
			for _, n := range resources.Children {
				t.concludeDefinition(n)
			}
		}
	}
}

func (t *translation) concludeDefinition(n *importer.Node) {
	uses, used := t.uses[n]
	switch {
	case len(uses) > 1:
		t.Share(keyOf(n), uses, "restart", "restart_window", "optional", "subset",
			"start_timeout", "stop_timeout", "check_timeout", "check_interval")
	case !used && keyOf(n) != "" && t.definitions.Find(kindOf(n)+" "+keyOf(n)) == n:
		t.Dismiss(importer.Unneeded, n, "no service uses it")
	}
}

func (t *translation) declare(n *importer.Node) *builder {
	settings := t.definition(n)
	if settings == nil {
		s := t.Service(n.Place, n.Get("ref"))
		s.Disable(n.Place, "%s refers to nothing in <resources>", n.Label)
		b := &builder{translation: t, service: s, settings: n, bodies: []*importer.Node{n}}
		t.services = append(t.services, b)
		return b
	}
	t.uses[settings] = nil
	name := settings.Get("name")
	if name == "" {
		t.Refuse(n.Place, "<%s> lacks its name", n.Name)
	}
	b := &builder{translation: t, service: t.Service(n.Place, name),
		settings: settings, bodies: slices.Compact([]*importer.Node{settings, n})}
	if !t.byName.Add(kindOf(n)+":"+name, b) {
		b.service.Disable(n.Place, "an earlier service has its name")
	}
	t.services = append(t.services, b)
	return b
}

func (b *builder) build() {
	s := b.service
	b.place()
	s.Set("orchestrate", "ha")
	if !b.integerFlag(b.settings, "autostart", true) {
		s.StayStopped(b.settings.Attr("autostart").Place, "autostart is off")
	}
	if exclusive := b.settings.Get("exclusive"); isYes(exclusive) {
		s.Set("exclusive", "true")
	}
	b.setRecovery()
	for _, name := range []string{"nfslock", "nfs_client_cache"} {
		if isYes(b.settings.Get(name)) {
			s.Note(importer.Dropped, b.settings.Attr(name).Place,
				"%s: NFSv3 locks and mount lists do not survive a failover; NFSv4 locks do, with state_dir", name)
		}
	}
	if b.settings.Name == "vm" {
		b.addForeign(s.Add(s.At, importer.App, b.settings.Label), b.settings)
	}
	for _, body := range b.bodies {
		b.addChildren(body, scope{}, 0)
	}
	b.concludeExports()
	if len(s.Resources) == 0 {
		s.AddFlag("resources")
		s.Note(importer.Differs, s.At, "it has no resources, so a flag shows where it runs")
	}
	s.Arrange()
}

func (b *builder) setRecovery() {
	s, n := b.service, b.settings
	policy := cmp.Or(n.Lower("recovery"), "restart")
	limit, window := b.count(n, "max_restarts"), b.duration(n, "restart_expire_time")
	switch policy {
	case "relocate", "disable":
		s.Set("recovery", policy)
		if limit > 0 {
			s.Note(importer.Unneeded, n.Attr("max_restarts").Place, "max_restarts has no effect with recovery %s", policy)
		}
		return
	case "restart-disable":
		s.Set("recovery", "disable")
		s.Set("restart", strconv.Itoa(defaultRestarts))
	default:
		if s.Set("recovery", "restart"); policy != "restart" {
			s.Note(importer.Dropped, n.Attr("recovery").Place, "recovery %.40q is not known, so restart is taken", policy)
		}
	}
	if limit == 0 {
		s.Note(importer.Differs, s.At, "a failure restarts only the resource and what rests on it, and now at most 3 times in 900 s")
		return
	}
	s.Set("restart", strconv.Itoa(min(limit, spec.MaxFailureCount)))
	s.Set("failure_limit", strconv.Itoa(min(limit, spec.MaxFailureCount)))
	if window == 0 {
		window = 6 * time.Hour
	}
	s.SetDuration("restart_window", window)
	s.SetDuration("failure_window", window)
	s.Note(importer.Differs, s.At,
		"a failure restarts only the resource and what rests on it; %d failures on all nodes together are allowed in %s",
		min(limit, spec.MaxFailureCount), importer.Duration(window))
}

func (b *builder) depend() {
	soft := b.settings.Lower("depend_mode") == "soft"
	for name := range strings.FieldsFuncSeq(b.settings.Get("depend"), func(r rune) bool { return r == ',' }) {
		at, name := b.settings.Attr("depend").Place, strings.TrimSpace(name)
		if other := cmp.Or(b.byName.Find(name), b.byName.Find("service:"+name)); other != nil {
			b.service.StartAfter(at, other.service, !soft)
		} else {
			b.service.Disable(at, "it depends on %.80q, which is not defined", name)
		}
	}
}

// addSubgroup takes a group within a group.
func (b *builder) addSubgroup(n *importer.Node) {
	child := b.byName.Find("service:" + n.Take().Get("ref"))
	if child == nil {
		child = b.declare(n)
	}
	b.service.Relate(n.Place, importer.Subgroups, child.service)
}

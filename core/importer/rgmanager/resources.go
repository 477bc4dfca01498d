package rgmanager

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// scope is what an element gets from those around it.
type scope struct {
	// parent is the nearest resource above.
	parent     *importer.Resource
	path, fsid string
	subtree    subtree
}

// subtree is the recovery of a resource and of all beneath it.
type subtree struct {
	restarts int
	window   time.Duration
	optional bool
}

var (
	// startOrder is that of a service's children. Other kinds follow.
	startOrder = strings.Fields("lvm fs mount clusterfs netfs nfsexport nfsclient ip smb script")
	// exclusiveKinds can be in one place only.
	exclusiveKinds = strings.Fields("ip fs lvm nfsserver")
	// ocfAgents have the same job as an agent of rgmanager.
	ocfAgents = map[string]string{
		"apache": "apache", "mysql": "mysql",
		"postgres-8": "pgsql", "named": "named", "openldap": "slapd", "tomcat-5": "tomcat", "tomcat-6": "tomcat",
		"oracledb": "oracle", "orainstance": "oracle", "oralistener": "oralsnr",
		"sapinstance": "SAPInstance", "sapdatabase": "SAPDatabase", "vm": "VirtualDomain",
	}
)

func (b *builder) addChildren(parent *importer.Node, outer scope, depth int) {
	if depth == importer.MaxDepth {
		b.Refuse(parent.Place, "resources are nested deeper than the limit of %d, or refer to each other", importer.MaxDepth)
	}
	if !b.Spend(parent.Place, parent.Size()) {
		return
	}
	children := slices.Clone(parent.Children)
	if depth == 0 {
		rank := func(n *importer.Node) int {
			if i := slices.Index(startOrder, n.Name); i >= 0 {
				return i
			}
			return len(startOrder)
		}
		slices.SortStableFunc(children, func(a, b *importer.Node) int { return rank(a) - rank(b) })
	}
	for _, n := range children {
		switch {
		case b.Err() != nil:
			return
		case n.Name == "action" || n.Name == "#text":
		case kindOf(n) == "service":
			b.addSubgroup(n)
		default:
			b.add(n, outer, depth)
		}
	}
}

func (b *builder) add(use *importer.Node, outer scope, depth int) {
	s, n := b.service, b.definition(use)
	if n == nil {
		s.Disable(use.Place, "%s refers to nothing in <resources>", use.Label)
		use.Settle()
		return
	}
	if owner := b.owners[n]; owner != nil {
		if use.Settle(); owner == s {
			s.Note(importer.Dropped, use.Place, "%s is in this service already, so rgmanager left this one out too", use.Label)
		} else {
			s.Disable(use.Place, "%s belongs to %s, and cannot be in two services", use.Label, owner.Name)
		}
		return
	}
	if slices.Contains(exclusiveKinds, n.Name) || n.Name == "mount" && !(importer.Mount{Type: n.Peek("fstype")}).IsShared() {
		b.owners[n] = s
	}
	if !b.Spend(use.Place, n.Size()) {
		return
	}
	n.Get("name")
	inner := outer
	inner.subtree = b.readSubtree(use, n, outer.subtree)
	b.uses[n] = slices.Grow(b.uses[n], 1) // counts as used, even if no resource comes of it
	if r := b.translate(n, &inner); r != nil {
		b.uses[n] = append(b.uses[n], r)
		b.attach(r, inner)
		b.readActions(r, use, n)
		inner.parent = r
	}
	for _, body := range slices.Compact([]*importer.Node{n, use}) {
		b.addChildren(body, inner, depth+1)
	}
}

func (b *builder) attach(r *importer.Resource, in scope) {
	if in.parent != nil {
		r.After = append(r.After, in.parent)
	}
	if in.subtree.restarts > 0 || in.subtree.optional {
		r.Set("restart", strconv.Itoa(in.subtree.restarts))
		r.SetDuration("restart_window", in.subtree.window)
	}
	if in.subtree.optional {
		r.Set("optional", "true")
	}
}

// holder is the element that has an attribute which may stand on a reference or on its definition.
func holder(name string, use, definition *importer.Node) *importer.Node {
	if use.Attr(name) != nil {
		return use
	}
	return definition
}

func (b *builder) readSubtree(use, n *importer.Node, outer subtree) subtree {
	marked := holder("__independent_subtree", use, n)
	mode := marked.Lower("__independent_subtree")
	optional := mode == "2" || mode == "non-critical"
	if !isYes(mode) && !optional {
		return outer
	}
	own := subtree{restarts: b.count(marked, "__max_restarts"),
		window: b.duration(marked, "__restart_expire_time"), optional: optional || outer.optional}
	if own.window == 0 {
		own.restarts = 0 // each needs the other
	}
	if own.restarts = min(own.restarts, spec.MaxFailureCount); own.restarts == 0 && !optional {
		own.restarts = defaultRestarts
	}
	if own.restarts > 0 {
		b.service.Note(importer.Differs, marked.Place,
			"__independent_subtree: each resource of it is restarted by itself, at most %d times", own.restarts)
	}
	if optional {
		b.service.Note(importer.Differs, marked.Place,
			"__independent_subtree: its resources are optional; one that fails does not stop the others")
	}
	return own
}

// agentIntervals are those of the agents' own checks, where they are more frequent than holdfast's.
var agentIntervals = map[string]time.Duration{"ip": 20 * time.Second, "script": 30 * time.Second}

func (b *builder) readActions(r *importer.Resource, use, n *importer.Node) {
	enforced := n.Name == "script" && isYes(holder("__enforce_timeouts", use, n).Get("__enforce_timeouts"))
	interval := agentIntervals[n.Name]
	for _, action := range slices.Concat(n.All("action"), use.All("action")) {
		name := action.Lower("name")
		if name == "status" || name == "monitor" {
			if depth := action.Get("depth"); !slices.Contains([]string{"", "*", "0"}, depth) {
				b.Dismiss(importer.Dropped, action, "a resource has one check, and no deeper ones")
				continue
			}
			name, interval = "check", cmp.Or(b.duration(action, "interval"), interval)
		}
		if enforced && slices.Contains([]string{"start", "stop", "check"}, name) {
			r.SetTimeout(name+"_timeout", b.duration(action, "timeout"))
		} else {
			action.Get("timeout") // rgmanager did not enforce it
		}
	}
	r.CheckEvery(interval)
}

// translate returns the resource that an element becomes, if any, and sets what its children inherit.
func (b *builder) translate(n *importer.Node, in *scope) *importer.Resource {
	switch {
	case n.Name == "nfsclient" || n.Name == "client":
		b.addClient(n, *in)
		return nil
	case n.Name == "nfsexport" || n.Name == "nfsserver" || n.Name == "export" && cmp.Or(n.Lower("type"), "nfs") == "nfs":
		b.enterExport(n, in)
		return nil
	}
	r := b.service.Add(n.Place, importer.App, n.Label)
	switch n.Name {
	case "ip":
		b.asAddress(r, n)
	case "fs", "clusterfs", "netfs", "mount":
		b.asMount(r, n)
		if b.lastMount != nil {
			r.After = append(r.After, b.lastMount)
		}
		b.lastMount = r
		in.path, in.fsid = n.Get("mountpoint"), n.Get("fsid")
	case "lvm":
		b.asVolume(r, n)
	case "script":
		r.Set("type", "lsb")
		if r.Require("script", n.Get("file"), "file"); !r.Inactive && !path.IsAbs(n.Get("file")) {
			r.Disable("its file, " + strconv.Quote(n.Get("file")) + ", is not an absolute path")
		}
	case "export":
		b.asSambaShare(r, n, *in)
	default:
		b.addForeign(r, n)
	}
	return r
}

func (b *builder) asAddress(r *importer.Resource, n *importer.Node) {
	r.SetAddress(n.Get("address"))
	r.Text("dev", n.Get("prefer_interface"))
	n.Get("family") // the address shows it
	if link := n.Lower("monitor_link"); slices.Contains([]string{"0", "no", "off", "false"}, link) {
		r.Set("check_carrier", "false")
	}
	if n.Get("sleeptime") != "" {
		b.service.Note(importer.Unneeded, n.Attr("sleeptime").Place, "sleeptime: there is no pause after an address is removed")
	}
}

func (b *builder) asMount(r *importer.Resource, n *importer.Node) {
	m := importer.Mount{Type: n.Get("fstype"), Device: n.Get("device", "source"), Point: n.Get("mountpoint"), Options: n.Get("options"),
		Fsck: isYes(n.Get("force_fsck"))}
	host, export := n.Get("host"), n.Get("export", "exportpath")
	if n.Name == "netfs" {
		m.Type = cmp.Or(m.Type, "nfs")
	}
	switch {
	case host == "" || export == "":
	case strings.EqualFold(m.Type, "cifs"):
		m.Device = "//" + host + "/" + strings.TrimPrefix(export, "/")
	default:
		m.Device = host + ":" + export
	}
	force := isYes(n.Get("force_unmount", "force_umount"))
	if native := r.SetMount(m); native && !m.IsRemote() {
		r.Set("force_unmount", strconv.FormatBool(force))
	} else if force {
		b.service.Note(importer.Dropped, n.Place, "force_unmount of %s: its users are not ended", n.Label)
	}
	if isYes(n.Get("no_unmount")) {
		b.service.Note(importer.Dropped, n.Attr("no_unmount").Place,
			"no_unmount of %s: it is unmounted when the last service that has it on the node stops", n.Label)
	} else if n.Name == "clusterfs" && !force {
		b.service.Note(importer.Differs, n.Place,
			"%s was left mounted at a stop; now the last service that has it on the node unmounts it", n.Label)
	}
	b.readSelfFence(n)
}

func (b *builder) readSelfFence(n *importer.Node) {
	if isYes(n.Get("self_fence")) {
		b.service.Set("on_stop_failure", "fence")
		b.service.Note(importer.Differs, n.Attr("self_fence").Place,
			"self_fence: any failed stop of the service has the node fenced, which takes a device or a watchdog")
	}
}

func (b *builder) asVolume(r *importer.Resource, n *importer.Node) {
	r.Stage = importer.Disk
	if volume := n.Get("lv_name"); volume != "" {
		r.Set("type", "lv")
		r.Text("name", volume)
		r.Require("vg", n.Get("vg_name"), "vg_name")
		b.service.Note(importer.Differs, n.Place,
			"%s gets no owner's tag; if the group is this service's alone, write type = vg, which does", n.Label)
	} else {
		r.Set("type", "vg")
		r.Require("name", n.Get("vg_name"), "vg_name")
	}
	b.readSelfFence(n)
}

// addForeign keeps the attributes of an agent that holdfast cannot run, as a comment to start from.
func (b *builder) addForeign(r *importer.Resource, n *importer.Node) {
	var parameters []importer.Option
	for _, a := range n.Attrs {
		if n.Name != "vm" || !slices.Contains(serviceAttributes, a.Name) {
			parameters = append(parameters, importer.Option{Name: a.Name, Value: a.Take()})
		}
	}
	why := "rgmanager's own agents do not run here; write an app for it"
	switch agent := ocfAgents[n.Name]; {
	case n.Name == "smb" || n.Name == "samba":
		r.Stage, why = importer.Samba, "its shares are in an smb.conf; write a share of type samba for each"
		r.Set("type", "samba")
	case agent != "":
		why = "rgmanager's own agents do not run here; heartbeat:" + agent + " does the same job, with other parameters"
		r.Set("type", "ocf")
		r.Set("agent", "heartbeat:"+agent)
	}
	r.Comment("params are as rgmanager had them.")
	r.SetParameters(parameters)
	r.Disable(why)
}

var serviceAttributes = strings.Fields("domain autostart exclusive recovery max_restarts restart_expire_time depend depend_mode")

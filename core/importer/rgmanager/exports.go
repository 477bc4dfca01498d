package rgmanager

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// export is one directory with all its clients.
type export struct {
	*importer.Resource
	clients []string
	hasID   bool
}

// within reads a path that may be empty or relative to the mount point.
func within(mount, written string) string {
	if path.IsAbs(written) || mount == "" {
		return written
	}
	return path.Join(mount, written)
}

func (b *builder) enterExport(n *importer.Node, in *scope) {
	n.Get("type")
	in.path, in.fsid = within(in.path, n.Get("path")), cmp.Or(n.Get("fsid"), in.fsid)
	if n.Name == "nfsserver" {
		n.Get("nfspath")
		b.service.Note(importer.Differs, n.Place,
			"%s: the exports use the node's running NFS server; with state_dir, the service runs its own", n.Label)
	}
}

func (b *builder) addClient(n *importer.Node, in scope) {
	s := b.service
	if kind := n.Lower("type"); kind != "" && kind != "nfs" {
		s.Disable(n.Place, "%s is not an NFS client", n.Label)
		return
	}
	if allowed := n.Get("allow_recover"); allowed != "" && !isYes(allowed) {
		s.Note(importer.Dropped, n.Attr("allow_recover").Place, "allow_recover: a lost export is recovered like any other resource")
	}
	dir, fsid := within(in.path, n.Get("path")), cmp.Or(n.Get("fsid"), in.fsid)
	target := n.Get("target")
	options, valid := importer.ClientOptions(target, n.Get("options"))
	switch {
	case !valid:
		s.Disable(n.Place, "%s lacks its target, or it or the options hold characters that no export can", n.Label)
		return
	case dir == "":
		s.Disable(n.Place, "%s has no path, and is in no file system", n.Label)
		return
	}
	e := b.exports[dir]
	if e == nil {
		e = &export{Resource: s.Add(n.Place, importer.Export, "the export of "+dir)}
		e.Text("path", dir)
		b.attach(e.Resource, in)
		if b.exports == nil {
			b.exports = map[string]*export{}
		}
		b.exports[dir] = e
	}
	if !strings.Contains(options, "fsid=") && !e.hasID {
		e.Text("fsid", fsid)
	}
	e.hasID = e.hasID || fsid != "" || strings.Contains(options, "fsid=")
	if client := b.client(n, target, options); !slices.Contains(e.clients, client) && b.Spend(n.Place, len(e.clients)) {
		e.clients = append(e.clients, client)
	}
}

// client is a word of opts. One that <resources> defines gets a section in cluster.conf, so that one edit reaches all its exports.
func (b *builder) client(n *importer.Node, target, options string) string {
	if b.definitions.Find(n.Name+" "+keyOf(n)) != n {
		if options == "" {
			return target
		}
		return target + "(" + options + ")"
	}
	if b.clients[n] == "" {
		// A dot would make the reference name a keyword of the section.
		section := b.ClusterSection(n.Place, "client", strings.ReplaceAll(keyOf(n), ".", "-"))
		section.Comment("%s, line %d", n.Label, n.Line)
		section.Set("target", target)
		section.Set("options", options)
		b.clients[n] = "{client#" + section.Index + "}"
	}
	return b.clients[n]
}

func (b *builder) concludeExports() {
	for _, dir := range slices.Sorted(maps.Keys(b.exports)) {
		e := b.exports[dir]
		if e.Set("opts", strings.Join(e.clients, " ")); !e.hasID {
			b.service.Note(importer.Differs, e.At,
				"%s had no fsid, and gets one, so its clients must mount it again after the migration", e.Label)
		}
	}
}

// asSambaShare takes the proposal's <export type="samba">.
func (b *builder) asSambaShare(r *importer.Resource, n *importer.Node, in scope) {
	r.Stage = importer.Samba
	r.Set("type", "samba")
	r.Require("path", within(in.path, n.Get("path")), "path")
	r.Text("name", n.Get("name"))
	if kind := n.Lower("type"); kind != "samba" && kind != "smb" {
		r.Disable("its type is neither nfs nor samba")
		return
	}
	b.service.Note(importer.ToDo, n.Place, "the Samba share reads no smb.conf: set valid_users and the like, and its users' passwords")
}

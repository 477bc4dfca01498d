package pacemaker

import (
	"path"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// export is the resource of all the primitives that export one directory.
type export struct {
	*importer.Resource
	clients []string
	fsid    string
}

// addToExports reports whether the primitive has become part of the service's NFS exports.
func (b *builder) addToExports(p *primitive) bool {
	exporting := func(p *primitive) bool { return p.is("exportfs") && !p.top.cloned }
	switch {
	case exporting(p):
		b.addExport(p)
		b.setTimeouts(p, nil)
		b.reportParameters(p)
	case !slices.ContainsFunc(b.primitives, exporting):
		return false
	case p.is("nfsnotify"):
		p.node.Settle()
		b.service.Note(importer.Dropped, p.node.Place, "%s: NFSv3 clients are not told to reclaim their locks after a failover", p.id)
	case p.is("nfsserver") && path.IsAbs(p.parameters.peek("nfs_shared_infodir")):
		b.service.Note(importer.Differs, p.node.Place,
			"%s: the exports now run the kernel's server themselves, with records of their own; "+
				"disable nfs-server.service, and expect locks to be lost once, at the migration", p.id)
		b.setTimeouts(p, nil)
		p.parameters.get("nfs_shared_infodir")
		b.reportParameters(p)
	default:
		return false
	}
	return true
}

func (b *builder) addExport(p *primitive) {
	directory, fsid := p.parameters.get("directory"), p.parameters.get("fsid")
	key := directory
	if p.stopped {
		key += "\nstopped" // its clients must not get in with the others
	}
	e := b.exports[key]
	if e == nil {
		e = &export{Resource: b.service.Add(p.node.Place, importer.Export, p.id+" (ocf:heartbeat:exportfs)"), fsid: fsid}
		e.Require("path", directory, "directory")
		e.Text("fsid", fsid)
		if i := slices.IndexFunc(b.primitives, func(p *primitive) bool {
			return p.is("nfsserver") && path.IsAbs(p.parameters.peek("nfs_shared_infodir"))
		}); i >= 0 {
			e.Text("state_dir", path.Join(b.primitives[i].parameters.peek("nfs_shared_infodir"), "holdfast"))
			e.Set("protocols", "3 4")
		}
		if b.exports == nil {
			b.exports = map[string]*export{}
		}
		b.exports[key] = e
	}
	if p.resource = e.Resource; fsid != e.fsid {
		b.service.Note(importer.Differs, p.node.Place,
			"%s gets the fsid of the first export of its directory, so its clients must mount again", p.id)
	}
	clients := strings.Fields(p.parameters.get("clientspec"))
	for _, client := range clients {
		options, valid := importer.ClientOptions(client, p.parameters.get("options"))
		if !valid {
			e.Disable("its clientspec or options hold characters that no export can")
			return
		}
		if options != "" {
			client += "(" + options + ")"
		}
		if b.Spend(p.node.Place, len(client)) {
			e.clients = append(e.clients, client)
		}
	}
	e.Require("opts", strings.Join(e.clients, " "), "clientspec")
}

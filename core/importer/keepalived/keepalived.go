// Package keepalived translates the keepalived.conf of one node or of several.
package keepalived

import (
	"bytes"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// view is the configuration as one node has it.
type view struct {
	root *importer.Node
	// node is empty if nothing names it.
	node string
	// guessed names come from a router_id or a file's name, and may be wrong.
	guessed bool

	globals *importer.Node
	// alerts is set if VRRP's changes were mailed.
	alerts bool
	// definitions are by the name of the block that tracks them, and tracked are those that some instance depends on.
	definitions map[string]*importer.Catalog[*importer.Node]
	tracked     map[*importer.Node]bool
}

type translation struct {
	*importer.Import
	views []*view
	// probes has the names of those written so far, by all that they say.
	probes map[string]string
	// trackedAt are the places of the definitions that any node tracks.
	trackedAt map[importer.Place]bool
}

// Translate reads the files, each of which is one node's unless it has @ lines for several.
func Translate(sources []importer.Source) (*importer.Import, error) {
	t := &translation{Import: importer.New("keepalived"), probes: map[string]string{}, trackedAt: map[importer.Place]bool{}}
	for _, source := range sources {
		text, _ := source.Text()
		if text = bytes.TrimSpace(text); bytes.HasPrefix(text, []byte("<")) && !bytes.HasPrefix(text, []byte("<%")) {
			return nil, importer.Place{File: source.Name}.Errorf(
				"this is XML, not a keepalived.conf; its format may be pacemaker or rgmanager")
		}
		t.read(source, len(sources) == 1)
	}
	if t.Err() != nil {
		return nil, t.Err()
	}
	t.nameNodes()
	for _, v := range t.views {
		t.readGlobals(v)
	}
	units := t.readUnits()
	if len(units) == 0 {
		t.Refuse(importer.Place{File: sources[0].Name},
			"there is no vrrp_instance, so nothing fails over; if they are in included files, put those beside this one")
	}
	rest := t.assignServers(units)
	for _, u := range units {
		if t.Err() == nil {
			t.makeService(u)
		}
	}
	if rest != nil && t.Err() == nil {
		t.balanceEverywhere(rest)
	}
	for _, v := range t.views {
		t.dismissRest(v)
		t.ReportRest(v.root)
	}
	return t.Import, t.Err()
}

func (t *translation) read(source importer.Source, alone bool) {
	at := importer.Place{File: source.Name}
	if source.Node != "" {
		source.Node = t.NodeName(at, source.Node)
	}
	// A first reading, whose notes do not count, finds the hosts that the file names.
	scout, _ := parse(importer.New(t.Format), source, source.Node)
	hosts := []string{source.Node}
	if named := slices.Compact(slices.Sorted(slices.Values(scout.hosts))); source.Node == "" && len(named) > 0 {
		if hosts = named; !alone {
			t.Refuse(at, "it has @ lines, so say whose file it is, as in NODE=%s", source.Name)
		} else if len(named) == 1 {
			hosts = append(hosts, "") // all the others
		}
	} else if scout.Err() != nil {
		t.Fail(scout.Err())
	}
	t.AllowsNodes(at, len(t.views)+len(hosts))
	unheeded := map[importer.Place]int{}
	for i, host := range hosts {
		if t.Err() != nil || i > 0 && !t.Spend(at, len(source.Data)) {
			return
		}
		if host != "" {
			host = t.NodeName(at, host)
		}
		p, root := parse(t.Import, source, host)
		t.views = append(t.views, &view{root: root, node: host, tracked: map[*importer.Node]bool{}})
		for line := range p.skipped {
			unheeded[line]++
		}
	}
	for line, count := range unheeded {
		if count == len(hosts) && alone {
			t.Note(importer.Dropped, line, "this line is for another host")
		}
	}
}

// nameNodes finds names for the views of several files, by the first clue that tells them all apart.
func (t *translation) nameNodes() {
	unnamed := slices.DeleteFunc(slices.Clone(t.views), func(v *view) bool { return v.node != "" })
	if slices.ContainsFunc(t.views, func(v *view) bool { return v.root.File != t.views[0].root.File }) && len(unnamed) > 0 {
		if !slices.ContainsFunc([]func(*view) string{routerID, fileStem, dirName},
			func(clue func(*view) string) bool { return t.nameBy(unnamed, clue) }) {
			t.Refuse(unnamed[0].root.Place, "nothing tells which node this file is from; write NODE=FILE for each")
		}
	}
	seen := map[string]bool{}
	for _, v := range t.views {
		if seen[v.node] {
			t.Refuse(v.root.Place, "an earlier file is for the same node; write NODE=FILE for each")
		}
		if seen[v.node] = true; v.guessed {
			t.Note(importer.ToDo, v.root.Place,
				"this is taken for the file of the node %s; if that is not its name, import it as NODE=FILE", v.node)
		}
	}
}

func (t *translation) nameBy(views []*view, clue func(*view) string) bool {
	var names []string
	for _, v := range views {
		name := strings.ToLower(clue(v))
		if spec.CheckName(name) != nil || slices.Contains(names, name) ||
			slices.ContainsFunc(t.views, func(v *view) bool { return v.node == name }) {
			return false
		}
		names = append(names, name)
	}
	for i, v := range views {
		v.node, v.guessed = names[i], true
	}
	return true
}

func routerID(v *view) string {
	id := v.root.Last("global_defs").Last("router_id").Arg(0)
	if strings.HasPrefix(strings.ToLower(id), "lvs") { // as in keepalived's own examples
		return ""
	}
	return id
}

func fileStem(v *view) string {
	return strings.Trim(strings.NewReplacer("keepalived", "", ".conf", "").Replace(strings.ToLower(filepath.Base(v.root.File))), "-_.")
}

// dirName passes over the directories of a copy such as n1/etc/keepalived.
func dirName(v *view) string {
	dir, _ := filepath.Abs(filepath.Dir(v.root.File))
	return filepath.Base(strings.TrimSuffix(strings.TrimSuffix(dir, "/keepalived"), "/etc"))
}

// definitionKinds has, for each block that defines something to track, the block that names it.
var definitionKinds = map[string]string{
	"vrrp_script": "track_script", "vrrp_track_process": "track_process", "vrrp_track_file": "track_file", "track_file": "track_file",
}

func (t *translation) readGlobals(v *view) {
	v.globals, v.alerts = &importer.Node{}, alerts(v.root)
	for _, block := range v.root.All("global_defs") {
		v.globals.Children = append(v.globals.Children, block.Children...)
	}
	v.definitions = map[string]*importer.Catalog[*importer.Node]{"track_script": {}, "track_process": {}, "track_file": {}}
	for _, n := range v.root.Children {
		if kind := definitionKinds[n.Name]; kind != "" {
			v.definitions[kind].Add(n.Take().Arg(0), n)
		}
	}
}

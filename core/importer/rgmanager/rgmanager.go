// Package rgmanager translates a cluster.conf, or the <resources> document with
// <group> elements that was proposed before it.
package rgmanager

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

type translation struct {
	*importer.Import
	nodes []string
	// central is rgmanager's central_processing.
	central bool
	domains importer.Catalog[*domain]
	// definitions are the children of <resources>, by "ELEMENT KEY".
	definitions importer.Catalog[*importer.Node]
	// uses are the resources made of each definition, and owners the service that has one which cannot be shared.
	uses    map[*importer.Node][]*importer.Resource
	owners  map[*importer.Node]*importer.Service
	clients map[*importer.Node]string

	services []*builder
	byName   importer.Catalog[*builder]
}

// Translate reads the file.
func Translate(source importer.Source) (*importer.Import, error) {
	im := importer.New("rgmanager")
	if err := im.Proofread(source); err != nil {
		return nil, err
	}
	root, err := importer.ParseXML(source)
	if err != nil {
		return nil, err
	}
	t := &translation{
		Import: im, uses: map[*importer.Node][]*importer.Resource{},
		owners: map[*importer.Node]*importer.Service{}, clients: map[*importer.Node]string{},
	}
	var managers []*importer.Node
	switch root.Name {
	case "cluster":
		t.readCluster(root)
		managers = root.All("rm")
	case "rm":
		managers = []*importer.Node{root}
	case "resources":
		managers = []*importer.Node{{Children: []*importer.Node{root}}}
	case "cib":
		return nil, root.Errorf("this is a CIB, not a cluster.conf; its format is pacemaker")
	default:
		return nil, root.Errorf("the outermost element is <%s>, not <cluster> or <resources>", root.Name)
	}
	for _, rm := range managers {
		t.readManager(rm)
	}
	t.makeServices(managers)
	t.ReportRest(root)
	return t.Import, t.Err()
}

func (t *translation) readCluster(root *importer.Node) {
	t.ClusterName = root.Get("name")
	root.Get("alias")
	root.Get("config_version")
	for _, n := range root.All("cman", "totem", "dlm", "gfs_controld", "logging", "fence_daemon", "fence_xvmd", "group", "gulm") {
		t.Dismiss(importer.Unneeded, n, "it configures a daemon of the old cluster")
	}
	for _, n := range root.All("quorumd") {
		t.Dismiss(importer.Dropped, n, "holdfast has no quorum disk or heuristics; a witness breaks ties")
	}
	var members []*importer.Node
	ids := map[string]string{}
	for _, n := range root.Under("clusternodes", "clusternode") {
		name := t.NodeName(n.Place, n.Get("name"))
		if slices.Contains(t.nodes, name) {
			t.Refuse(n.Place, "the node %s is listed twice", name)
		}
		if t.nodes, members = append(t.nodes, name), append(members, n); !t.AllowsNodes(n.Place, len(t.nodes)) {
			return
		}
		if id := n.Get("nodeid"); id != "" && ids[id] != "" {
			t.Note(importer.Unneeded, n.Place, "%s has the nodeid of %s, which is a fault; holdfast goes by names", name, ids[id])
		} else {
			ids[id] = name
		}
		if votes := n.Get("votes"); votes != "" && votes != "1" {
			t.Note(importer.Differs, n.Attr("votes").Place, "votes: %s has one vote, like every node", name)
		}
	}
	t.makeFencing(root, members)
}

func (t *translation) readManager(rm *importer.Node) {
	t.central = t.integerFlag(rm, "central_processing", false)
	for _, name := range []string{"log_level", "log_facility", "status_poll_interval", "status_child_max"} {
		if rm.Get(name) != "" {
			t.Note(importer.Unneeded, rm.Attr(name).Place, "%s: it concerns rgmanager's own workings", name)
		}
	}
	for _, n := range rm.Under("failoverdomains", "failoverdomain") {
		t.readDomain(n)
	}
	for _, resources := range rm.All("resources") {
		for _, n := range resources.Children {
			if key := keyOf(n); key != "" && !t.definitions.Add(kindOf(n)+" "+key, n) {
				t.Dismiss(importer.Dropped, n, "an earlier definition has that name")
			}
		}
	}
}

// kindOf is an element's name; a group is the earlier name for a service.
func kindOf(n *importer.Node) string {
	if n.Name == "group" || n.Name == "resourcegroup" {
		return "service"
	}
	return n.Name
}

func keyOf(n *importer.Node) string {
	if n.Name == "ip" {
		return n.Peek("address")
	}
	return n.Peek("name")
}

// definition is what an element refers to, or the element itself. It is nil if a ref names nothing.
func (t *translation) definition(n *importer.Node) *importer.Node {
	ref := n.Take().Get("ref")
	if ref == "" {
		return n
	}
	return t.definitions.Find(kindOf(n) + " " + ref).Take()
}

var leadingInteger = lazyregexp.New(`^[+-]?\d{1,9}`)

// integerFlag reads a flag as rgmanager does, for which any word is 0.
func (t *translation) integerFlag(n *importer.Node, name string, fallback bool) bool {
	text := n.Get(name)
	if text == "" {
		return fallback
	}
	number, err := strconv.Atoi(leadingInteger.FindString(text))
	if err != nil && isYes(text) {
		t.Note(importer.ToDo, n.Attr(name).Place,
			"%s: rgmanager reads %q as 0, and so does the import; see if that was meant", name, strings.ToLower(text))
	}
	return number != 0
}

func isYes(text string) bool {
	return slices.Contains([]string{"1", "yes", "y", "on", "true"}, strings.ToLower(text))
}

func (t *translation) count(n *importer.Node, name string) int {
	text := n.Get(name)
	number, err := strconv.Atoi(text)
	if text != "" && (err != nil || number < 0) {
		t.Note(importer.Dropped, n.Attr(name).Place, "%s is not a count", name)
		return 0
	}
	return number
}

func (t *translation) duration(n *importer.Node, name string) time.Duration {
	text := n.Get(name)
	d, err := keyword.ParseDuration(text)
	if text != "" && err != nil {
		t.Note(importer.Dropped, n.Attr(name).Place, "%s is not a time", name)
	}
	return d
}

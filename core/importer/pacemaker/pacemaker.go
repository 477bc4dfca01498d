// Package pacemaker translates a CIB, given as XML or in the words of the crm shell.
package pacemaker

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/core/importer/pacemaker/crm"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// translation is one CIB on its way.
type translation struct {
	*importer.Import
	// byID has every element of the configuration, for id-ref.
	byID importer.Catalog[*importer.Node]
	// targets are what a constraint means by an id.
	targets importer.Catalog[*[]target]

	properties, resourceDefaults, operationDefaults *settings

	// nodes are the members, and outsiders the guests and remote nodes.
	nodes, outsiders []*clusterNode
	tops             []*top
	devices          []*primitive
	links            []link
	// sensors are by the attribute that they set.
	sensors map[string]*sensor
	// undecided are the sets of attributes whose rules could not be evaluated.
	undecided map[*importer.Node]bool
}

var (
	// pcsText is in what `pcs config`, `pcs status` and `pcs config --output-format=cmd` print.
	pcsText = lazyregexp.New(`(?mi)^\s*(Cluster Name:|(Corosync|Pacemaker) Nodes:|(Resource|Group|Clone|Master): \S|pcs \w)`)
	// corosyncText is in a corosync.conf.
	corosyncText = lazyregexp.New(`(?m)^\s*(totem|nodelist|quorum)\s*\{`)
)

func parse(source importer.Source) (*importer.Node, error) {
	data, err := source.Text()
	at, text := importer.Place{File: source.Name}, strings.TrimSpace(string(data))
	switch {
	case err != nil:
		return nil, err
	case text == "" || text[0] == '<' || strings.HasSuffix(text, "</cib>"):
		return importer.ParseXML(source)
	case pcsText.MatchString(text):
		return nil, at.Errorf("this is the text of pcs, which leaves parts out and changes from release to release; " +
			"save the CIB with `pcs cluster cib > cib.xml`, or take cib.xml from the archive of `pcs config backup`")
	case corosyncText.MatchString(text):
		return nil, at.Errorf("this is a corosync.conf, which has no resources; save the CIB with `cibadmin --query`")
	}
	return crm.Parse(source.Name, string(data))
}

// Translate reads the output of `cibadmin --query` or of `crm configure show`.
func Translate(source importer.Source) (*importer.Import, error) {
	im := importer.New("pacemaker")
	if err := im.Proofread(source); err != nil {
		return nil, err
	}
	root, err := parse(source)
	if err != nil {
		return nil, err
	}
	t := &translation{Import: im, undecided: map[*importer.Node]bool{}}
	configuration := root
	if root.Name == "cib" {
		root.Rest() // versions and counters
		configuration = root.Last("configuration")
		for _, status := range root.All("status") {
			t.Dismiss(importer.Unneeded, status, "it is the state of the moment, and no configuration")
		}
	}
	switch {
	case root.Name == "cluster":
		return nil, root.Errorf("this is a cluster.conf, not a CIB; its format is rgmanager")
	case configuration == nil || configuration.Name != "configuration":
		return nil, root.Errorf("<%s> is no <cib> with a <configuration>; save the whole CIB with `cibadmin --query`", root.Name)
	}
	t.index(configuration)
	t.readProperties(configuration)
	t.resourceDefaults = t.settings(nil, "meta_attributes", configuration.All("rsc_defaults")...)
	t.operationDefaults = t.settings(nil, "meta_attributes", configuration.All("op_defaults")...)
	t.readNodes(configuration)
	t.readResources(configuration)
	t.readConstraints(configuration)
	t.findSensors()
	for _, top := range t.tops {
		t.locate(top)
	}
	if t.Err() != nil {
		return nil, t.Err()
	}
	t.makeServices()
	t.makeFencing(configuration)
	for set := range t.undecided {
		t.Dismiss(importer.Dropped, set, "it applies only under a rule")
	}
	t.settleHarmless(root, configuration)
	t.dismissUnreadAttributes()
	t.ReportRest(root)
	return t.Import, t.Err()
}

func (t *translation) index(n *importer.Node) {
	// Nodes and references have ids that are not the document's.
	if id := n.Get("id"); id != "" && !slices.Contains([]string{"node", "resource_ref", "obj_ref", "role"}, n.Name) {
		if !t.byID.Add(id, n) && slices.Contains(resourceElements, n.Name) {
			t.Refuse(n.Place, "the id %.80q is also that of line %d", id, t.byID.Find(id).Line)
		}
	}
	n.Get("description") // a comment
	for _, child := range n.Children {
		t.index(child)
	}
}

// wholeCIB ends a complaint about a reference, since `crm configure show` leaves out ids that are in use.
const wholeCIB = "; `cibadmin --query` gives the CIB with all its ids"

// resolve follows an id-ref.
func (t *translation) resolve(n *importer.Node) *importer.Node {
	id := n.Get("id-ref")
	if id == "" {
		return n
	}
	other := t.byID.Find(id)
	if other == nil || other.Name != n.Name || other.Peek("id-ref") != "" {
		t.Refuse(n.Place, "the id-ref %.80q names no <%s>"+wholeCIB, id, n.Name)
		return n
	}
	return other.Take()
}

func (t *translation) readProperties(configuration *importer.Node) {
	p := t.settings(nil, "cluster_property_set", configuration.All("crm_config")...)
	t.properties, t.ClusterName = p, p.get("cluster-name")
	switch policy := p.find("no-quorum-policy"); {
	case policy == nil || strings.EqualFold(policy.value, "stop"):
	case len(configuration.Under("nodes", "node")) == 2:
		t.Dismiss(importer.Unneeded, policy.node, "two nodes form a pair, in which each keeps its services when it loses the other")
	default:
		t.Note(importer.Differs, policy.node.Place, "no-quorum-policy: a node without quorum always stops its services")
	}
	if !p.flag(true, "start-failure-is-fatal") {
		t.Note(importer.Differs, p.find("start-failure-is-fatal").node.Place,
			"start-failure-is-fatal: after a failed start, the next node always tries")
	}
	if p.flag(false, "have-watchdog") {
		t.Note(importer.ToDo, p.find("have-watchdog").node.Place, "have-watchdog: stop sbd, and give the agents --watchdog")
	}
}

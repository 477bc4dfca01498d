package pacemaker

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// device is a stonith primitive.
type device struct {
	importer.Fence
	// plugs are by node. A node that is absent cannot be fenced by it.
	plugs map[string]string
	// plugOption is empty if the agent is not to be told the plug.
	plugOption string
	used       bool
}

var (
	glueOptions = map[string]string{"ipaddr": "ip", "userid": "username", "passwd": "password", "priv": "privlvl"}
	pcmkTuning  = lazyregexp.New(`^pcmk_(delay_(max|base)|action_limit|\w+_(retries|timeout))$`)
	mapEntry    = lazyregexp.New(`([^\s;:=]+)[:=]((?:\\.|[^\s;])+)`)
)

func (t *translation) makeFencing(configuration *importer.Node) {
	var catalog importer.Catalog[*device]
	var devices []*device
	enabled := t.properties.flag(true, "stonith-enabled", "fencing-enabled")
	if !enabled {
		t.Note(importer.Differs, t.properties.find("stonith-enabled", "fencing-enabled").node.Place,
			"fencing is off; holdfast goes without only for addresses, or where a service says fencing = lease")
	}
	t.properties.get("stonith-action", "fencing-action")
	for _, p := range t.devices {
		d := t.readDevice(p)
		if !enabled {
			d.Fault = "fencing was off, so it may never have worked"
		}
		catalog.Add(p.id, d)
		devices = append(devices, d)
	}
	levels := configuration.Under("fencing-topology", "fencing-level")
	var all []importer.Fencing
	for _, node := range t.nodes {
		fencing := importer.Fencing{Node: node.name, Levels: t.levelsOf(node, levels, &catalog)}
		if fencing.Levels == nil {
			// Without levels, Pacemaker tries one device after another.
			for _, d := range devices {
				if _, covers := d.plugs[node.name]; covers && t.Spend(d.At, len(d.Options)*targetCost) {
					fencing.Levels = append(fencing.Levels, []importer.Fence{d.on(node.name)})
				}
			}
		}
		all = append(all, fencing)
	}
	for _, d := range devices {
		if !d.used {
			t.Note(importer.Dropped, d.At,
				"the fence device %.80q: %s", d.Device, cmp.Or(d.Fault, "no node of the cluster is fenced by it"))
		}
	}
	t.SetFencing(cmp.Or(configuration.Last("nodes"), configuration).Place, all)
}

func (t *translation) levelsOf(node *clusterNode, levels []*importer.Node, devices *importer.Catalog[*device]) [][]importer.Fence {
	byIndex := map[int][]importer.Fence{}
	for _, level := range levels {
		index, ids := t.score(level, "index", 1), level.Get("devices")
		if !t.Spend(level.Place, level.Size()) || !t.targetsNode(level, node) {
			continue
		}
		for _, id := range strings.FieldsFunc(ids, isSeparator) {
			fence := importer.Fence{At: level.Place, Device: id, Fault: "there is no such stonith resource"}
			if d := devices.Find(id); d != nil && t.Spend(d.At, len(d.Options)*targetCost) {
				fence = d.on(node.name)
			}
			byIndex[index] = append(byIndex[index], fence)
		}
	}
	var sorted [][]importer.Fence
	for _, index := range slices.Sorted(maps.Keys(byIndex)) {
		sorted = append(sorted, byIndex[index])
	}
	return sorted
}

func isSeparator(r rune) bool { return strings.ContainsRune(",; \t\n", r) }

func (t *translation) targetsNode(level *importer.Node, node *clusterNode) bool {
	if pattern := level.Get("target-pattern"); pattern != "" {
		matches, err := regexp.MatchString("(?i)"+pattern, node.name)
		if err != nil {
			t.Refuse(level.Place, "%s: its target-pattern: %v", level.Label, err)
		}
		return matches
	}
	if attribute := level.Lower("target-attribute"); attribute != "" {
		return node.attributes.get(attribute) == level.Get("target-value")
	}
	if t.node(level.Get("target")) == nil {
		t.Note(importer.Dropped, level.Place, "%s: its target is not a node of the cluster", level.Label)
	}
	return strings.EqualFold(level.Get("target"), node.name)
}

func (d *device) on(node string) importer.Fence {
	d.used = true
	fence := d.Fence
	plug, covers := d.plugs[node]
	switch {
	case !covers:
		fence.Fault = cmp.Or(fence.Fault, "a level names it for "+node+", which is not among its hosts")
	case d.plugOption != "":
		fence.Options = append(slices.Clone(fence.Options), importer.FenceOption(d.plugOption, plug))
	}
	return fence
}

func (t *translation) readDevice(p *primitive) *device {
	given := p.parameters
	d := &device{Fence: importer.Fence{At: p.node.Place, Device: p.id, Agent: p.agent}, plugs: map[string]string{}, plugOption: "plug"}
	action := cmp.Or(given.lower("pcmk_reboot_action"), given.lower("action"),
		t.properties.lower("stonith-action", "fencing-action"), "reboot")
	d.PowerOn = action == "reboot"
	d.Timeout = max(given.duration("pcmk_off_timeout"), given.duration("pcmk_reboot_timeout"))
	if d.Timeout == 0 {
		d.Timeout = t.properties.duration("stonith-timeout", "fencing-timeout")
	}
	glue := strings.EqualFold(p.agent, "external/ipmi")
	hosts := given.get("pcmk_host_list")
	if glue {
		d.Agent, hosts = "fence_ipmilan", cmp.Or(given.get("hostname"), hosts)
		if given.lower("interface") == "lanplus" {
			d.Options = append(d.Options, importer.FenceOption("lanplus", "1"))
		}
		if method := given.lower("passwd_method"); method == "file" {
			d.Fault = "its password is in a file; write it by hand, with password_file"
		}
		t.Note(importer.Differs, d.At, "the fence device %.80q now uses fence_ipmilan", p.id)
	}
	t.readHosts(d, p, hosts)
	for _, unread := range given.rest() {
		option := importer.FenceOption(unread.name, unread.value)
		if pcmkTuning.MatchString(option.Name) {
			t.Note(importer.Unneeded, unread.node.Place, "the parameter %.80s of %s: %s", unread.name, p.id, ownWorkings)
			continue
		}
		if strings.HasPrefix(option.Name, "pcmk_") || option.Name == "option" {
			t.Note(importer.Dropped, unread.node.Place, "the parameter %.80s of %s", unread.name, p.id)
			continue
		}
		if glue {
			option.Name = cmp.Or(glueOptions[option.Name], option.Name)
		}
		d.Options = append(d.Options, option)
	}
	for _, op := range p.operations {
		t.Dismiss(importer.Unneeded, op.node, "a fence device is tested every check_interval")
	}
	switch {
	case !strings.HasPrefix(d.Agent, "fence_"):
		d.Fault = "it is a plugin of cluster-glue, and holdfast runs the agents of the fence-agents package"
	case p.stopped:
		d.Fault = "its target-role is Stopped"
	case len(given.conditional) > 0:
		d.Fault = "its parameters depend on a rule"
	case p.withheld() != "":
		d.Fault = p.withheld()
	case p.meta.lower("provides") == "unfencing" && !d.Reserves():
		d.Fault = "it needs unfencing, which holdfast does not do"
	}
	return d
}

func (t *translation) readHosts(d *device, p *primitive, hosts string) {
	given := p.parameters
	add := func(host, plug string) {
		if node := t.node(host); node != nil {
			d.plugs[node.name] = cmp.Or(plug, node.uname)
		} else {
			t.Note(importer.Dropped, d.At, "the fence device %.80q: its host %.80q is not a node of the cluster", p.id, host)
		}
	}
	for _, host := range strings.FieldsFunc(hosts, isSeparator) {
		add(host, "")
	}
	mapped := mapEntry.FindAllStringSubmatch(given.get("pcmk_host_map"), -1)
	for _, entry := range mapped {
		add(entry[1], strings.ReplaceAll(entry[2], `\`, ""))
	}
	given.get("pcmk_host_check")
	argument := given.lower("pcmk_host_argument")
	// The agent for a DRAC 5 serves a chassis too, but only with a map of its slots.
	fixed := given.peek("plug") != "" || given.peek("port") != "" ||
		(d.SwitchesOneMachine() || d.Agent == "fence_drac5") && argument == "" && mapped == nil
	switch {
	case fixed || argument == "none" || d.Agent == "fence_kdump":
		d.plugOption = ""
	case argument != "":
		d.plugOption = argument
	}
	if hosts == "" && mapped == nil {
		for _, node := range t.nodes {
			d.plugs[node.name] = node.uname
		}
	}
	if fixed && len(d.plugs) > 1 && !d.Reserves() {
		d.Fault = "it switches one machine, and no pcmk_host_list says which node that is"
	}
}

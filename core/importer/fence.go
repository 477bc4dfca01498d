package importer

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// Fence is the use of one device on one node.
type Fence struct {
	At            Place
	Device, Agent string
	Options       []Option
	PowerOn       bool
	Timeout       time.Duration
	// Fabric is set if the input shows that it leaves the node running.
	Fabric bool
	// Fault says why the device cannot be used, if it cannot.
	Fault string
}

// Fencing is a node's ways of being fenced, in the order in which they are tried. All of a level must succeed.
type Fencing struct {
	Node   string
	Levels [][]Fence
}

var (
	agentName  = lazyregexp.New(`^[\w/.+-]+$`)
	optionName = lazyregexp.New(`^[a-z0-9][a-z0-9_]*$`)

	oneMachineAgents = lazyregexp.New(`^fence_(ipmi|ilo|idrac|drac$|imm|redfish|amt|rsa|rsb|irmc|alom|hds_cb$)`)
	// nameAgents find the machine by the node's name if they are given no plug.
	nameAgents     = []string{"fence_kdump", "fence_xvm", "fence_virt"}
	newOptionNames = map[string]string{"ipaddr": "ip", "port": "plug", "domain": "plug"}
	// mannerOption says how a device is used, and not what it switches.
	mannerOption = lazyregexp.New(`^(delay|login|username|passw\w+|identity_file|method|retry_on|verbose\w*|debug\w*|\w+_(timeout|wait))$`)
	// oldFabricAgents are gone from the fence-agents package, so the agents do not know what they are.
	oldFabricAgents = []string{"fence_gnbd", "fence_mcdata", "fence_vixel"}
)

func (f Fence) isFabric() bool {
	return f.Fabric || spec.IsFabricAgent(f.Agent) || slices.Contains(oldFabricAgents, path.Base(f.Agent))
}

func (f Fence) fault() string {
	switch {
	case f.Fault != "":
		return f.Fault
	case !agentName.MatchString(f.Agent):
		return "it names no fence agent"
	}
	device := spec.FenceDevice{Agent: f.Agent, Options: map[string]string{}}
	for _, option := range f.Options {
		if !optionName.MatchString(option.Name) || strings.ContainsAny(option.Value, "\r\n") {
			return "the option " + strconv.Quote(option.Name) + " has a name or a line break that no fence agent can read"
		}
		device.Options[option.Name] = option.Value
	}
	return cmp.Or(device.Fault(), device.Exposure())
}

// FenceOption spells an option as fence agents read it.
func FenceOption(name, value string) Option {
	return Option{strings.ReplaceAll(strings.ToLower(name), "-", "_"), value}
}

// fenceSection gathers the uses of a device, at most one for each node.
type fenceSection struct {
	Fence
	nodes []string
	// values are by key and then by node.
	values map[string]map[string]string
}

// SwitchesOneMachine reports whether the agent switches the machine at its address, whichever node it is asked about.
func (f Fence) SwitchesOneMachine() bool {
	return oneMachineAgents.MatchString(path.Base(f.Agent)) && !strings.HasSuffix(f.Agent, "moonshot")
}

// machine is the same for two uses that would switch the same thing. It is empty if the agent goes by the node's name.
func (f Fence) machine() string {
	given := map[string]string{}
	for _, option := range f.Options {
		if option.Value != "" && !mannerOption.MatchString(option.Name) {
			given[cmp.Or(newOptionNames[option.Name], option.Name)] = strings.ToLower(option.Value)
		}
	}
	switch {
	case f.Reserves(), given["plug"] == "" && slices.Contains(nameAgents, path.Base(f.Agent)):
		return ""
	case f.SwitchesOneMachine():
		return fmt.Sprintf("%q", []string{cmp.Or(given["ip"], given["plug"]), given["ipport"], given["target"], given["systems_uri"]})
	}
	return fmt.Sprintf("%s %q", f.Agent, given)
}

// faultAmbiguous finds the devices that would switch one machine for two nodes. For one of those, the wrong machine would be called off.
func faultAmbiguous(all []Fencing) {
	type use struct {
		*Fence
		node string
	}
	byMachine := map[string][]use{}
	for _, fencing := range all {
		for _, level := range fencing.Levels {
			for i := range level {
				if machine := level[i].machine(); machine != "" && level[i].fault() == "" {
					byMachine[machine] = append(byMachine[machine], use{&level[i], fencing.Node})
				}
			}
		}
	}
	for _, uses := range byMachine {
		if first, last := uses[0].node, uses[len(uses)-1].node; first != last {
			for _, u := range uses {
				u.Fault = "it would switch the same machine for " + first + " and for " + last + "; give each node its own address or plug"
			}
		}
	}
}

// SetFencing writes the fence devices of all nodes. at is where the input lists the nodes.
func (im *Import) SetFencing(at Place, all []Fencing) {
	faultAmbiguous(all)
	var sections []*fenceSection
	byName := map[string]*fenceSection{}
	for _, fencing := range all {
		uses, number := map[string]int{}, 0
		for _, level := range fencing.Levels {
			if !im.usable(level) {
				continue
			}
			number++
			if slices.ContainsFunc(level, func(f Fence) bool { return !f.isFabric() }) {
				im.fenced[fencing.Node] = true
			}
			for _, f := range level {
				uses[f.Device]++
				key := f.Device + "\n" + strconv.Itoa(uses[f.Device])
				if byName[key] == nil {
					byName[key] = &fenceSection{Fence: f, values: map[string]map[string]string{}}
					sections = append(sections, byName[key])
				}
				byName[key].add(im, fencing.Node, number, f)
			}
		}
	}
	for _, section := range sections {
		section.write(im)
	}
	if im.isPair = len(all) == 2; im.isPair && len(im.fenced) < 2 {
		im.Note(ToDo, at, "two nodes form a pair, in which nothing fails over unattended unless each has a fence device that switches power; "+
			"add those, or a third machine as a witness")
	}
}

// usable drops a level whole: half of it, such as one of two power supplies, would prove nothing.
func (im *Import) usable(level []Fence) bool {
	for _, f := range level {
		if f.Reserves() {
			im.noteReservations(f)
		}
	}
	for _, f := range level {
		if fault := f.fault(); fault != "" {
			if !f.Reserves() {
				im.Note(Dropped, f.At, "the fence device %.80q: %s", f.Device, fault)
			}
			for _, other := range level {
				if other.Device != f.Device && !other.Reserves() {
					im.Note(Dropped, other.At, "the fence device %.80q, where it works only together with %.80q", other.Device, f.Device)
				}
			}
			return false
		}
	}
	return len(level) > 0
}

func (s *fenceSection) add(im *Import, node string, level int, f Fence) {
	s.nodes = append(s.nodes, node)
	set := func(key, value string) {
		if s.values[key] == nil {
			s.values[key] = map[string]string{}
		}
		s.values[key][node] = value
	}
	set("level", strconv.Itoa(level))
	set("power_on", strconv.FormatBool(f.PowerOn && !f.isFabric() && path.Base(f.Agent) != "fence_kdump"))
	s.Fabric = s.Fabric || f.Fabric
	if f.Timeout > 0 {
		set("timeout", Duration(f.Timeout))
	}
	for _, option := range f.Options {
		if option.Name == "delay" {
			im.Note(Unneeded, f.At, "the delay of the fence device %.80q: holdfast itself keeps two nodes from fencing each other", f.Device)
		} else if option.Value != "" && im.Spend(f.At, len(option.Value)) {
			set("option."+option.Name, option.Value)
		}
	}
}

func (s *fenceSection) write(im *Import) {
	section := im.ClusterSection(s.At, "fence", s.Device)
	section.Comment("The fence device %.80q, line %d", s.Device, s.At.Line)
	section.Set("agent", s.Agent)
	section.Set("nodes", strings.Join(s.nodes, " "))
	if s.isFabric() {
		section.Set("fabric", "true")
		im.Note(ToDo, s.At,
			"the fence device %.80q leaves a node running; set fencing = fabric in the services whose storage it cuts off", s.Device)
	}
	for _, key := range slices.Sorted(maps.Keys(s.values)) {
		byNode := s.values[key]
		values := slices.Sorted(maps.Values(byNode))
		option, isOption := strings.CutPrefix(key, "option.")
		// Besides secrets, a value goes into a file if cluster.conf would take part of it for a reference.
		inFile := isOption && slices.ContainsFunc(values, func(v string) bool { return IsSecret(option, v) || !isPlain(v) })
		set := func(scope, value string) {
			if inFile {
				section.Set("secret_file."+option+scope, im.Secret(s.At, "fence-"+section.Index, option+scope, value))
			} else {
				section.Set(key+scope, value)
			}
		}
		if len(values) == len(s.nodes) && values[0] == values[len(values)-1] {
			set("", values[0])
			continue
		}
		for _, node := range s.nodes {
			if byNode[node] != "" {
				set("@"+node, byNode[node])
			}
		}
	}
}

// warnOfUnfenced notes a service that would wait for the operator after the loss of a node.
func (s *Service) warnOfUnfenced() {
	if s.Has("fencing") || len(s.nodes) == 1 || !slices.ContainsFunc(s.Resources, func(r *Resource) bool { return !r.Contained }) {
		return
	}
	bare := slices.DeleteFunc(slices.Clone(s.nodes), func(node string) bool { return s.im.fenced[node] })
	if len(s.nodes) == 0 {
		bare = []string{"its nodes"}
	}
	watchdog := "give the agents --watchdog"
	if s.im.isPair {
		watchdog = "a witness and --watchdog"
	}
	if len(bare) > 0 {
		s.Note(ToDo, s.At, "it leaves a lost node only with proof that the node is harmless; add a fence device for %s, or %s",
			strings.Join(bare, ", "), watchdog)
	}
}

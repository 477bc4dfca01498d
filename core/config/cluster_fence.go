package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// actionOptions say what an agent is to do; "option" is the older name.
var actionOptions = []string{"action", "option"}

func checkFenceKey(set *setting, problems *Problems) {
	family, option, dotted := strings.Cut(set.name, ".")
	switch option = spec.AgentOption(option); {
	case !dotted || fenceKind.index.find(set.name) == nil:
	case option == "":
		problems.errorf(set.place, "lacks the option's name after the dot")
	case slices.Contains(actionOptions, option):
		problems.errorf(set.place, "holdfast chooses the action; set power_on = true to have the node switched on again")
	case family == "option" && spec.IsSecret(option, set.value):
		problems.errorf(set.place, "anyone who can read the configuration would see this secret; "+
			"store it with `holdfast secret set`, and set secret_file.%s to its name", option)
	}
}

// fence is a [fence#NAME] section with the nodes that it covers.
type fence struct {
	*section
	nodes []string
}

func (fc *fileContext) fences() []fence {
	var fences []fence
	for _, s := range fc.ofKind(fenceKind) {
		selector := fc.on("").filled(s, "nodes")
		nodes := fc.selectNodes(selector.text, selector.at)
		if len(nodes) == 0 && !fc.offline {
			fc.found.warnf(selector.at, "selects no node of the cluster")
		}
		if s.keys["agent"] == nil {
			fc.on("").required(s, "agent")
		}
		fences = append(fences, fence{s, nodes})
	}
	for _, s := range fc.ofKind(stonithKind) {
		fc.named(s.index, s.place, len(fc.facts.Nodes))
	}
	return fences
}

func (e *evaluator) fenceLevels(fences []fence) [][]spec.FenceDevice {
	byLevel := map[int][]spec.FenceDevice{}
	for _, f := range fences {
		if slices.Contains(f.nodes, e.node) {
			level := e.atLeast(1, e.filled(f.section, "level"))
			byLevel[level] = append(byLevel[level], e.fenceDevice(f.section))
		}
	}
	var levels [][]spec.FenceDevice
	for _, level := range slices.Sorted(maps.Keys(byLevel)) {
		levels = append(levels, byLevel[level])
	}
	if s := e.byName["stonith#"+e.node]; s != nil {
		command := e.required(s, "command")
		device := spec.FenceDevice{Name: s.section, Command: e.shared.command(command), Timeout: e.positive(e.filled(s, "timeout"))}
		switch bare, likelyPassword := device.BareArguments(e.node); {
		case device.Exposure() != "":
			e.found.errorf(command.at, "%s", device.Exposure())
		case device.SpellsSecret():
			e.found.errorf(command.at, "anyone who can read the configuration would see its password; have it read from a file")
		case likelyPassword:
			e.found.errorf(command.at, "an argument looks like a password, which every local user would see; "+
				"have the program read it from a file or, if it is none, put the command in a script")
		case bare:
			e.found.warnf(command.at, "every local user can see its arguments; if one is a password, have the program read it from a file")
		}
		levels = append(levels, []spec.FenceDevice{device})
	}
	return levels
}

func (e *evaluator) fenceDevice(s *section) spec.FenceDevice {
	agent := e.required(s, "agent")
	if len(agent.list()) > 1 {
		e.found.errorf(agent.at, "is one program, without arguments; give those as option.KEY")
	}
	device := spec.FenceDevice{
		Name: s.section, Agent: agent.text, Options: map[string]string{}, SecretFiles: map[string]string{},
		Fabric:        e.read(s, "fabric").bool() || spec.IsFabricAgent(agent.text),
		Timeout:       e.positive(e.filled(s, "timeout")),
		CheckInterval: e.filled(s, "check_interval").duration(),
	}
	if powerOn := e.read(s, "power_on"); powerOn.bool() && device.Fabric {
		e.found.warnf(powerOn.at, "has no effect: the node would write to its disks again; open the port once it has been restarted")
	} else {
		device.PowerOn = powerOn.bool()
	}
	for _, name := range slices.Sorted(maps.Keys(s.keys)) {
		family, option, _ := strings.Cut(name, ".")
		if name == "password_file" {
			family, option = "secret_file", "password"
		}
		if option == "" || s.declaration(name) == nil {
			continue
		}
		switch v := e.read(s, name); {
		case v.text == "":
			if !v.set && family == "option" {
				// Without its plug or address, an agent may act on another node's.
				e.found.warnf(v.at, "is set for other nodes, but not for %s", e.node)
			}
		case strings.ContainsAny(v.text, "\r\n"):
			e.found.errorf(v.at, "must be one line: the agent would read the next as another option")
		case device.Options[option] != "" || device.SecretFiles[option] != "":
			e.found.errorf(v.at, "the option %s is already given another way", option)
		case family == "option":
			device.Options[option] = v.text
		default:
			device.SecretFiles[option] = e.secretFile(v)
		}
	}
	if fault := cmp.Or(device.Fault(), device.Exposure()); fault != "" {
		e.found.errorf(agent.at, "%s", fault)
	}
	return device
}

package spec

import (
	"path"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// NeedsUnfencing is why an agent that each node has to run for itself at start is of no use.
const NeedsUnfencing = "it needs each node to register its key at start, which holdfast does only for a service with scsireserv = true"

var (
	// uselessAgents would report a node fenced that is not, or would never work.
	uselessAgents = map[string]string{
		"fence_manual":          "a person confirms it; with holdfast, that is `holdfast node confirm-down`",
		"fence_ack_manual":      "a person confirms it; with holdfast, that is `holdfast node confirm-down`",
		"fence_scsi":            NeedsUnfencing,
		"fence_mpath":           NeedsUnfencing,
		"fence_sbd":             "it needs the sbd daemon; give the agents --watchdog instead",
		"fence_watchdog":        "it needs the sbd daemon; give the agents --watchdog instead",
		"fence_sanlock":         "it needs each node to join its lock space at start, which holdfast does not do",
		"fence_pcmk":            "it hands the work to Pacemaker; import the CIB for the real devices",
		"fence_compute":         "it only marks the node for OpenStack, and leaves it running",
		"fence_evacuate":        "it only moves OpenStack's instances, and leaves the node running",
		"fence_heuristics_ping": "it only tests the network, and leaves the node running",
	}
	// fabricAgents close a node's port on a switch.
	fabricAgents = []string{"fence_brocade", "fence_cisco_mds", "fence_ifmib", "fence_sanbox2", "fence_aws_vpc_net"}

	secretName = lazyregexp.New(`(?i)pass(w|phrase|$)|pwd|(^|[_-])(pw|kg)$|secret|token|community|credential|` +
		`(api|access|auth|private)[_-]?key`)
	// pointerName is that of a setting that says where a secret is.
	pointerName = lazyregexp.New(`(?i)[_-](file|script|path|dir|url)$`)
	secretURL   = lazyregexp.New(`://[^/\s:]*:[^/\s]+@`)
)

func agentName(agent string) string { return strings.ToLower(path.Base(agent)) }

// IsSecret reports whether a setting holds a password or a key, going by its name, or is a URL with a password.
func IsSecret(name, value string) bool {
	return secretName.MatchString(name) && !pointerName.MatchString(name) || secretURL.MatchString(value)
}

// IsFabricAgent reports whether an agent is known to cut a node off, and not to switch it off.
func IsFabricAgent(agent string) bool { return slices.Contains(fabricAgents, agentName(agent)) }

// Fault says why the device's word would prove nothing. It is empty for a sound one.
func (d FenceDevice) Fault() string {
	if why := uselessAgents[agentName(d.Agent)]; why != "" {
		return d.Agent + " is of no use, since " + why
	}
	for name := range d.Options {
		// The agent takes any value for yes.
		if AgentOption(name) == "network_fencing" {
			return "with network_fencing, " + d.Agent + " reports a node off that still runs; remove that option"
		}
	}
	return ""
}

// Exposure says how the device would show its password to local users.
func (d FenceDevice) Exposure() string {
	if d.showsPassword() {
		return "every local user would see its password in the process list; have the program read it from a file"
	}
	for name, value := range d.Options {
		if AgentOption(name) == "vmware_type" && !strings.EqualFold(value, "esx") {
			return "vmrun shows its password in the process list; use fence_vmware_rest or fence_vmware_soap"
		}
	}
	return ""
}

// LevelName names the devices of a level.
func LevelName(level []FenceDevice) string {
	names := make([]string, len(level))
	for i, device := range level {
		names[i] = device.Name
	}
	return strings.Join(names, " and ")
}

// LevelProof is what it proves that all devices of a level have succeeded.
func LevelProof(level []FenceDevice) Proof {
	if len(level) > 0 && !slices.ContainsFunc(level, func(d FenceDevice) bool { return !d.Fabric }) {
		return ProofFabric
	}
	return ProofDevice
}

// FenceProof is the strongest proof that the node's fence devices can give, if they can give any.
func (n NodeSettings) FenceProof() Proof {
	var best Proof
	for _, level := range n.FenceLevels {
		faulty := slices.ContainsFunc(level, func(d FenceDevice) bool { return d.Fault() != "" })
		if proof := LevelProof(level); !faulty && !best.Covers(proof) {
			best = proof
		}
	}
	return best
}

// AgentOption spells an option as agents read it, for which '-' and '_' are alike.
func AgentOption(name string) string { return strings.ReplaceAll(name, "-", "_") }

// Package doctor finds what would go wrong at the next failure.
package doctor

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

const (
	// fastElection is Consul's election timeout with raft_multiplier = 1.
	fastElection = time.Second
	slowDisk     = 100 * time.Millisecond
	// slowShare is the part of a lease that one write to Consul may take.
	slowShare   = 10
	confirmDown = "holdfast node confirm-down "
)

// Severity says whether a finding would cost a service.
type Severity string

// The severities.
const (
	Problem Severity = "problem"
	Warning Severity = "warning"
)

// Check names a kind of finding.
type Check string

// The checks.
const (
	CheckAgent       Check = "agent"
	CheckMembers     Check = "members"
	CheckWitness     Check = "witness"
	CheckPair        Check = "pair"
	CheckFencing     Check = "fencing"
	CheckFenceDevice Check = "fence-device"
	CheckSettings    Check = "cluster-conf"
	CheckFile        Check = "service-file"
	CheckReplica     Check = "replica"
	CheckStandby     Check = "standby"
	CheckFailover    Check = "failover"
	CheckVersions    Check = "versions"
	CheckConsul      Check = "consul"
	CheckDisk        Check = "disk"
	CheckCatalog     Check = "catalog"
	CheckSecrets     Check = "secrets"
)

// Finding is one thing that is wrong, with its fix.
type Finding struct {
	Severity Severity  `json:"severity"`
	Check    Check     `json:"check"`
	Node     string    `json:"node,omitempty"`
	Service  spec.Path `json:"service,omitempty"`
	Message  string    `json:"message"`
	Fix      string    `json:"fix"`
}

// Diagnosis is what `doctor` prints. Problems come first.
type Diagnosis struct {
	Findings []Finding `json:"findings"`
}

// Case is all that is known of a cluster.
type Case struct {
	Input   *placement.Input
	Agent   report.Agent
	Nodes   []report.Node
	Drivers map[string][]cluster.DriverVersion
	// Pair is nil for any other cluster.
	Pair *report.Pair
	// Settings are the faults of the stored cluster.conf, which an earlier release may have accepted.
	Settings config.Problems
	// Checkups are by live node.
	Checkups map[string]Checkup
}

type examination struct {
	Case
	Diagnosis
	live []report.Node
	// unprovable are the losses that already have a finding.
	unprovable map[loss]bool
}

type loss struct {
	service spec.Path
	node    string
}

// Diagnose does no I/O.
func Diagnose(c Case) Diagnosis {
	e := &examination{Case: c, Diagnosis: Diagnosis{Findings: []Finding{}}, unprovable: map[loss]bool{}}
	switch agent := c.Agent; {
	case agent.PartnerTrouble != "":
		e.add(Finding{
			Problem, CheckPair, "", "", "the pair is degraded: " + agent.PartnerTrouble,
			"if the other machine is on, see to its agent and its network; until then, failovers are not checked here",
		})
		e.machinesOnly()
	case agent.Trouble != "":
		e.add(Finding{
			Problem, CheckAgent, agent.Node, "", agent.Node + " is out of touch with the cluster: " + agent.Trouble,
			"put that right first, or run `holdfast doctor` on another node; until then, failovers are not checked here",
		})
		e.machinesOnly()
	default:
		e.cluster()
	}
	slices.SortStableFunc(e.Findings, func(a, b Finding) int { return cmp.Compare(a.Severity, b.Severity) })
	return e.Diagnosis
}

// machinesOnly is for an old view, which shows nothing. Each node that answers has looked at itself just now.
func (e *examination) machinesOnly() {
	for _, node := range e.Nodes {
		if checkup, examined := e.Checkups[node.Name]; examined {
			e.machine(node, checkup)
		}
	}
}

func (e *examination) cluster() {
	e.members()
	e.quorum()
	e.settings()
	e.levels()
	e.versions()
	for _, node := range e.live {
		e.machine(node, e.Checkups[node.Name])
	}
	for _, service := range e.Input.Services {
		e.fencing(service)
		e.replicas(service)
	}
	e.probes()
	e.failovers()
}

func (e *examination) add(finding Finding) { e.Findings = append(e.Findings, finding) }

// causeTold keeps an outage of Consul from being a finding of every node.
func (e *examination) causeTold(cause string) bool {
	return strings.HasSuffix(e.Agent.Trouble, cause) || e.Agent.Trouble != "" && e.Agent.PartnerTrouble != ""
}

func (e *examination) settings() {
	for _, problem := range e.Settings {
		if !problem.Warning {
			e.add(Finding{Problem, CheckSettings, "", "", problem.String(), "run `holdfast config edit cluster`"})
		}
	}
}

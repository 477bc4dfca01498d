// Package doctor finds what would go wrong at the next failure.
package doctor

import (
	"cmp"
	"fmt"
	"maps"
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

func (e *examination) members() {
	for _, node := range e.Nodes {
		name := node.Name
		if node.State == report.NodeUp || node.State == report.NodeLeaving {
			e.live = append(e.live, node)
		} else {
			e.add(Finding{Warning, CheckMembers, name, "", fmt.Sprintf("%s is not in the cluster (%s)", name, node.State),
				"start its agent or, if that runs, see `holdfast status` there"})
		}
		for _, check := range node.FailingFenceChecks {
			e.add(Finding{
				Problem, CheckFenceDevice, name, "", fmt.Sprintf("%s could not fence %s from %s: %s", check.Device, name, check.From, check.Error),
				"repair the device or its section of cluster.conf, and try it with `holdfast node fence --test " + name + "`",
			})
		}
	}
}

func (e *examination) levels() {
	for _, node := range e.Nodes {
		if !node.Outdated {
			continue
		}
		fix := "upgrade holdfast on " + node.Name
		if !slices.ContainsFunc(e.live, func(live report.Node) bool { return live.Name == node.Name }) {
			fix += " and start its agent, or run `holdfast node remove " + node.Name + "`"
		}
		message := fmt.Sprintf("%s keeps the cluster at feature level %d, so newer features are refused", node.Name, node.FeatureLevel)
		e.add(Finding{Warning, CheckVersions, node.Name, "", message, fix})
	}
}

func (e *examination) versions() {
	nodesBy := map[string]map[string][]string{}
	note := func(program, version, node string) {
		if nodesBy[program] == nil {
			nodesBy[program] = map[string][]string{}
		}
		nodesBy[program][version] = append(nodesBy[program][version], node)
	}
	for _, node := range e.live {
		if node.Version != "" {
			note("holdfast", node.Version, node.Name)
		}
		for _, driver := range e.Drivers[node.Name] {
			if driver.Error == "" {
				note("the driver "+driver.Name, driver.Version, node.Name)
			} else {
				e.add(Finding{
					Warning, CheckVersions, node.Name, "",
					fmt.Sprintf("the driver %s cannot be used on %s: %s", driver.Name, node.Name, driver.Error), "install it again",
				})
			}
		}
	}
	for _, program := range slices.Sorted(maps.Keys(nodesBy)) {
		var parts []string
		for _, version := range slices.Sorted(maps.Keys(nodesBy[program])) {
			parts = append(parts, version+" on "+strings.Join(nodesBy[program][version], ", "))
		}
		if len(parts) > 1 {
			e.add(Finding{
				Warning, CheckVersions, "", "", program + " differs: " + strings.Join(parts, "; "),
				"finish the upgrade, with `holdfast node restart-agent` on each node",
			})
		}
	}
}

func (e *examination) machine(node report.Node, c Checkup) {
	found := func(severity Severity, check Check, fix, format string, args ...any) {
		e.add(Finding{severity, check, node.Name, "", node.Name + ": " + fmt.Sprintf(format, args...), fix})
	}
	if c.Error != "" {
		found(Warning, CheckAgent, "check that it is on and can be reached, and run `holdfast doctor` there",
			"it could not be examined: %s", c.Error)
		return
	}
	if c.ConsulError != "" {
		if !e.causeTold(c.ConsulError) {
			found(Problem, CheckConsul, "see Consul's log there", "Consul takes no writes: %s", c.ConsulError)
		}
	} else if c.ConsulWrite > time.Duration(node.Lease)/slowShare {
		found(Warning, CheckConsul, "give Consul's servers faster disks, or raise --lease",
			"a write to Consul takes %s, of a lease of %s", c.ConsulWrite.Round(time.Millisecond), node.Lease)
	}
	if c.ElectionTimeout > fastElection {
		found(Warning, CheckConsul, "set performance.raft_multiplier = 1 on every Consul server",
			"Consul's election timeout is %s, which makes a failover that much slower when its leader is lost too", c.ElectionTimeout)
	}
	if explained := e.space(node.Name, c.Spaces, c.DiskError != ""); c.DiskError != "" && !explained {
		found(Warning, CheckDisk, "make room there, or repair the disk", "the state directory takes no writes: %s", c.DiskError)
	} else if c.DiskSync > slowDisk {
		found(Warning, CheckDisk, "move it, and Consul's data, to a faster or quieter disk",
			"a synced write to the state directory takes %s", c.DiskSync.Round(time.Millisecond))
	}
	if c.OpenConsul != "" {
		found(Problem, CheckConsul, "turn Consul's ACLs on and give holdfast a token, or give --allow-open-consul",
			"once stopped, its agent will not start again: %s", c.OpenConsul)
	}
	e.Findings = append(e.Findings, c.Values...)
	if c.CatalogError != "" {
		found(Warning, CheckCatalog, "let its Consul token write the catalog, or set --catalog=false",
			"its services are not in Consul's catalog: %s", c.CatalogError)
	}
	for _, path := range slices.Sorted(maps.Keys(c.Flaws)) {
		finding := Finding{Problem, CheckFile, "", path, c.Flaws[path], "run `holdfast config edit " + string(path) + "`"}
		if !slices.Contains(e.Findings, finding) {
			e.add(finding)
		}
	}
	for _, path := range slices.Sorted(maps.Keys(c.Lacks)) {
		e.add(Finding{
			Problem, CheckStandby, node.Name, path, fmt.Sprintf("%s could not start on %s: %s", path, node.Name, c.Lacks[path]),
			"install what is missing there, or take the node out of the service's `nodes`",
		})
	}
}

func (e *examination) fencing(service *placement.Service) {
	if service.Policy == nil {
		e.add(Finding{
			Problem, CheckFailover, "", service.Path,
			fmt.Sprintf("the file of %s cannot be read: %s", service.Path, service.Unreadable), "apply it again",
		})
		return
	}
	if e.Pair != nil || len(service.Policy.Nodes)+len(service.Policy.DRPNodes) < 2 { // in a pair, all services need the same
		return
	}
	var nodes []string
	fix := "add a [fence#NAME] device to cluster.conf, or start the agents with --watchdog"
	for _, node := range e.Input.Nodes {
		instance := service.Instances[node.Name]
		if instance == nil || instance.Proof == "" || spec.ProofLease.Covers(instance.Proof) ||
			node.CanBeFenced(instance.Proof) || node.Watchdog > 0 && spec.ProofWatchdog.Covers(instance.Proof) {
			continue
		}
		if instance.Proof == spec.ProofDevice {
			fix = "add a [fence#NAME] device to cluster.conf"
		}
		nodes, e.unprovable[loss{service.Path, node.Name}] = append(nodes, node.Name), true
	}
	if nodes != nil {
		e.add(Finding{
			Problem, CheckFencing, "", service.Path, fmt.Sprintf("%s would wait for an operator after the loss of %s, "+
				"as nothing could make sure that the node has stopped it", service.Path, strings.Join(nodes, " or ")), fix,
		})
	}
}

// failovers plays the loss of each node through placement, with what the checkups found.
func (e *examination) failovers() {
	input := withQuorum(e.withLacks())
	owners, instances := map[loss]bool{}, map[spec.Path]int{}
	for _, summary := range placement.Summarize(input) {
		instances[summary.Path] = len(summary.RunningOn)
		for _, node := range summary.RunningOn {
			owners[loss{summary.Path, node}] = true
		}
	}
	automatic := map[spec.Path]bool{}
	for _, service := range input.Services {
		automatic[service.Path] = service.Policy != nil && service.Policy.Orchestrate == spec.OrchestrateHA
	}
	now := map[spec.Path]bool{}
	for _, unmet := range placement.Simulate(input, placement.Change{}).Unmet {
		now[unmet.Service] = true
		e.add(Finding{
			Problem, CheckFailover, "", unmet.Service, fmt.Sprintf("%s is waiting now: %s", unmet.Service, unmet.Reason), fixFor(unmet),
		})
	}
	for _, node := range e.live {
		forecast := placement.Simulate(input, placement.Change{Fail: []string{node.Name}})
		left := map[spec.Path]int{}
		for _, summary := range forecast.Services {
			left[summary.Path] = len(summary.RunningOn)
		}
		for _, unmet := range forecast.Unmet {
			at := loss{unmet.Service, node.Name}
			if now[unmet.Service] || e.unprovable[at] || !owners[at] {
				continue
			}
			finding := Finding{Warning, CheckFailover, node.Name, unmet.Service, "", fixFor(unmet)}
			if needsProof(unmet) { // its remedy is for after the loss, and the node is alive
				finding.Fix = "add a [fence#NAME] device for " + node.Name + " to cluster.conf"
			}
			outcome := "be short of an instance"
			if left[unmet.Service] >= instances[unmet.Service] {
				outcome = "run, but not as it should,"
			}
			if unmet.Down {
				outcome = "have nowhere to go"
				if automatic[unmet.Service] {
					finding.Severity = Problem
				} else {
					finding.Fix = "set orchestrate = ha, if it should fail over"
				}
			}
			finding.Message = fmt.Sprintf("%s would %s if %s failed: %s", unmet.Service, outcome, node.Name, unmet.Reason)
			e.add(finding)
		}
	}
}

func needsProof(unmet placement.Unmet) bool {
	return strings.HasPrefix(unmet.Remedy, confirmDown) || strings.HasPrefix(unmet.Remedy, "holdfast node fence ")
}

func fixFor(unmet placement.Unmet) string {
	if node, confirms := strings.CutPrefix(unmet.Remedy, confirmDown); confirms {
		return "bring " + node + " back; or make sure that it is off, and only then run `" + unmet.Remedy + "`"
	}
	return cmp.Or(unmet.Remedy, "see what rules the other nodes out with `holdfast explain "+string(unmet.Service)+"`")
}

func (e *examination) withLacks() *placement.Input {
	input := *e.Input
	input.Services = slices.Clone(input.Services)
	for i, original := range input.Services {
		service := *original
		service.Instances = maps.Clone(service.Instances)
		for node, instance := range original.Instances {
			if lack := e.Checkups[node].Lacks[service.Path]; lack != "" && instance.Phase == cluster.Idle {
				unfit := *instance
				unfit.Unfit, service.Instances[node] = lack, &unfit
			}
		}
		input.Services[i] = &service
	}
	return &input
}

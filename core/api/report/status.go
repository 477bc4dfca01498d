package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Status is what `status` and `mon` print.
type Status struct {
	Cluster string `json:"cluster"`
	// Frozen is set by `cluster freeze`.
	Frozen bool  `json:"frozen,omitempty"`
	Agent  Agent `json:"agent"`
	// Pair is nil for any other cluster.
	Pair     *Pair     `json:"pair,omitempty"`
	Nodes    []Node    `json:"nodes"`
	Services []Service `json:"services"`
}

// Agent is the condition of the agent that answers.
type Agent struct {
	Node string `json:"node"`
	// Run differs after each restart of the agent.
	Run        string `json:"run"`
	Member     bool   `json:"member"`
	Leased     bool   `json:"leased"`
	InSafeMode bool   `json:"halted,omitempty"`
	// Trouble says why the agent is no member in touch with Consul.
	Trouble string `json:"trouble,omitempty"`
	// PartnerTrouble is set in a pair while the other node is silent, and says what is being done about it.
	PartnerTrouble string `json:"partner_trouble,omitempty"`
	ManagedConsul  bool   `json:"managed_consul,omitempty"`
	// ViewAge is the time in seconds since the view was known to be current. It is
	// nil for an agent that has never had one.
	ViewAge *float64 `json:"view_age_seconds"`
}

// Service is one service across the cluster.
type Service struct {
	Summary
	App      string `json:"app,omitempty"`
	Revision uint64 `json:"revision"`
	Frozen   bool   `json:"frozen,omitempty"`
	Stopped  bool   `json:"stopped,omitempty"`
	Deleting bool   `json:"deleting,omitempty"`
	// Failed says why it stays down until it is cleared.
	Failed string `json:"failed,omitempty"`
	// Refrozen says why a thaw has left it frozen.
	Refrozen string   `json:"refrozen,omitempty"`
	Actions  []Action `json:"actions,omitempty"`
	// Unreadable says what is wrong with its stored file.
	Unreadable       string        `json:"unreadable,omitempty"`
	StoppedResources []string      `json:"stopped_resources,omitempty"`
	Request          *Request      `json:"request,omitempty"`
	Provisioning     *Provisioning `json:"errand,omitempty"`
	Wait             *Wait         `json:"wait,omitempty"`
	Instances        []Instance    `json:"instances"`
}

// Summary is a service's state across the cluster, in brief.
type Summary struct {
	Path   spec.Path   `json:"name"`
	Status spec.Status `json:"status"`
	// RunningOn is in installation order, and never nil.
	RunningOn []string       `json:"running_on"`
	Failures  []FailureCount `json:"failures,omitempty"`
}

// FailureCount sums up the failures on one node that have not been cleared.
type FailureCount struct {
	Node  string `json:"node"`
	Count int    `json:"count"`
	// RuledOut is set if the node has given up on the service.
	RuledOut bool `json:"ruled_out,omitempty"`
	// Expires is when the last of them does, by that node's clock.
	Expires time.Time `json:"expires,omitzero"`
}

func summaryOf(s placement.Summary) Summary {
	failures := each(s.Failures, func(f placement.FailureCount) FailureCount { return FailureCount(f) })
	return Summary{Path: s.Path, Status: s.Status, RunningOn: s.RunningOn, Failures: failures}
}

// Wait says what a service waits for.
type Wait struct {
	Reason string `json:"reason,omitempty"`
	// Remedy is the command that would free it, if there is one.
	Remedy string `json:"remedy,omitempty"`
	// Stuck is set if the wait will not end without an operator or a node's return.
	Stuck bool `json:"stuck,omitempty"`
}

// Provisioning is a provision or an unprovision under way.
type Provisioning struct {
	ID    uint64                   `json:"id"`
	Kind  cluster.ProvisioningKind `json:"kind"`
	Nodes []string                 `json:"nodes"`
	// Leaders are the nodes that destroy what is shared. They go last.
	Leaders []string `json:"leaders,omitempty"`
	// Purge deletes the service afterwards.
	Purge bool `json:"purge,omitempty"`
}

// Request is a command under way.
type Request struct {
	Kind cluster.RequestKind `json:"kind"`
	To   string              `json:"to,omitempty"`
	By   string              `json:"by,omitempty"`
}

// Status describes the selected services in detail, or with nil all of them in brief.
func (c Cluster) Status(agent Agent, selected []spec.Path) Status {
	status := Status{Cluster: c.name, Agent: agent, Pair: c.Pair(agent), Nodes: c.ListNodes(agent), Services: []Service{}}
	status.Frozen = len(c.Nodes) > 0 && c.Nodes[0].FrozenWithCluster
	for i, summary := range placement.Summarize(c.Input) {
		_, detailed := slices.BinarySearch(selected, summary.Path)
		if detailed || selected == nil {
			service := c.describeService(c.Services[i], detailed)
			service.Summary = summaryOf(summary)
			if decision := c.plan.Of(summary.Path); decision != nil {
				service.Wait = (*Wait)(decision.Wait)
			}
			status.Services = append(status.Services, service)
		}
	}
	return status
}

func (c Cluster) describeService(s *placement.Service, detailed bool) Service {
	intent := s.Intent
	service := Service{
		Revision: intent.Revision, Frozen: intent.Frozen, Stopped: intent.Stopped, Deleting: intent.Deleting,
		Failed: intent.Failed, Unreadable: s.Unreadable, StoppedResources: intent.StoppedResources,
		Provisioning: (*Provisioning)(intent.Provisioning), Instances: []Instance{},
	}
	if service.Actions = actionsOf(c.Input, s); intent.Frozen && intent.Refrozen.Reason != "" {
		service.Refrozen = "on " + intent.Refrozen.Node + " " + intent.Refrozen.Reason
	}
	if s.Policy != nil {
		service.App = s.Policy.App
	}
	if request := intent.Request; request != nil {
		service.Request = &Request{Kind: request.Kind, To: request.To, By: request.By}
	}
	for _, node := range c.Nodes {
		instance := Instance{Node: node.Name, Status: spec.Undefined}
		if slot := s.HeldBy(node.Name); slot != nil {
			instance.Holds, instance.Token = true, slot.Token
		}
		if last := s.Instances[node.Name]; last != nil {
			instance.Copies = each(last.Copies, copyOf)
		}
		report := s.CurrentReport(node)
		if report != nil {
			instance.Status, instance.Phase, instance.Runs = report.Avail, report.Phase, each(report.Runs, runOf)
			instance.Error, instance.Unfit, instance.Obstacle = report.Error, cmp.Or(report.Unfit, report.Condition), report.Obstacle
			instance.Compliance, instance.Replicas = complianceOf(report.Audit), replicasOf(c.Input, s, node.Name, report)
			if detailed {
				instance.Resources, instance.LastFailure = each(report.Resources, resourceOf), lastFailure(report, intent.ClearedFor(node.Name).Cleared)
			}
		}
		if report != nil || instance.Holds || s.Lists(node) {
			service.Instances = append(service.Instances, instance)
		}
	}
	return service
}

func lastFailure(report *cluster.Instance, cleared uint64) string {
	for _, failure := range slices.Backward(report.Failures) {
		if failure.Cleared >= cleared {
			return failure.Resource + ": " + failure.Reason
		}
	}
	return ""
}

package report

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Status is what `status` and `mon` print.
type Status struct {
	Cluster  string    `json:"cluster"`
	Agent    Agent     `json:"agent"`
	Nodes    []Node    `json:"nodes"`
	Services []Service `json:"services"`
}

// Agent is the condition of the agent that answers.
type Agent struct {
	Node string `json:"node"`
	// Run differs after each restart of the agent.
	Run    string `json:"run"`
	Member bool   `json:"member"`
	Leased bool   `json:"leased"`
	Halted bool   `json:"halted,omitempty"`
	// Trouble says why the agent is no member in touch with Consul.
	Trouble string `json:"trouble,omitempty"`
	// ViewAge is the time in seconds since the view was known to be current. It is
	// nil for an agent that has never had one.
	ViewAge *float64 `json:"view_age_seconds"`
}

// Service is one service across the cluster.
type Service struct {
	placement.Summary
	App      string `json:"app,omitempty"`
	Revision uint64 `json:"revision"`
	Frozen   bool   `json:"frozen,omitempty"`
	Stopped  bool   `json:"stopped,omitempty"`
	Deleting bool   `json:"deleting,omitempty"`
	// Failed says why it stays down until it is cleared.
	Failed string `json:"failed,omitempty"`
	// Unreadable says what is wrong with its stored file.
	Unreadable       string          `json:"unreadable,omitempty"`
	StoppedResources []string        `json:"stopped_resources,omitempty"`
	Request          *Request        `json:"request,omitempty"`
	Errand           *cluster.Errand `json:"errand,omitempty"`
	Wait             *placement.Wait `json:"wait,omitempty"`
	Instances        []Instance      `json:"instances"`
}

// Request is a command under way.
type Request struct {
	Kind cluster.RequestKind `json:"kind"`
	To   string              `json:"to,omitempty"`
	By   string              `json:"by,omitempty"`
}

// Instance is a service on a node that may run it, reports on it or holds its slot.
type Instance struct {
	Node string `json:"node"`
	// Status is "undef", and Phase empty, while there is no current report.
	Status spec.Status   `json:"status"`
	Phase  cluster.Phase `json:"phase,omitempty"`
	Holds  bool          `json:"holds,omitempty"`
	Token  cluster.Token `json:"fencing_token,omitempty"`

	Error    string `json:"error,omitempty"`
	Unfit    string `json:"unfit,omitempty"`
	Obstacle string `json:"obstacle,omitempty"`
	// Runs are the latest of each task and sync here.
	Runs []cluster.Run `json:"runs,omitempty"`
	// Copies are the node's copies of the data, as it last reported them.
	Copies cluster.Copies `json:"copies,omitempty"`
	// Compliance is the latest run of the service's modules here.
	Compliance *cluster.Audit `json:"compliance,omitempty"`
	// Resources and LastFailure are given for selected services.
	Resources   []cluster.ResourceStatus `json:"resources,omitempty"`
	LastFailure string                   `json:"last_failure,omitempty"`
}

// Status describes the selected services in detail, or with nil all of them in brief.
func (c Cluster) Status(agent Agent, decisions Decisions, selected []spec.Path) Status {
	status := Status{Cluster: c.name, Agent: agent, Nodes: c.ListNodes(agent), Services: []Service{}}
	for i, summary := range placement.Summarize(c.Snapshot) {
		_, detailed := slices.BinarySearch(selected, summary.Path)
		if detailed || selected == nil {
			service := c.describeService(c.Services[i], detailed)
			service.Summary, service.Wait = summary, decisions[summary.Path].Wait
			status.Services = append(status.Services, service)
		}
	}
	return status
}

func (c Cluster) describeService(s *placement.Service, detailed bool) Service {
	intent := s.Intent
	service := Service{
		Revision: intent.Revision, Frozen: intent.Frozen, Stopped: intent.Stopped, Deleting: intent.Deleting,
		Failed: intent.Failed, Unreadable: s.Unreadable, StoppedResources: intent.StoppedResources, Errand: intent.Errand, Instances: []Instance{},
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
			instance.Copies = last.Copies
		}
		report := s.CurrentReport(node)
		if report != nil {
			instance.Status, instance.Phase, instance.Runs = report.Avail, report.Phase, report.Runs
			instance.Error, instance.Unfit, instance.Obstacle, instance.Compliance = report.Error, report.Unfit, report.Obstacle, report.Audit
			if detailed {
				instance.Resources, instance.LastFailure = report.Resources, lastFailure(report, intent.Cleared)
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

// Explanation is what `explain` prints.
type Explanation struct {
	placement.Explanation
	Agent Agent `json:"agent"`
}

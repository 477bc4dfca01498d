package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/holdfast-ha/holdfast/core/cluster"
	"github.com/holdfast-ha/holdfast/core/command"
	"github.com/holdfast-ha/holdfast/core/node"
	"github.com/holdfast-ha/holdfast/core/report"
	"github.com/holdfast-ha/holdfast/core/spec"
	"github.com/holdfast-ha/holdfast/core/store"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

// holding is the stored configuration with the state of the same moment.
type holding struct {
	stored
	cluster report.Cluster
}

func (a *api) hold(ctx context.Context) (holding, error) {
	return ask(ctx, a.Agent, func(n *node.Node) (holding, error) {
		return holding{storedIn(n.View(), a.Node), report.Capture(n.View())}, nil
	})
}

func (a *api) Apply(ctx context.Context, request *agentv1.ApplyRequest) (*agentv1.ApplyResponse, error) {
	application, err := a.apply(ctx, request)
	if errors.Is(err, command.ErrOutdated) {
		return nil, status.Error(codes.Aborted, err.Error())
	} else if err != nil {
		return nil, err
	}
	document, err := json.Marshal(application)
	return &agentv1.ApplyResponse{Document: document}, err
}

func (a *api) apply(ctx context.Context, request *agentv1.ApplyRequest) (*report.Application, error) {
	a.applying.Lock()
	defer a.applying.Unlock()
	h, err := a.hold(ctx)
	if err != nil {
		return nil, err
	}
	if err := a.permitApply(ctx, h.stored, request); err != nil {
		return nil, err
	}
	p, err := h.check(ctx, request.GetFiles(), a.Drivers, &a.claims)
	if err != nil {
		return nil, err
	}
	application := &report.Application{Validation: report.NewValidation(p.problems), Changes: []report.FileChange{}}
	if !application.Valid {
		return application, nil
	}
	application.Changes = h.changes(ctx, p, a.Drivers)
	application.NeedsRestart = slices.ContainsFunc(application.Changes, interrupts)
	switch {
	case request.GetDryRun():
		return application, nil
	case application.NeedsRestart && !request.GetRestart():
		application.Error = "the change interrupts resources that depend on it, so nothing was changed; give --restart to allow that"
		return application, nil
	}
	for i := range p.edits {
		p.edits[i].Adopt, p.edits[i].At = request.GetAdopt(), time.Now().UTC().Truncate(time.Second)
	}
	if err := a.archive(ctx, p.edits); err != nil {
		return nil, err
	}
	return application, a.store(ctx, p.edits, application)
}

// store writes the edits, whose changes come first in the application and in the same order.
func (a *api) store(ctx context.Context, edits []command.Edit, application *report.Application) error {
	changes := application.Changes
	for _, batch := range command.Batches(edits, node.MaxOps, store.MaxBytes) {
		written, err := a.submit(ctx, command.Apply(batch, callerName(ctx)))
		if err != nil && application.Transactions == 0 {
			return err
		} else if err != nil {
			application.Error = fmt.Sprintf("only some of the files were stored, so apply them again; of the rest: %v", err)
			return nil
		}
		if len(written.Ops) > 0 {
			application.Transactions++
		}
		for i, edit := range batch {
			changes[i].Stored = true
			if intent := written.Intents[edit.Source.Path]; intent != nil {
				if changes[i].Revision = intent.Revision; edit.Adopt {
					changes[i].Request = intent.Request.ID
				}
			}
		}
		changes = changes[len(batch):]
	}
	return nil
}

func interrupts(change report.FileChange) bool {
	return slices.ContainsFunc(change.Nodes, func(node report.NodeChange) bool {
		return slices.ContainsFunc(node.Resources, func(r report.ResourceChange) bool { return len(r.Interrupts) > 0 })
	})
}

// changes has an entry for each edit, followed by the services that cluster.conf affects.
func (h holding) changes(ctx context.Context, p *proposal, drivers spec.Drivers) []report.FileChange {
	var changes []report.FileChange
	for _, edit := range p.edits {
		change := report.FileChange{Name: cmp.Or(string(edit.Source.Path), ClusterName), Kind: report.Update}
		switch edit.Replaces {
		case cluster.Text(edit.Source.Text):
			change.Kind = report.Unchanged
		case "":
			change.Kind = report.Create
		}
		if service := h.service(edit.Source.Path); service != nil && (change.Kind == report.Update || p.changesSettings) {
			change.Nodes = h.effects(ctx, service.File, p.files[service.Path], p.facts, drivers)
		}
		changes = append(changes, change)
	}
	for _, service := range h.services {
		if p.changesSettings && p.files[service.Path] == nil {
			if nodes := h.effects(ctx, service.File, service.File, p.facts, drivers); nodes != nil {
				changes = append(changes, report.FileChange{Name: string(service.Path), Kind: report.Affected, Nodes: nodes})
			}
		}
	}
	return changes
}

// effects compares two versions of a service on each of its live nodes.
func (h holding) effects(ctx context.Context, old, next *spec.File, nextFacts spec.Facts, drivers spec.Drivers) []report.NodeChange {
	if old == nil {
		return nil
	}
	policy, _ := next.Policy(nextFacts)
	owners := h.cluster.Owners(old.Path())
	var changes []report.NodeChange
	for _, name := range h.cluster.Hosts(old.Path()) {
		idle := !slices.Contains(owners, name)
		if idle && h.service(old.Path()).Intent.StandbyStopped {
			continue
		}
		before, problems := old.Instance(ctx, h.facts, name, drivers, false)
		if problems.Failed() {
			continue
		}
		after := &spec.Instance{}
		if !idle || slices.Contains(policy.Nodes, name) || slices.Contains(policy.DRPNodes, name) {
			after, _ = next.Instance(ctx, nextFacts, name, drivers, false)
		}
		if resources := report.Compare(before, after, idle); len(resources) > 0 {
			changes = append(changes, report.NodeChange{Node: name, Resources: resources})
		}
	}
	return changes
}

func (a *api) GetConfig(ctx context.Context, request *agentv1.GetConfigRequest) (*agentv1.GetConfigResponse, error) {
	path, err := pathOf(&agentv1.File{Service: request.GetService()})
	if err != nil {
		return nil, err
	}
	return ask(ctx, a.Agent, func(n *node.Node) (*agentv1.GetConfigResponse, error) {
		v := n.View()
		response := &agentv1.GetConfigResponse{Service: ClusterName, FileName: spec.ClusterFileName, Text: []byte(v.SettingsText())}
		var file keyReader = v.Facts().Cluster
		if path != "" {
			service, err := command.Find(v, path)
			if err != nil {
				return nil, err
			}
			response = &agentv1.GetConfigResponse{Service: string(path), FileName: path.Name() + ".conf", Text: []byte(service.Text)}
			if file = service.File; service.File == nil && request.GetKey() != "" {
				return nil, errors.New(service.Unreadable)
			}
		}
		var err error
		switch key, name := request.GetKey(), a.nodeOrOwn(request.GetNode()); {
		case key == "":
		case request.GetEvaluate():
			if err = command.CheckNode(v, name); err == nil {
				response.Value, err = file.Eval(v.Facts(), name, key)
			}
		default:
			var set bool
			if response.Value, set = file.Get(key); !set {
				err = fmt.Errorf("%s does not set %s; --eval gives its default", response.GetFileName(), key)
			}
		}
		response.Value = strings.ToValidUTF8(response.GetValue(), "\uFFFD")
		return response, err
	})
}

// keyReader is a service file or cluster.conf.
type keyReader interface {
	Get(key string) (string, bool)
	Eval(facts spec.Facts, node, key string) (string, error)
}

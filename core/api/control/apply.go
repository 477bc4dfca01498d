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

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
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
	application, err := a.submitFiles(ctx, filing{request: request})
	if errors.Is(err, command.ErrOutdated) {
		return nil, status.Error(codes.Aborted, err.Error())
	} else if err != nil {
		return nil, err
	}
	document, err := json.Marshal(application)
	return &agentv1.ApplyResponse{Document: document}, err
}

// filing is files to check and store.
type filing struct {
	request *agentv1.ApplyRequest
	// saved are the intents of a backup. It is nil for an apply.
	saved map[spec.Path]cluster.Intent
}

// checkAttempts is how often files are checked, while others keep being stored first.
const checkAttempts = 100

func (a *api) submitFiles(ctx context.Context, f filing) (*report.Application, error) {
	a.applying.Lock()
	defer a.applying.Unlock()
	application := &report.Application{Changes: []report.FileChange{}}
	err := command.ErrUnchecked
	for attempt := 0; attempt < checkAttempts && errors.Is(err, command.ErrUnchecked); attempt++ {
		err = a.checkAndStore(ctx, f, application)
	}
	switch {
	case application.Transactions == 0:
	case err != nil:
		application.Error, err = "only some of the files were stored, so give the command again; of the rest: "+err.Error(), nil
	case !application.Valid:
		application.Valid = true
		application.Error = "only some of the files were stored: the rest conflict with what somebody else has applied meanwhile"
	}
	return application, err
}

// checkAndStore deals with the files that the application does not have as stored.
func (a *api) checkAndStore(ctx context.Context, f filing, application *report.Application) error {
	application.Changes = slices.DeleteFunc(application.Changes, func(c report.FileChange) bool { return !c.Stored })
	files := slices.DeleteFunc(slices.Clone(f.request.GetFiles()), func(file *agentv1.File) bool {
		path, err := pathOf(file)
		return err == nil && slices.ContainsFunc(application.Changes, func(c report.FileChange) bool { return c.Name == nameOf(path) })
	})
	h, err := a.hold(ctx)
	if err != nil {
		return err
	}
	if err := a.permitApply(ctx, h.stored, f.request); err != nil {
		return err
	}
	h.saved = f.saved
	p, err := h.check(ctx, files, a.Drivers, &a.claims)
	if err != nil {
		return err
	}
	if f.saved != nil {
		p.problems = p.problems.InBackup()
	}
	if application.Validation = report.NewValidation(p.problems); !application.Valid {
		return nil
	}
	earlier := len(application.Changes)
	application.Changes = append(application.Changes, h.changes(ctx, p, a.Drivers)...)
	application.NeedsRestart = slices.ContainsFunc(application.Changes, interrupts)
	switch {
	case f.request.GetDryRun():
		return nil
	case application.NeedsRestart && !f.request.GetRestart() && application.Transactions > 0:
		return errors.New("they would now interrupt resources; give --restart to allow that")
	case application.NeedsRestart && !f.request.GetRestart():
		application.Error = "the change interrupts resources that depend on it, so nothing was changed; give --restart to allow that"
		if f.saved != nil {
			application.Error = "the backup's files would interrupt resources, so none was stored; give --restart to allow that"
		}
		return nil
	}
	for i := range p.edits {
		p.edits[i].Adopt, p.edits[i].At = f.request.GetAdopt(), time.Now().UTC().Truncate(time.Second)
	}
	if err := a.archive(ctx, p.edits); err != nil {
		return err
	}
	changes, count := application.Changes[earlier:], h.editCount
	for _, batch := range command.Batches(p.edits, node.MaxOps-1, kv.MaxBytes) {
		storing := command.Apply(batch, callerName(ctx))
		if f.saved != nil {
			storing = command.RestoreFiles(batch, f.saved, callerName(ctx))
		}
		written, err := a.submit(ctx, command.CheckedAt(count, storing))
		if err != nil {
			return err
		}
		if written.Writes() {
			application.Transactions++
			count++
		}
		noteStored(changes, batch, written)
		changes = changes[len(batch):]
	}
	return nil
}

// noteStored takes changes that begin with those of the batch, in its order.
func noteStored(changes []report.FileChange, batch []command.Edit, written command.Change) {
	for i, edit := range batch {
		changes[i].Stored = true
		if intent := written.Intents[edit.Source.Path]; intent != nil {
			if changes[i].Revision = intent.Revision; edit.Adopt {
				changes[i].Request = intent.Request.ID
			}
		}
	}
}

func nameOf(path spec.Path) string { return cmp.Or(string(path), ClusterName) }

func interrupts(change report.FileChange) bool {
	return slices.ContainsFunc(change.Nodes, func(node report.NodeChange) bool {
		return slices.ContainsFunc(node.Resources, func(r report.ResourceChange) bool { return len(r.Interrupts) > 0 })
	})
}

// changes has an entry for each edit, followed by the services that cluster.conf affects.
func (h holding) changes(ctx context.Context, p *proposal, drivers spec.Drivers) []report.FileChange {
	var changes []report.FileChange
	for _, edit := range p.edits {
		change := report.FileChange{Name: nameOf(edit.Source.Path), Kind: report.Update}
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

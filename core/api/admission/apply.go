package admission

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aymanbagabas/go-udiff"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

// Store is the cluster's records.
type Store interface {
	// Stored returns what is stored now.
	Stored(context.Context) (Stored, error)
	// Submit returns once Stored shows the change.
	Submit(context.Context, command.Command) (command.Change, error)
}

// Applier stores files. It is the one way in for `apply`, the `config` commands and the restore of a backup.
type Applier struct {
	store   Store
	drivers config.Drivers
	// applying lets each change of files be checked against those before it.
	applying *semaphore.Weighted
	known    index
}

// NewApplier returns one that is safe for concurrent use.
func NewApplier(store Store, drivers config.Drivers) *Applier {
	return &Applier{store: store, drivers: drivers, applying: semaphore.NewWeighted(1)}
}

// Order is files to check and store.
type Order struct {
	Request *agentv1.ApplyRequest
	By      string
	// Saved are the intents of a backup. It is nil for an apply.
	Saved map[spec.Path]cluster.Intent
	// Permit says why the caller may not replace what is stored. It comes before any driver sees the files.
	Permit func(Stored) error
}

// checkAttempts is how often files are checked, while others keep being stored first.
const checkAttempts = 100

// Apply checks files together, and stores them in as few transactions as hold them.
func (a *Applier) Apply(ctx context.Context, o Order) (*report.Application, error) {
	if err := a.applying.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer a.applying.Release(1)
	application := &report.Application{Changes: []report.FileChange{}}
	err := command.ErrUnchecked
	for attempt := 0; attempt < checkAttempts && errors.Is(err, command.ErrUnchecked); attempt++ {
		err = a.checkAndStore(ctx, o, application)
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
func (a *Applier) checkAndStore(ctx context.Context, o Order, application *report.Application) error {
	application.Changes = slices.DeleteFunc(application.Changes, func(c report.FileChange) bool { return !c.Stored })
	stored := map[string]bool{}
	for _, change := range application.Changes {
		stored[change.Name] = true
	}
	files := slices.DeleteFunc(slices.Clone(o.Request.GetFiles()), func(file *agentv1.File) bool {
		path, err := PathOf(file)
		return err == nil && stored[nameOf(path)]
	})
	s, err := a.store.Stored(ctx)
	if err != nil {
		return err
	}
	if err := o.Permit(s); err != nil {
		return err
	}
	s.saved = o.Saved
	p, err := s.check(ctx, files, a.drivers, &a.known)
	if err != nil {
		return err
	}
	if o.Saved != nil {
		p.problems = p.problems.InBackup()
	}
	if application.Validation = report.NewValidation(p.problems); !application.Valid {
		return nil
	}
	earlier := len(application.Changes)
	application.Changes = append(application.Changes, s.changes(ctx, p, a.drivers)...)
	application.NeedsRestart = slices.ContainsFunc(application.Changes, interrupts)
	switch {
	case o.Request.GetDryRun():
		for i, edit := range p.edits {
			application.Changes[earlier+i].Diff = udiff.Unified("stored", edit.Source.FileName, string(edit.Replaces), edit.Source.Text)
		}
		return nil
	case application.NeedsRestart && !o.Request.GetRestart() && application.Transactions > 0:
		return errors.New("they would now interrupt resources; give --restart to allow that")
	case application.NeedsRestart && !o.Request.GetRestart():
		application.Error = "the change interrupts resources that depend on it, so nothing was changed; give --restart to allow that"
		if o.Saved != nil {
			application.Error = "the backup's files would interrupt resources, so none was stored; give --restart to allow that"
		}
		return nil
	}
	for i := range p.edits {
		p.edits[i].Adopt, p.edits[i].At = o.Request.GetAdopt(), time.Now().UTC().Truncate(time.Second)
		p.edits[i].Saved = o.Saved[p.edits[i].Source.Path]
	}
	if err := a.archive(ctx, p.edits); err != nil {
		return err
	}
	changes, count := application.Changes[earlier:], s.editCount
	for _, batch := range command.Batches(p.edits, node.MaxOps-1, kv.MaxBytes) {
		written, err := a.store.Submit(ctx, command.CheckedAt(count, command.Apply(batch, o.By)))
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
				changes[i].Request = written.Operations[cluster.Subject{Service: edit.Source.Path}].ID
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

// archive keeps the versions that edits are about to replace.
func (a *Applier) archive(ctx context.Context, edits []command.Edit) error {
	var submissions errgroup.Group
	submissions.SetLimit(node.MaxOps)
	for _, edit := range edits {
		if edit.Replaces != "" && edit.Replaces != cluster.Text(edit.Source.Text) {
			submissions.Go(func() error {
				_, err := a.store.Submit(ctx, command.Archive(edit.Source.Path))
				return err
			})
		}
	}
	return submissions.Wait()
}

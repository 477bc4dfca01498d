package command

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// ErrOutdated refuses a change that was checked against a file which has changed since.
var ErrOutdated = errors.New("somebody else has changed it meanwhile")

// ErrUnchecked refuses a change because other files have been stored since it was checked.
var ErrUnchecked = errors.New("other files keep being applied meanwhile; try again")

// EditCount rises whenever files are stored.
func EditCount(v *view.View) uint64 {
	if edits, ok := v.Entry(kv.EditsKey).Record.(*cluster.Edits); ok {
		return edits.Count
	}
	return 0
}

// CheckedAt lets a change of files land only while the [EditCount] is that of its check, and
// raises the count by one if it writes. It adds one operation.
func CheckedAt(count uint64, c Command) Command {
	return func(v *view.View) (Change, error) {
		if EditCount(v) != count {
			return Change{}, ErrUnchecked
		}
		change, err := c(v)
		if entry := v.Entry(kv.EditsKey); change.Writes() {
			change.Ops = append(change.Ops, entry.Replace(&cluster.Edits{Count: count + 1}))
		} else if err == nil {
			change.Ops = append(change.Ops, entry.Unchanged()) // a file may look unchanged only because the view lags
		}
		return change, err
	}
}

// Writes reports whether the change does more than check.
func (c *Change) Writes() bool { return slices.ContainsFunc(c.Ops, kv.Op.Writes) }

// Edit is a checked file that is to replace another.
type Edit struct {
	// Source has an empty path for cluster.conf.
	Source config.Source
	// Replaces is the text against which it was checked; empty for a new file.
	Replaces cluster.Text
	// At is when it was applied, for the history.
	At time.Time
	// Adopt starts the service by taking over what already runs.
	Adopt bool
	// Saved is from a backup. A new service begins as frozen and as stopped as it says.
	Saved cluster.Intent
}

// Apply stores files, all or none.
func Apply(edits []Edit, by string) Command {
	return func(v *view.View) (Change, error) {
		var change Change
		for _, edit := range edits {
			store := change.storeService
			if edit.Source.Path == "" {
				store = change.storeSettings
			}
			if err := store(v, edit, by); err != nil {
				return Change{}, fmt.Errorf("%s: %w", edit.Source.FileName, err)
			}
		}
		return change, nil
	}
}

func (c *Change) storeSettings(v *view.View, edit Edit, by string) error {
	switch text := cluster.Text(edit.Source.Text); v.SettingsText() {
	case text:
	case edit.Replaces:
		last, _ := Present(v, "")
		revision := &cluster.Revision{Number: last.Number + 1, AppliedBy: by, AppliedAt: edit.At}
		c.Ops = append(c.Ops, v.Entry(kv.SettingsKey).Replace(text), kv.Put(kv.SettingsRevisionKey, revision))
		c.Events = append(c.Events, cluster.Event{Kind: cluster.EventCommand, Message: "applied " + spec.ClusterFileName, By: by})
	default:
		return ErrOutdated
	}
	return nil
}

func (c *Change) storeService(v *view.View, edit Edit, by string) error {
	path, text := edit.Source.Path, cluster.Text(edit.Source.Text)
	intent := cluster.Intent{ID: edit.Source.ID, Home: edit.Source.Home, Cleared: fresh(v)}
	service := v.Service(path)
	switch {
	case service == nil && edit.Replaces != "":
		return ErrOutdated
	case service == nil:
		saved := edit.Saved
		intent.Frozen, intent.Stopped = saved.Frozen, saved.Stopped
		intent.StandbyStopped, intent.StoppedResources = saved.StandbyStopped, saved.StoppedResources
	case service.Intent.Deleting:
		return errors.New("the service is being deleted; wait for that, or run `holdfast abort`")
	case service.Intent.Provisioning != nil && service.Text != text:
		return underWay(string(service.Intent.Provisioning.Kind))
	case service.Text == text && !edit.Adopt:
		return nil
	case service.Text != text && service.Text != edit.Replaces:
		return ErrOutdated
	default:
		intent = service.Intent
	}
	intent.Probe = fresh(v)
	if service == nil || service.Text != text {
		intent.Revision, intent.AppliedBy, intent.AppliedAt = intent.Revision+1, by, edit.At
		c.Ops = append(c.Ops, kv.Put(kv.FileKey(path), text))
	}
	if edit.Adopt {
		start, before := Action{Verb: Start, Adopt: true, By: by}, intent
		intent.Stopped = false
		if err := start.request(v, &intent, cluster.RequestStart, nil); err != nil {
			return err
		}
		c.beginAction(v, cluster.Subject{Service: path}, start, &before, &intent)
	}
	c.writeIntent(v, path, &intent, by, fmt.Sprintf("applied revision %d", intent.Revision))
	return nil
}

// Batches splits edits, in order, into as few as fit one transaction each.
func Batches(edits []Edit, maxOps, maxBytes int) [][]Edit {
	var batches [][]Edit
	ops, size := 0, 0
	for _, edit := range edits {
		needed := []kv.Op{{Record: cluster.Text(edit.Source.Text)}, {Record: &cluster.Intent{}}}
		if edit.Adopt {
			needed = append(needed, kv.Op{Record: &cluster.Operations{Latest: make([]cluster.Operation, keptOperations)}})
		} else if cluster.Text(edit.Source.Text) == edit.Replaces {
			needed = nil
		}
		if len(batches) == 0 || ops+len(needed) > maxOps || size+kv.Size(needed) > maxBytes {
			batches, ops, size = append(batches, nil), 0, 0
		}
		last := len(batches) - 1
		batches[last], ops, size = append(batches[last], edit), ops+len(needed), size+kv.Size(needed)
	}
	return batches
}

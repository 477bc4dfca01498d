package command

import (
	"github.com/holdfast-ha/holdfast/core/cluster"
	"github.com/holdfast-ha/holdfast/core/spec"
	"github.com/holdfast-ha/holdfast/core/store"
	"github.com/holdfast-ha/holdfast/core/view"
)

// Present describes the stored version of a service's file or, for "", of cluster.conf.
// Its number is 0 if there is none.
func Present(v *view.View, path spec.Path) (cluster.Revision, cluster.Text) {
	if path == "" {
		if revision, ok := v.Entry(store.SettingsRevisionKey).Record.(*cluster.Revision); ok {
			return *revision, v.SettingsText()
		}
	} else if service := v.Service(path); service != nil {
		intent := service.Intent
		return cluster.Revision{Number: intent.Revision, AppliedBy: intent.AppliedBy, AppliedAt: intent.AppliedAt}, service.Text
	}
	return cluster.Revision{}, ""
}

// Archive copies the stored version of a file to the history, ahead of an edit.
// The two together might not fit one transaction.
func Archive(path spec.Path) Command {
	return func(v *view.View) (Change, error) {
		revision, text := Present(v, path)
		if revision.Number == 0 {
			return Change{}, nil
		}
		unchanged := v.Entry(store.IntentKey(path)).Unchanged()
		if path == "" {
			unchanged = v.Entry(store.SettingsRevisionKey).Unchanged()
		}
		about, file := store.RevisionKeys(path, revision.Number)
		return Change{Ops: []store.Op{unchanged, store.Put(about, &revision), store.Put(file, text)}}, nil
	}
}

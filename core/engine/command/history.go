package command

import (
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Present describes the stored version of a service's file or, for "", of cluster.conf.
// Its number is 0 if there is none.
func Present(v *view.View, path spec.Path) (cluster.Revision, cluster.Text) {
	if path == "" {
		if revision, ok := v.Entry(kv.SettingsRevisionKey).Record.(*cluster.Revision); ok {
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
		unchanged := v.Entry(kv.IntentKey(path)).Unchanged()
		if path == "" {
			unchanged = v.Entry(kv.SettingsRevisionKey).Unchanged()
		}
		about, file := kv.RevisionKeys(path, revision.Number)
		return Change{Ops: []kv.Op{unchanged, kv.Put(about, &revision), kv.Put(file, text)}}, nil
	}
}

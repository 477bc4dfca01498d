// Package command turns what operators ask for into changes of the cluster's
// records. It does no I/O.
package command

import (
	"fmt"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Command works a change out from a view. It is called again, with a later view,
// if another writer got there first.
type Command func(*view.View) (Change, error)

// Change is what a command writes. One without Ops has nothing to do.
type Change struct {
	Ops    []kv.Op
	Events []cluster.Event
	// Intents are those that it writes, by service.
	Intents map[spec.Path]*cluster.Intent
	// Operations are those that it begins, or that were under way already.
	Operations map[cluster.Subject]cluster.Operation
}

// maxSlotChecks keeps a change of a wide flex service within one transaction.
const maxSlotChecks = 16

// SlotsUnchanged requires that no slot of a service has changed hands, or come to be.
func SlotsUnchanged(v *view.View, service *view.Service) []kv.Op {
	var ops []kv.Op
	for number := 0; number < maxSlotChecks; number++ {
		entry := v.Entry(kv.SlotKey(service.Path, number))
		if ops = append(ops, entry.Unchanged()); entry.Record == nil {
			break
		}
	}
	return ops
}

// Find returns a service, or an error that names it.
func Find(v *view.View, path spec.Path) (*view.Service, error) {
	if service := v.Service(path); service != nil {
		return service, nil
	}
	return nil, noSuchService(path)
}

func noSuchService(path spec.Path) error {
	return fmt.Errorf("there is no service %s; `holdfast status` lists them", path)
}

// fresh is higher than any counter of an intent, even of a deleted namesake's.
func fresh(v *view.View) uint64 { return uint64(v.Token()) }

func (c *Change) writeIntent(v *view.View, path spec.Path, intent *cluster.Intent, by, message string) {
	if c.Intents == nil {
		c.Intents = map[spec.Path]*cluster.Intent{}
	}
	c.Intents[path] = intent
	c.Ops = append(c.Ops, v.Entry(kv.IntentKey(path)).Replace(intent))
	c.Events = append(c.Events, cluster.Event{Kind: cluster.EventCommand, Service: string(path), Message: message, By: by})
}

package command

import (
	"errors"
	"fmt"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

// ErrOtherReaders refuses a secret that was encrypted before the allow list last changed.
var ErrOtherReaders = errors.New("the allow list has changed meanwhile")

// CatchUp changes nothing. Once it has landed, the view shows all that any node had written before it.
func CatchUp(v *view.View) (Change, error) {
	return Change{Ops: []kv.Op{v.Entry(kv.EditsKey).Unchanged()}}, nil
}

// SetValue stores a value in place of the one that its caller has seen, which may be nil.
func SetValue(value, replaces *cluster.Value) Command {
	return func(v *view.View) (Change, error) {
		if err := v.Require(spec.Level2, "a "+value.Name.Kind().Noun()); err != nil {
			return Change{}, err
		}
		switch present := v.Value(value.Name); {
		case present == nil && replaces != nil, present != nil && !present.SameAs(replaces):
			return Change{}, ErrOutdated
		case value.Secret() && value.Readers != cluster.ReadersOf(v.Allowed()).Digest():
			return Change{}, ErrOtherReaders
		}
		message := fmt.Sprintf("set %s, revision %d", value.Name.Describe(), value.Revision)
		return Change{
			Ops:    []kv.Op{v.Entry(kv.ValueKey(value.Name)).Replace(value)},
			Events: []cluster.Event{{Kind: cluster.EventCommand, Message: message, By: value.SetBy}},
		}, nil
	}
}

// DeleteValue does nothing about one that is not set.
func DeleteValue(name valuefile.Name, by string) Command {
	return func(v *view.View) (Change, error) {
		if v.Value(name) == nil {
			return Change{}, nil
		}
		return Change{
			Ops:    v.Entry(kv.ValueKey(name)).Remove(),
			Events: []cluster.Event{{Kind: cluster.EventCommand, Message: "deleted " + name.Describe(), By: by}},
		}, nil
	}
}

// Reencrypted stores secrets that have been encrypted for the present allow list. It passes
// over those that have been changed, deleted or encrypted by another node meanwhile.
func Reencrypted(values []*cluster.Value) Command {
	return func(v *view.View) (Change, error) {
		var change Change
		readers := cluster.ReadersOf(v.Allowed()).Digest()
		for _, value := range values {
			if present := v.Value(value.Name); value.SameAs(present) && value.Readers == readers && present.Readers != readers {
				change.Ops = append(change.Ops, v.Entry(kv.ValueKey(value.Name)).Replace(value))
			}
		}
		return change, nil
	}
}

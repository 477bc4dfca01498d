package command

import (
	"fmt"
	"maps"
	"reflect"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// CheckNode refuses a name that is not on the allow list.
func CheckNode(v *view.View, name string) error {
	if v.Entry(kv.AllowedKey(name)).Record == nil {
		return fmt.Errorf("%s is not a node of this cluster; `holdfast node list` shows them", name)
	}
	return nil
}

func nodeEvent(by, format, node string) []cluster.Event {
	return []cluster.Event{{Kind: cluster.EventCommand, Message: fmt.Sprintf(format, node), By: by}}
}

// Allow puts a node on the allow list, or gives one that is not running a new key.
func Allow(name, key, by string) Command {
	return func(v *view.View) (Change, error) {
		if err := spec.CheckName(name); err != nil {
			return Change{}, err
		}
		entry, allowed := v.Entry(kv.AllowedKey(name)), &cluster.Allowed{Node: name, Key: key}
		for _, other := range v.Allowed() {
			if other.Key == key && other.Node != name {
				return Change{}, fmt.Errorf("that is the key of %s; "+
					"a machine cloned from it needs an empty state directory, to make its own", other.Node)
			}
			allowed.Order = max(allowed.Order, other.Order+1)
		}
		if earlier, ok := entry.Record.(*cluster.Allowed); ok {
			if earlier.Key == key {
				return Change{}, nil
			}
			if member, joined := v.Live.Member(name); joined && member.Live() {
				return Change{}, fmt.Errorf("%s is a live member with another key; stop its agent first", name)
			}
			allowed.Order = earlier.Order
		}
		return Change{Ops: []kv.Op{entry.Replace(allowed)}, Events: nodeEvent(by, "node allow %s", name)}, nil
	}
}

// NodeVerb is a command on a node.
type NodeVerb string

// The verbs for nodes.
const (
	NodeFreeze NodeVerb = "freeze"
	// NodeThaw undoes a drain too.
	NodeThaw    NodeVerb = "thaw"
	NodeDrain   NodeVerb = "drain"
	NodeUndrain NodeVerb = "undrain"
	// These two are carried out by the node that takes the command, which keeps their outcomes with [NodeVerb.Ended].
	NodeFence       NodeVerb = "fence"
	NodeConfirmDown NodeVerb = "confirm-down"
)

// Proved is the message of a `node fence` or `node confirm-down` that is done.
func (verb NodeVerb) Proved() string {
	if verb == NodeFence {
		return "fenced"
	}
	return "confirmed down"
}

// Ended keeps the outcome of a `node fence` or `node confirm-down`. It goes in the transaction that records the proof.
func (verb NodeVerb) Ended(v *view.View, name, by string, began time.Time, failure error) []kv.Op {
	operation := cluster.Operation{Verb: string(verb), Command: "node " + string(verb), By: by, Began: began, Progress: done(verb.Proved())}
	if failure != nil {
		operation.End(failed(failure.Error(), ""))
	}
	var change Change
	change.begin(v, cluster.Subject{Node: name}, operation, func(cluster.Operation) bool { return false })
	return change.Ops
}

// On returns the command that applies the verb to a node.
func (verb NodeVerb) On(name, by string) Command { return verb.on(name, by, nil) }

func (verb NodeVerb) on(name, by string, stranded []spec.Path) Command {
	return func(v *view.View) (Change, error) {
		operation := cluster.Operation{Verb: string(verb), Command: "node " + string(verb), By: by}
		if len(stranded) > 0 {
			operation.Command += " --force"
		}
		change, err := changeNode(name, by, operation.Command+" %s", func(intent *cluster.NodeIntent) error {
			switch verb {
			case NodeFreeze:
				intent.Frozen, operation.Progress = true, done("frozen")
			case NodeDrain:
				intent.Drained, operation.Progress, operation.Goal = true, waiting(""), drainGoal(v, name, operation.Command, stranded)
			case NodeUndrain:
				intent.Drained, operation.Progress = false, undrained(name, intent.Frozen)
			case NodeThaw:
				intent.Frozen, intent.Drained, operation.Progress, operation.Goal = false, false, waiting(""), &cluster.Goal{}
			default:
				return fmt.Errorf("%q is not a command", verb)
			}
			return nil
		})(v)
		if err != nil {
			return Change{}, err
		}
		if len(change.Ops) == 0 {
			change.Ops = []kv.Op{v.Entry(kv.NodeIntentKey(name)).Unchanged()} // it may look so only because the view lags
		}
		change.begin(v, cluster.Subject{Node: name}, operation, func(earlier cluster.Operation) bool {
			if NodeVerb(earlier.Verb) == NodeThaw {
				return verb == NodeFreeze
			}
			return verb == NodeThaw || verb == NodeUndrain
		})
		return change, nil
	}
}

var labelPattern = lazyregexp.New(`^([a-z0-9][a-z0-9._-]{0,62})(?:=([[:alnum:]._:/-]{1,63})|-)$`)

// Label sets a node's labels, given as KEY=VALUE, and removes those given as KEY-.
func Label(name string, labels []string, by string) Command {
	message := "node label %s " + strings.ReplaceAll(strings.Join(labels, " "), "%", "%%")
	return changeNode(name, by, message, func(intent *cluster.NodeIntent) error {
		changed := map[string]string{}
		maps.Copy(changed, intent.Labels)
		for _, label := range labels {
			key, value, _ := strings.Cut(label, "=")
			parts := labelPattern.FindStringSubmatch(strings.ToLower(key) + label[len(key):])
			switch {
			case parts == nil:
				return fmt.Errorf("%q is not a label: write KEY=VALUE in letters, digits, '.', '_' and '-', or KEY- to remove one", label)
			case value == "":
				delete(changed, parts[1])
			default:
				changed[parts[1]] = value
			}
		}
		if intent.Labels = changed; len(changed) == 0 {
			intent.Labels = nil
		}
		return nil
	})
}

func changeNode(name, by, message string, change func(*cluster.NodeIntent) error) Command {
	return func(v *view.View) (Change, error) {
		if err := CheckNode(v, name); err != nil {
			return Change{}, err
		}
		intent := v.NodeIntent(name)
		if err := change(&intent); err != nil || reflect.DeepEqual(intent, v.NodeIntent(name)) {
			return Change{}, err
		}
		ops := []kv.Op{v.Entry(kv.NodeIntentKey(name)).Replace(&intent)}
		return Change{Ops: ops, Events: nodeEvent(by, message, name)}, nil
	}
}

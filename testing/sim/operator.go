package sim

import (
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// anyAgent is one that could take a command, or nil.
func (w *world) anyAgent() *agent {
	first := w.random.IntN(len(w.machines))
	for i := range w.machines {
		if a := w.machines[(first+i)%len(w.machines)].agent; a != nil && !a.frozen && a.epoch() != 0 {
			return a
		}
	}
	return nil
}

func (w *world) submit(what string, c command.Command) {
	if a := w.anyAgent(); a != nil {
		w.tell("operator", "on %s: %s", a.name, what)
		a.node.Submit(c, func(_ command.Change, err error) {
			if err != nil {
				w.tell("operator", "%s: %v", what, err)
			}
		})
	}
}

func (w *world) act(action command.Action, path spec.Path) {
	w.submit(fmt.Sprint(action, " ", path), action.On(path))
}

// apply stores a file without the checks of the real command, so that two services
// may well ask for one claim. The slots must still keep them apart.
func (w *world) apply(s *service) {
	source := s.source()
	what := fmt.Sprintf("apply %s with address %s, disk %q, program %s", s.path, s.address, s.disk, s.program)
	w.submit(what, func(v *view.View) (command.Change, error) {
		edit := command.Edit{Source: source}
		if stored := v.Service(s.path); stored != nil {
			edit.Replaces = stored.Text
		}
		return command.Apply([]command.Edit{edit}, "operator")(v)
	})
}

// meddle is an operator's command at a bad moment.
func (w *world) meddle() {
	s, m := oneOf(w, w.setup.services...), oneOf(w, w.machines...)
	switch w.random.IntN(10) {
	case 9:
		w.contendForDisk()
	case 0, 1:
		edited := *s
		switch w.random.IntN(3) {
		case 0:
			edited.address = oneOf(w, "a1", "a2", "a3")
		case 1:
			edited.program = oneOf(w, "v1", "v2")
		default:
			if s.replication != "" {
				w.editReplication(&edited)
			} else if !s.flex {
				edited.disk = oneOf(w, "", "d1", "d2")
				w.setup.failuresExpected = w.setup.failuresExpected || edited.disk != "" && edited.disk != s.disk
			}
		}
		w.apply(&edited)
	case 2:
		verb := oneOf(w, command.NodeDrain, command.NodeFreeze, command.NodeThaw)
		w.submit(fmt.Sprint("node ", verb, " ", m.name), verb.On(m.name, "operator"))
	case 3:
		w.act(command.Action{Verb: command.Switch, To: oneOf(w, "", m.name)}, s.path)
	case 6:
		w.act(command.Action{Verb: oneOf(w, command.Start, command.Switch), To: m.name, AcceptDataLoss: w.chance(0.3)}, s.path)
	case 5:
		w.act(command.Action{Verb: oneOf(w, command.Provision, command.Unprovision, command.Purge, command.Sync), Confirmed: true}, s.path)
	case 4:
		verb := oneOf(w, command.Start, command.Stop, command.Restart)
		w.act(command.Action{Verb: verb, Parts: command.Parts{IDs: []string{oneOf(w, "ip", "app#1")}}}, s.path)
	default:
		w.act(command.Action{Verb: oneOf(w, command.Start, command.Start, command.Stop, command.Restart, command.Giveback,
			command.Freeze, command.Thaw, command.Clear, command.Abort, command.Delete)}, s.path)
	}
}

// intervene is `node fence`, or a `node confirm-down` that tells the truth.
func (w *world) intervene() {
	a, m := w.anyAgent(), oneOf(w, w.machines...)
	done := func(err error) { w.tell("operator", "about %s: %v", m.name, err) }
	switch {
	case a == nil:
	case !m.on():
		w.tell("operator", "on %s: node confirm-down %s", a.name, m.name)
		a.node.ConfirmDown(m.name, "operator", done)
	case w.setup.devices:
		w.tell("operator", "on %s: node fence %s", a.name, m.name)
		a.node.Fence(m.name, "operator", done)
	}
}

// tidy undoes what operators did, and clears what failing drivers left. It never
// vouches for a node: after faults alone, services must come back unattended.
func (w *world) tidy() {
	a := w.anyAgent()
	if a == nil {
		return
	}
	v := a.node.View()
	for _, m := range w.machines {
		if intent := v.NodeIntent(m.name); intent.Frozen || intent.Drained {
			w.submit("node thaw "+m.name, command.NodeThaw.On(m.name, "operator"))
		}
	}
	for _, s := range w.setup.services {
		switch stored := v.Service(s.path); {
		case stored != nil && stored.Intent.Deleting:
		case stored == nil || string(stored.Text) != s.text():
			w.apply(s)
		case stored.Intent.Frozen:
			w.act(command.Action{Verb: command.Thaw}, s.path)
		case stored.Intent.Request == nil && stored.Intent.Provisioning == nil && s.replication != "" && advises(v, s.path, command.Provision):
			w.act(command.Action{Verb: command.Provision}, s.path)
		case w.setup.copiesWiped && !stored.Intent.Stopped && advises(v, s.path, command.Stop):
			w.act(command.Action{Verb: command.Stop}, s.path) // status then says how to go on
		case stored.Intent.Request == nil && w.setup.copiesWiped && lacksFitCopy(v, s.path) != "":
			w.act(command.Action{Verb: command.Start, To: lacksFitCopy(v, s.path), AcceptDataLoss: true}, s.path)
		case stored.Intent.Request == nil && stored.Intent.Provisioning == nil &&
			(stored.Intent.Stopped || len(stored.Intent.StoppedResources) > 0):
			w.act(command.Action{Verb: command.Start}, s.path)
		}
		if stored := v.Service(s.path); stored != nil && w.setup.failuresExpected && needsClear(stored) {
			w.act(command.Action{Verb: command.Clear}, s.path)
		}
	}
}

// lacksFitCopy names the node on which status advises accepting a loss of data, if it does.
func lacksFitCopy(v *view.View, path spec.Path) string {
	if wait := placement.Explain(v.Input(), path).Decision.Wait; wait != nil {
		if words := strings.Fields(wait.Remedy); slices.Contains(words, "--accept-data-loss") {
			return words[len(words)-2]
		}
	}
	return ""
}

// advises reports whether status names a command on the service as the remedy.
func advises(v *view.View, path spec.Path, verb command.Verb) bool {
	wait := placement.Explain(v.Input(), path).Decision.Wait
	return wait != nil && wait.Remedy == "holdfast "+string(verb)+" "+string(path)
}

func needsClear(stored *view.Service) bool {
	for _, report := range stored.Instances {
		if report.Phase == cluster.StartFailed || report.Phase == cluster.StopFailed ||
			slices.ContainsFunc(report.Failures, func(f cluster.Failure) bool { return f.Final && f.Cleared >= stored.Intent.Cleared }) {
			return true
		}
	}
	return stored.Intent.Failed != ""
}

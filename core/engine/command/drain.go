package command

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

const (
	// maxNamed is how many services a message names.
	maxNamed = 5
	// maxMovingBytes keeps a drain's operation well within one key.
	maxMovingBytes = 64 << 10
)

// Drain returns the command that drains a node. Without force, it refuses if that would leave a service running nowhere.
// It plays the whole drain through placement, which takes too long for the goroutine that keeps the lease.
func Drain(v *view.View, name, by string, force bool) (Command, error) {
	if err := CheckNode(v, name); err != nil {
		return nil, err
	}
	input := v.Input()
	node, forecast := input.FindNode(name), placement.Simulate(input, placement.Change{Drain: []string{name}})
	before := placement.Summarize(input)
	var stranded []spec.Path
	var lines []string
	for i, service := range input.Services {
		path := service.Path
		after, found := slices.BinarySearchFunc(forecast.Services, path, func(s placement.Summary, path spec.Path) int {
			return cmp.Compare(s.Path, path)
		})
		atStake := len(before[i].RunningOn) > 0 || leaves(service, node) && !halfDone(service, node)
		if !atStake || !wanted(service) || !found || len(forecast.Services[after].RunningOn) > 0 {
			continue
		}
		if stranded = append(stranded, path); len(lines) < maxNamed {
			lines = append(lines, "\n  "+string(path)+": "+whyStranded(path, name, forecast.Unmet))
		}
	}
	if len(stranded) > 0 && !force {
		return nil, fmt.Errorf("draining %s would leave %s running nowhere, so nothing was changed:%s\n"+
			"To drain it all the same, run `holdfast node drain %[1]s --force`", name, named(stranded), strings.Join(lines, ""))
	}
	return NodeDrain.on(name, by, stranded), nil
}

// whyStranded turns the forecast's remedy, which is for after the drain, into one for before it.
func whyStranded(path spec.Path, node string, forecast []placement.Unmet) string {
	unmet := placement.Unmet{Reason: "nothing would start it"}
	if i := slices.IndexFunc(forecast, func(u placement.Unmet) bool { return u.Service == path }); i >= 0 {
		unmet = forecast[i]
	}
	if unmet.Remedy == "" || unmet.Remedy == "holdfast node undrain "+node {
		return unmet.Reason + "; see `holdfast explain " + string(path) + "`"
	}
	return unmet.Reason + "; first run `" + strings.Replace(unmet.Remedy, "start "+string(path), "switch "+string(path), 1) + "`"
}

func wanted(service *placement.Service) bool {
	return !service.Intent.Stopped && !service.Intent.Deleting
}

// halfDone reports whether a start or a stop has failed on the node, and left the service neither up nor free to move.
func halfDone(service *placement.Service, node placement.Node) bool {
	report := service.CurrentReport(node)
	return report != nil && (report.Phase == cluster.StartFailed || report.Phase == cluster.StopFailed)
}

// leaves reports whether the node holds the service, or has given it up for its present drain and nobody has taken it since.
func leaves(service *placement.Service, node placement.Node) bool {
	return slices.ContainsFunc(service.Slots, func(slot *cluster.Slot) bool {
		return slot.Owner == node.Name && (slot.Held() && node.Live() || node.Drained && slot.Released == cluster.ReleaseDrained)
	})
}

// drainGoal is that of the same command, if one is still under way.
func drainGoal(v *view.View, name, command string, stranded []spec.Path) *cluster.Goal {
	record, _ := withOutcomes(v, cluster.Subject{Node: name})
	for _, earlier := range record.Latest {
		if earlier.Goal != nil && earlier.Command == command {
			return earlier.Goal
		}
	}
	node, drain, size := v.InputOf().FindNode(name), &cluster.Drain{Stranded: stranded}, 0
	for service := range v.Services {
		if _, excused := slices.BinarySearch(stranded, service.Path); !excused && leaves(&service.Service, node) {
			drain.Moving, size = append(drain.Moving, service.Path), size+len(service.Path)
		}
	}
	if size > maxMovingBytes {
		drain.Moving, drain.Many = nil, true
	}
	return &cluster.Goal{Drain: drain}
}

func undrained(name string, frozen bool) cluster.Progress {
	if frozen {
		return done("undrained, but still frozen; `holdfast node thaw " + name + "` lets it take services")
	}
	return done("undrained, so it takes services again; `holdfast giveback SERVICE` moves one back")
}

// drain is done once the node holds nothing and what it held is up elsewhere. It fails once all that is left is stuck.
func (j judge) drain(name string, goal *cluster.Drain) cluster.Progress {
	node := j.FindNode(name)
	if !node.Drained {
		return takenBack
	}
	var leaving, arriving, down, stranded []spec.Path
	var first cluster.Progress
	for _, service := range j.Services {
		path := service.Path
		_, moving := slices.BinarySearch(goal.Moving, path)
		_, excused := slices.BinarySearch(goal.Stranded, path)
		var progress cluster.Progress
		switch {
		case service.HeldBy(name) != nil:
			if progress = j.departure(service, node); progress.State == cluster.Waiting {
				leaving = append(leaving, path)
			}
		case !wanted(service):
		case excused && len(j.Owners(path)) == 0:
			stranded = append(stranded, path)
		case moving || goal.Many && service.Lists(node) && service.Policy.Orchestrate == spec.OrchestrateHA:
			if progress = j.arrival(service); progress.State == cluster.Waiting {
				arriving = append(arriving, path)
			}
		}
		if progress.State == cluster.Failed {
			down, first = append(down, path), cmp.Or(first, progress)
		}
	}
	ending := "; it takes no services until `holdfast node undrain " + name + "`"
	switch {
	case len(leaving) > 0:
		return waiting("giving up " + named(leaving))
	case len(arriving) > 0:
		return waiting("waiting for " + named(arriving) + " to come up elsewhere")
	case len(down) == 0 && j.leavingPair(node):
		return waiting("waiting for its partner to run Consul alone")
	case len(down) > 1:
		first.Message += "; also not moved: " + named(down[1:])
		fallthrough
	case len(down) > 0:
		return failed(first.Message+"; the drain stays in force until `holdfast node undrain "+name+"`", first.Remedy)
	case len(stranded) > 0:
		return done("drained, which leaves " + named(stranded) + " running nowhere" + ending)
	}
	return done("drained" + ending)
}

// leavingPair reports whether a drained node is still needed for the quorum of a partner that can do without it.
func (j judge) leavingPair(node placement.Node) bool {
	return node.Live() && slices.ContainsFunc(j.Nodes, func(other placement.Node) bool {
		return (other.Partner.Node == node.Name || node.Partner.Node == other.Name) && other.State == cluster.Active && !other.Drained
	})
}

// departure judges a service that a drained node still holds.
func (j judge) departure(service *placement.Service, node placement.Node) cluster.Progress {
	failure, stuck := j.stuckOn(service, node)
	if service.Policy == nil && !stuck {
		failure, stuck = failed("its file cannot be read", "holdfast config edit "+string(service.Path)), true
	}
	if !stuck {
		return waiting("")
	}
	return failed(fmt.Sprintf("it still holds %s: %s", service.Path, failure.Message), failure.Remedy)
}

// arrival judges a service that has left a drained node. One instance of a flex service is enough, if no more can start.
func (j judge) arrival(service *placement.Service) cluster.Progress {
	path := string(service.Path)
	decision := cmp.Or(j.plan.Of(service.Path), &placement.Decision{})
	stuck, up, sick := decision.Wait != nil && (decision.Wait.Stuck || awaitsCondition(service, decision.Wait)), false, ""
	for _, owner := range j.Owners(service.Path) {
		report := service.CurrentReport(j.FindNode(owner))
		switch {
		case report == nil || report.Token != service.HeldBy(owner).Token || report.Phase != cluster.Running:
			if !stuck {
				return waiting("")
			}
		case placement.Available(report) || len(service.Intent.StoppedResources) > 0:
			up = true
		default:
			sick = fmt.Sprintf("%s has started on %s, but its status there is %s", path, owner, report.Avail)
		}
	}
	switch {
	case len(decision.Starts) > 0 || decision.Wait != nil && !stuck && !up:
		return waiting("")
	case up:
		return done("")
	case sick != "":
		return failed(sick, "holdfast status "+path)
	case stuck:
		return failed(path+" has not come up elsewhere: "+decision.Wait.Reason, decision.Wait.Remedy)
	}
	return failed(path+" runs nowhere, and nothing starts it by itself", "holdfast start "+path)
}

// awaitsCondition reports whether a wait is for what a node lacks. That ends by itself, but nobody knows when.
func awaitsCondition(service *placement.Service, wait *placement.Wait) bool {
	for _, report := range service.Instances {
		if report.Condition != "" && report.Probe >= service.Intent.Probe && strings.Contains(wait.Reason, report.Condition) {
			return true
		}
	}
	return false
}

func named(paths []spec.Path) string {
	if len(paths) > maxNamed {
		return fmt.Sprintf("%d services", len(paths))
	}
	names := make([]string, len(paths))
	for i, path := range paths {
		names[i] = string(path)
	}
	return strings.Join(names, ", ")
}

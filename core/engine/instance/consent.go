package instance

import (
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// Before an unprovision destroys anything, each of its nodes reports its targets. Every live
// node then looks at what the other services name there, and consents or refuses.

// surveyTimeout bounds each of these steps, and consentTimeout the wait for all of them.
const (
	surveyTimeout  = 2 * time.Minute
	consentTimeout = 3 * surveyTimeout
)

// maxIdentities leaves room in a report for the rest.
const maxIdentities = 1000

// targeting is what an instance has found that an unprovision would destroy.
type targeting struct {
	destroys *cluster.Destruction
	// targeted is what that is for, or the search under way.
	targeted targetKey
	// consentBy is set while the instance waits for answers.
	consentBy boottime.Time
}

type targetKey struct {
	provisioning uint64
	spec         *spec.Instance
}

func unprovisioning(service *view.Service) bool {
	return service.Intent.Provisioning != nil && service.Intent.Provisioning.Kind == cluster.Unprovision
}

// findTargets fills in the instance's part once the service has stopped everywhere.
func (in *instance) findTargets(service *view.Service) {
	s := in.set
	if !unprovisioning(service) || !slices.Contains(service.Intent.Provisioning.Nodes, s.Config.Name) {
		in.targeting = targeting{}
		return
	}
	key := targetKey{service.Intent.Provisioning.ID, in.runner.Spec()}
	if key == in.targeted || !provisioningReady(service) || !in.upToDate(service) || in.runner.Changing() {
		return
	}
	in.targeting = targeting{targeted: key}
	found := &cluster.Destruction{Provisioning: key.provisioning, Error: in.unfit}
	if in.unfit != "" {
		in.destroys = found
		return
	}
	in.addTargets(key, found, key.spec.Resources)
}

// addTargets asks about one resource after another.
func (in *instance) addTargets(key targetKey, found *cluster.Destruction, left []spec.Resource) {
	i := slices.IndexFunc(left, func(r spec.Resource) bool { return r.Unprovision && !r.Disabled && !r.NoAction })
	if i < 0 || found.Error != "" {
		in.destroys = found
		return
	}
	call := port.Call{Kind: port.CallTargets, Resource: &left[i], Timeout: surveyTimeout}
	in.Call(call, func(_ boottime.Time, result port.Result) {
		if in.targeted != key {
			return
		}
		found.Targets, found.Error = append(found.Targets, result.Targets...), failureOf(result)
		if found.Identities() > maxIdentities {
			found.Targets, found.Error = nil, "it has too many volumes and disks to report at once; set unprovision = false on some"
		}
		in.addTargets(key, found, left[i+1:])
	})
}

func failureOf(result port.Result) string {
	if result.Err == nil {
		return ""
	}
	return cluster.Shorten(result.Err.Error())
}

func destructionOn(service *view.Service, node string) *cluster.Destruction {
	report := service.Instances[node]
	if report != nil && report.Destroys != nil && report.Destroys.Provisioning == service.Intent.Provisioning.ID {
		return report.Destroys
	}
	return nil
}

// targetsOf lists those that have been reported so far.
func targetsOf(service *view.Service) (targets []port.NodeTarget) {
	for _, node := range service.Intent.Provisioning.Nodes {
		if destruction := destructionOn(service, node); destruction != nil {
			for _, target := range destruction.Targets {
				targets = append(targets, port.NodeTarget{Node: node, Target: target})
			}
		}
	}
	return targets
}

// question changes with all that an answer rests on, so that a file applied meanwhile is looked at too.
func (s *Services) question(service *view.Service) uint64 {
	hash := fnv.New64a()
	_, _ = fmt.Fprint(hash, service.Path, service.Intent.Provisioning.ID, targetsOf(service), s.view().SettingsText())
	for _, path := range s.view().Paths() {
		_, _ = fmt.Fprint(hash, path, s.view().Service(path).Intent.Revision)
	}
	return hash.Sum64()
}

// consented is false while answers are missing. A refusal ends the provisioning.
func (in *instance) consented(service *view.Service) (consented bool, refusal string) {
	s := in.set
	await := func(node string) (bool, string) {
		if in.consentBy == 0 {
			in.consentBy = s.Now().Add(consentTimeout)
		}
		if in.due(in.consentBy) {
			return false, node + " has not said whether another service needs the data; upgrade its holdfast if that is older"
		}
		return false, ""
	}
	for _, node := range service.Intent.Provisioning.Nodes {
		switch destruction := destructionOn(service, node); {
		case destruction != nil && destruction.Error != "":
			return false, "cannot tell what would be destroyed on " + node + ": " + destruction.Error
		case destruction == nil && !s.follower.IsLive(node):
			return false, node + " has gone meanwhile"
		case destruction == nil:
			return await(node)
		}
	}
	targets := targetsOf(service)
	if len(targets) == 0 {
		return true, ""
	}
	for _, target := range targets {
		for _, r := range s.rivals(service, target.Node, target.Identities) {
			if r.service != in.path {
				return false, target.Refusal(r.String()).Error()
			}
		}
	}
	question := s.question(service)
	for _, member := range s.view().Live.Members {
		if !member.Live() {
			continue
		}
		report, _ := s.view().Entry(kv.NodeReportKey(member.Node)).Record.(*cluster.NodeReport)
		i := -1
		if report != nil {
			i = slices.IndexFunc(report.Consents, func(c cluster.Consent) bool { return c.Question == question })
		}
		if i < 0 {
			return await(member.Node)
		} else if refusal := report.Consents[i].Refusal; refusal != "" {
			return false, refusal
		}
	}
	in.consentBy = 0
	return true, ""
}

// consents are this node's answers, by question. One is nil while its survey is under way.
type consents map[uint64]*cluster.Consent

// Consents answers the present questions as far as it can, and begins the surveys for the rest.
func (s *Services) Consents() (answers []cluster.Consent) {
	earlier, present := s.consents, consents{}
	for _, path := range s.provisionings {
		service := s.view().Service(path)
		if service == nil || !unprovisioning(service) || len(targetsOf(service)) == 0 ||
			slices.ContainsFunc(service.Intent.Provisioning.Nodes, func(node string) bool { return destructionOn(service, node) == nil }) {
			continue
		}
		question := s.question(service)
		answer, asked := earlier[question]
		if present[question] = answer; answer != nil {
			answers = append(answers, *answer)
		} else if !asked {
			s.survey(service, question)
		}
	}
	s.consents = present
	return answers
}

func (s *Services) survey(service *view.Service, question uint64) {
	survey := &port.Survey{Node: s.Config.Name, Targets: targetsOf(service), Facts: s.view().Facts()}
	for _, path := range s.view().Paths() {
		if other := s.view().Service(path); path != service.Path {
			survey.Others = append(survey.Others, s.neighbours(other, slices.Contains(service.Intent.Provisioning.Nodes, s.Config.Name))...)
		}
	}
	for _, path := range slices.Sorted(maps.Keys(s.instances)) {
		if running := s.instances[path].runner; path != service.Path && running.Spec() != nil && !running.Empty() {
			saved := running.Save()
			survey.Others = append(survey.Others, port.Neighbour{Service: path, Node: s.Config.Name, Running: &saved.Spec})
		}
	}
	call := port.Call{Kind: port.CallSurvey, Survey: survey, Timeout: surveyTimeout}
	s.Ports.Host.Call(service.Path, nil, call, func(result port.Result) {
		s.Handle(func() {
			if _, asked := s.consents[question]; asked {
				s.consents[question] = &cluster.Consent{Question: question, Refusal: failureOf(result)}
				s.writer.Review()
			}
		})
	})
}

// neighbours is a service as its file is for this node. A node that is down cannot say
// where its paths lead, so the nodes that would destroy take those for their own.
func (s *Services) neighbours(other *view.Service, destroying bool) (found []port.Neighbour) {
	file, nodes := other.File, []string{s.Config.Name}
	if file == nil {
		file, _ = config.Parse(other.Source(other.Text)) // as much as can be read
	}
	if other.Policy != nil {
		nodes = slices.Concat(other.Policy.Nodes, other.Policy.DRPNodes)
	}
	for _, node := range nodes {
		if node == s.Config.Name || destroying && !s.follower.IsLive(node) {
			found = append(found, port.Neighbour{Service: other.Path, Node: node, File: file})
		}
	}
	return found
}

// Instances lists the services of this node.
func (s *Services) Instances() (all []*spec.Instance) {
	for _, path := range slices.Sorted(maps.Keys(s.instances)) {
		if instance := s.instances[path].runner.Spec(); instance != nil {
			all = append(all, instance)
		}
	}
	return all
}

// Package admission checks files against the stored ones, says what they would change, and stores them.
package admission

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

// ClusterName stands for cluster.conf where a service is named.
const ClusterName = "cluster"

// Stored is the configuration that new files are checked against. It is empty without a cluster.
type Stored struct {
	services
	// view is nil for a saved cluster, and for none.
	view *view.View
	// node is the home of new services.
	node         string
	facts        config.Facts
	factsVersion uint64
	settingsText cluster.Text
	editCount    uint64
	levels       view.Levels
	// saved are the intents that new services get from a backup.
	saved map[spec.Path]cluster.Intent
}

// StoredIn is the configuration in a frozen view, for the agent of a node.
func StoredIn(v *view.View, node string) Stored {
	return Stored{
		services: v, view: v, node: node, levels: v.Levels(),
		facts: v.Facts(), factsVersion: v.FactsVersion(), settingsText: v.SettingsText(), editCount: command.EditCount(v),
	}
}

// WithManagedConsul is for a cluster in which two nodes form a pair.
func (s Stored) WithManagedConsul() Stored {
	s.facts.Pair = s.view.Partner(s.node) != nil
	return s
}

// Facts are what the stored files can see of the cluster.
func (s Stored) Facts() config.Facts { return s.facts }

// services are those of a view, or a [serviceList].
type services interface {
	// Service returns nil for one that is not stored.
	Service(spec.Path) *view.Service
	// Services yields them by path.
	Services(yield func(*view.Service) bool)
}

// serviceList is sorted by path.
type serviceList []*view.Service

func (l serviceList) Services(yield func(*view.Service) bool) { slices.Values(l)(yield) }

func (l serviceList) Service(path spec.Path) *view.Service {
	i, found := slices.BinarySearchFunc(l, path, func(s *view.Service, path spec.Path) int { return cmp.Compare(s.Path, path) })
	if found {
		return l[i]
	}
	return nil
}

// proposal is a set of files, checked together.
type proposal struct {
	// edits begin with cluster.conf, if it is among them.
	edits []command.Edit
	files map[spec.Path]*config.File
	// facts are as they would be afterwards.
	facts           config.Facts
	changesSettings bool
	problems        config.Problems
}

func (p *proposal) refuse(file string, err error) {
	p.problems = append(p.problems, config.Problem{File: file, Message: strings.TrimPrefix(err.Error(), file+": ")})
}

// PathOf is empty for cluster.conf.
func PathOf(file *agentv1.File) (spec.Path, error) {
	switch {
	case strings.EqualFold(file.GetService(), ClusterName):
		return "", nil
	case file.GetService() != "":
		return spec.ParsePath(file.GetService())
	case strings.EqualFold(filepath.Base(file.GetName()), spec.ClusterFileName):
		return "", nil
	}
	return spec.PathOfFile(file.GetName())
}

// Validate checks files without a cluster. A cluster.conf among them is used.
func Validate(ctx context.Context, files []*agentv1.File, drivers config.Drivers) report.Validation {
	p, _ := Stored{services: serviceList{}}.check(ctx, files, drivers, &index{})
	return report.NewValidation(p.problems)
}

// check fails only with [command.ErrOutdated]. What is wrong with the files is in the proposal.
func (s Stored) check(ctx context.Context, files []*agentv1.File, drivers config.Drivers, known *index) (*proposal, error) {
	p := &proposal{facts: s.facts, files: map[spec.Path]*config.File{}}
	var changed []*config.File
	var outdated error
	for _, file := range files {
		path, err := PathOf(file)
		if err != nil {
			p.refuse(file.GetName(), err)
			continue
		}
		edit := s.editOf(path, file)
		if file.Replaces != nil && cluster.Text(file.GetReplaces()) != edit.Replaces {
			outdated = fmt.Errorf("%s: %w", file.GetName(), command.ErrOutdated)
		}
		if path == "" {
			p.takeSettings(edit)
			continue
		}
		parsed, _ := config.Parse(edit.Source) // Check repeats the problems
		p.edits, p.files[path], changed = append(p.edits, edit), parsed, append(changed, parsed)
	}
	if outdated != nil {
		return p, outdated
	}
	if p.changesSettings {
		p.problems = append(p.problems, p.facts.Cluster.CheckLevel(p.facts, s.levels.Require)...)
	}
	for _, file := range changed {
		p.problems = append(p.problems, file.CheckLevel(p.facts, s.levels.Require)...)
	}
	var others []*config.File
	if p.changesSettings {
		for service := range s.Services {
			if service.File != nil && p.files[service.Path] == nil {
				others = append(others, service.File)
			}
		}
	}
	if len(others) > 0 {
		p.problems = append(p.problems, s.checkAll(ctx, p, changed, others, drivers)...)
	} else {
		known.update(ctx, s, p.files, drivers)
		p.problems = append(p.problems, config.Check(ctx, p.facts, changed, known.related(s, p), drivers, known.held)...)
	}
	return p, nil
}

func (s Stored) editOf(path spec.Path, file *agentv1.File) command.Edit {
	edit := command.Edit{Source: config.Source{Path: path, FileName: file.GetName(), Text: string(file.GetText())}}
	switch service := s.Service(path); {
	case path == "":
		edit.Replaces = s.settingsText
	case service != nil:
		edit.Source.ID, edit.Source.Home, edit.Replaces = service.Intent.ID, service.Intent.Home, service.Text
	case s.saved != nil:
		edit.Source.ID, edit.Source.Home = s.saved[path].ID, s.saved[path].Home
	default:
		edit.Source.ID, edit.Source.Home = uuid.NewString(), s.node
	}
	return edit
}

func (p *proposal) takeSettings(edit command.Edit) {
	name := edit.Source.FileName
	if len(p.edits) > 0 && p.edits[0].Source.Path == "" {
		p.refuse(name, fmt.Errorf("the cluster is also configured by %s", p.edits[0].Source.FileName))
		return
	}
	file, problems := config.ParseCluster(name, edit.Source.Text)
	p.facts.Cluster, p.changesSettings = file, cluster.Text(edit.Source.Text) != edit.Replaces
	_, more := file.Settings(p.facts)
	p.edits, p.problems = slices.Insert(p.edits, 0, edit), slices.Concat(p.problems, problems, more)
}

// checkAll has the stored files checked too, and keeps the errors that a new cluster.conf brings them.
func (s Stored) checkAll(ctx context.Context, p *proposal, changed, others []*config.File, drivers config.Drivers) config.Problems {
	const mark = " (as stored)"
	marked := make([]*config.File, len(others))
	for i, file := range others {
		source := file.Source()
		source.FileName = string(source.Path) + ".conf" + mark
		marked[i], _ = config.Parse(source)
	}
	ofStored := func(problem config.Problem) bool { return strings.HasSuffix(problem.File, mark) }
	problems := config.Check(ctx, p.facts, slices.Concat(marked, changed), nil, drivers, nil)
	problems = slices.DeleteFunc(problems, func(problem config.Problem) bool { return problem.Warning && ofStored(problem) })
	if !slices.ContainsFunc(problems, ofStored) {
		return problems
	}
	before := config.Check(ctx, s.facts, marked, changed, drivers, nil)
	problems = slices.DeleteFunc(problems, func(problem config.Problem) bool { return ofStored(problem) && slices.Contains(before, problem) })
	if slices.ContainsFunc(problems, ofStored) {
		problems = append(problems, config.Problem{
			File: p.edits[0].Source.FileName, Message: "it would make a stored service invalid; change that service first, or in the same apply",
		})
	}
	return problems
}

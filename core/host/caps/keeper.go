// Package caps puts the pg_* keywords in force, on cgroup v2 and v1. Nothing here
// fails a service: a cap that cannot be had draws a warning.
package caps

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/google/renameio/v2"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/prelude"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

// Keeper caps the services of one node. It is safe for concurrent use.
type Keeper struct {
	// ServiceGroup gives a service's process group.
	ServiceGroup func(spec.Path) string
	// V1Roots is from [procgroup.V1Roots].
	V1Roots      map[string]string
	SharedRunDir string
	// Warn is told of each problem once for each version of a service's caps.
	Warn func(service spec.Path, message string)

	// services holds a *service for each spec.Path.
	services sync.Map
}

type service struct {
	keeper *Keeper
	path   spec.Path
	group  string

	mu       sync.Mutex
	instance *spec.Instance
	// inForce is nil for a service that has had no cap since the boot.
	inForce levels
	warned  map[string]bool
}

func (k *Keeper) service(path spec.Path) *service {
	found, _ := k.services.LoadOrStore(path, &service{keeper: k, path: path, group: k.ServiceGroup(path)})
	return found.(*service)
}

// Update takes a service's next version, and applies it to whatever runs.
func (k *Keeper) Update(path spec.Path, instance *spec.Instance) {
	s := k.service(path)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.instance == nil {
		if text, err := os.ReadFile(s.memoryFile()); err == nil {
			_ = json.Unmarshal(text, &s.inForce) // it is replaced in one step
		}
	}
	if s.instance == nil || !reflect.DeepEqual(levelsOf(instance), levelsOf(s.instance)) {
		s.warned = map[string]bool{}
	}
	if s.instance = instance; s.concerned() && (s.inForce != nil || s.runs(top)) {
		s.enforce()
	}
}

// Enforce is called before a resource starts, and again after, which covers a
// change meanwhile and a driver that starts programs in a way of its own.
func (k *Keeper) Enforce(path spec.Path, resourceID string) {
	s := k.service(path)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.instance == nil || !s.concerned() {
		return
	}
	for _, r := range s.instance.Resources {
		if r.ID == resourceID && r.Stage == sdk.StageAddress && r.Caps == nil && r.SubsetGroup == "" && !slices.ContainsFunc(r.Cuts, isGroup) {
			return // clients wait for it, and it runs no program
		}
	}
	s.enforce()
}

func isGroup(cut sdk.Cut) bool { return cut.ProcessGroup != "" }

// Forget removes what was kept for a service that no longer runs.
func (k *Keeper) Forget(path spec.Path) error {
	s := k.service(path)
	k.services.Delete(path)
	var failures error
	for _, c := range controllers {
		if h := s.hierarchy(c); h.v1 && exists(h.dir, ".") {
			failures = errors.Join(failures, procgroup.Open(h.dir).Remove())
		}
	}
	for _, file := range []string{s.programsFile(), s.memoryFile()} {
		if err := os.Remove(file); !errors.Is(err, fs.ErrNotExist) {
			failures = errors.Join(failures, err)
		}
	}
	return failures
}

func (s *service) programsFile() string {
	return program.CapsFile(s.keeper.SharedRunDir, string(s.path))
}

// memoryFile keeps inForce for the next run of the agent.
func (s *service) memoryFile() string {
	return strings.TrimSuffix(s.programsFile(), ".json") + ".levels"
}

func (s *service) concerned() bool { return s.inForce != nil || levelsOf(s.instance).anySet() }

// runs reports whether a level holds a program. Checks and triggers do not count.
func (s *service) runs(level string) bool {
	for group, at := range programGroups(s.instance, s.group) {
		if level == top || at == level || filepath.Dir(at) == level {
			if members, _ := procgroup.Open(group).Pids(); len(members) > 0 {
				return true
			}
		}
	}
	return false
}

func (s *service) hierarchy(c controller) hierarchy {
	if root, mounted := s.keeper.V1Roots[string(c)]; mounted {
		return hierarchy{controller: c, dir: filepath.Join(root, filepath.Base(s.group)), v1: true}
	}
	return hierarchy{controller: c, dir: s.group}
}

func (s *service) enforce() {
	s.inForce = levelsOf(s.instance).after(s.inForce, func(level string) bool { return !s.instance.Uncapped && s.runs(level) })
	groups, entries := programGroups(s.instance, s.group), program.Caps{}
	var v1 []hierarchy
	for _, c := range controllers {
		h := s.hierarchy(c)
		if !h.v1 && !s.mentions(c) {
			continue
		}
		if err := h.prepare(s.inForce); err != nil {
			s.warnOfAll(c, "has no effect: "+err.Error())
			continue
		}
		settings := h.settings(s.inForce, s.warnOfCap)
		h.apply(settings, s.warnOfCap)
		for group, level := range groups {
			entries[group] = append(entries[group], h.entry(level, settings)...)
		}
		if h.v1 {
			v1 = append(v1, h)
		}
	}
	if err := errors.Join(save(s.programsFile(), entries), save(s.memoryFile(), s.inForce)); err != nil {
		s.warn(fmt.Sprintf("programs may be capped only once they have started: %v", err))
	}
	for _, h := range v1 {
		for group, level := range groups {
			if err := h.gather(group, level); err != nil {
				s.warnOfAll(h.controller, fmt.Sprintf("may not hold for %s: %v", filepath.Base(group), err))
			}
		}
	}
	for i := range s.instance.Resources {
		if r := &s.instance.Resources[i]; escapes(s.instance, r, s.group) {
			s.warn(fmt.Sprintf("[%s] is not capped as written, since type %s runs nothing in the resource's process group", r.ID, r.Type))
		}
	}
}

// entry is what a new program writes to come under a level's caps.
func (h hierarchy) entry(level string, settings []setting) (writes []prelude.Write) {
	if h.v1 {
		const writer = "0"
		return []prelude.Write{{File: filepath.Join(h.group(level), procsFile), Value: writer}}
	}
	for _, s := range settings {
		if s.level == level && level != top {
			writes = append(writes, prelude.Write{File: filepath.Join(h.group(level), s.file), Value: s.value})
		}
	}
	return writes
}

func save[T program.Caps | levels](file string, content T) error {
	text, err := json.Marshal(content)
	if err != nil {
		return err
	}
	if old, _ := os.ReadFile(file); slices.Equal(old, text) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	return renameio.WriteFile(file, text, 0o600, renameio.WithTempDir(filepath.Dir(file)))
}

func (s *service) mentions(c controller) bool {
	for _, caps := range s.inForce {
		for name := range caps {
			if controllerOf[name] == c {
				return true
			}
		}
	}
	return false
}

func (s *service) warnOfAll(c controller, problem string) {
	for _, level := range s.inForce.downwards() {
		for _, name := range slices.Sorted(maps.Keys(s.inForce[level])) {
			if controllerOf[name] == c {
				s.warnOfCap(level, name, problem)
			}
		}
	}
}

// warnOfCap is silent about what nobody asked for.
func (s *service) warnOfCap(level string, name spec.CapName, problem string) {
	if _, set := s.inForce[level].Limit(name); set {
		s.warn(fmt.Sprintf("[%s] %s %s", sectionOf(level), name, problem))
	}
}

func (s *service) warn(message string) {
	if !s.warned[message] {
		s.warned[message] = true
		s.keeper.Warn(s.path, message)
	}
}

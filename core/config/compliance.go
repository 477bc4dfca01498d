package config

import (
	"path/filepath"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

const (
	complianceDir = configDir + "/compliance"
	// A report has a line for each module.
	maxModules    = 32
	maxModulePath = 200
)

func (e *evaluator) compliance() *spec.Compliance {
	defaults := e.file.defaults
	modules := e.read(defaults, "comp_modules")
	if modules.text == "" && !e.file.sets("comp_schedule") && !e.file.sets("comp_timeout") {
		return nil
	}
	c := &spec.Compliance{Schedule: e.schedule("comp_schedule"), Timeout: e.positive(e.filled(defaults, "comp_timeout"))}
	for _, name := range []string{"comp_schedule", "comp_timeout"} {
		if e.file.sets(name) && !e.file.sets("comp_modules") {
			e.found.warnf(e.file.placeOf(name), "has no effect without comp_modules")
		}
	}
	words, _ := keyword.ParseWords(modules.text) // read has checked it
	for _, word := range words {
		switch {
		case len(word) > maxModulePath:
			e.found.errorf(modules.at, "a module's path may have at most %d bytes", maxModulePath)
		case strings.ContainsAny(word, "\n\x00") || !filepath.IsAbs(word) && !filepath.IsLocal(word):
			e.found.errorf(modules.at, "%q is neither a name in %s nor an absolute path", word, complianceDir)
		case filepath.IsAbs(word):
			c.Modules = append(c.Modules, filepath.Clean(word))
		default:
			c.Modules = append(c.Modules, filepath.Join(complianceDir, word))
		}
	}
	if c.Modules = unique(c.Modules); len(c.Modules) > maxModules {
		e.found.errorf(modules.at, "a service may have at most %d modules", maxModules)
	}
	if len(c.Modules) == 0 || e.read(defaults, "disable").bool() {
		return nil
	}
	return c
}

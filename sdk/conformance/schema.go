package conformance

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

var (
	driverForm  = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]*$`)
	groupForm   = regexp.MustCompile(`^[a-z][a-z0-9_]*$`)
	typeForm    = regexp.MustCompile(`^[a-z0-9][a-z0-9_.-]*$`)
	keywordForm = regexp.MustCompile(`^[a-z][a-z0-9_]*$`)

	stages = []sdk.Stage{
		sdk.StageAddress, sdk.StageDiskSync, sdk.StageDisk, sdk.StageFS, sdk.StageExport, sdk.StageShare,
		sdk.StageContainer, sdk.StageApp, sdk.StageJob,
	}
	kinds = []keyword.Kind{
		"", keyword.String, keyword.Bool, keyword.Int, keyword.Duration, keyword.Size, keyword.List, keyword.Words, keyword.Command,
	}
)

// findings collects all that one check finds wrong.
type findings []string

func (f *findings) unless(sound bool, format string, args ...any) {
	if !sound {
		*f = append(*f, fmt.Sprintf(format, args...))
	}
}

func (f findings) err() error {
	if len(f) == 0 {
		return nil
	}
	return errors.New(strings.Join(f, "; "))
}

func checkSchema(s *Subject) error {
	var found findings
	m := s.Manifest
	found.unless(driverForm.MatchString(m.Name), "the name %q is not lower-case letters, digits, - and _", m.Name)
	if name, installed := strings.CutPrefix(filepath.Base(s.binary), "holdfast-driver-"); installed {
		found.unless(name == m.Name, "the file is named for %q, but the driver calls itself %q", name, m.Name)
	}
	found.unless(m.Version != "", "the driver has no version")
	found.unless(m.Help != "", "the driver has no help")
	found.unless(len(m.Types) > 0, "the driver has no type")
	taken := map[string]bool{}
	for _, t := range m.Types {
		at := typeName(t)
		found.unless(groupForm.MatchString(t.Group), "%s: the group is not a lower-case word", at)
		for _, name := range append([]string{t.Name}, t.Aliases...) {
			found.unless(typeForm.MatchString(name), "%s: %q is not a lower-case word", at, name)
			found.unless(!taken[t.Group+"."+name], "%s: %q is declared twice", at, name)
			taken[t.Group+"."+name] = true
		}
		if t.Default {
			found.unless(!taken[t.Group], "%s: the group has two default types", at)
			taken[t.Group] = true
		}
		found.unless(t.Help != "", "%s has no help", at)
		found.unless(slices.Contains(stages, t.Stage), "%s: the stage %q is unknown", at, t.Stage)
		found.unless(t.Stage != sdk.StageJob || m.Offers(sdk.CallRun), "%s is a job, but the driver is no sdk.Runner", at)
		checkKeywords(&found, m, t)
	}
	return found.err()
}

func checkKeywords(found *findings, m sdk.Manifest, t sdk.Type) {
	taken := map[string]bool{}
	for _, k := range t.Keywords {
		at := typeName(t) + ": " + k.Name
		for _, name := range spellings(k) {
			found.unless(keywordForm.MatchString(name), "%s: %q is not lower-case letters, digits and _", at, name)
			found.unless(!taken[name], "%s: %q is declared twice", at, name)
			taken[name] = true
		}
		found.unless(k.Help != "", "%s has no help", at)
		found.unless(slices.Contains(kinds, k.Kind), "%s: the kind %q is unknown", at, k.Kind)
		found.unless(!k.Required || k.Default == "", "%s is required, yet has a default", at)
		found.unless(!k.Live || m.Offers(sdk.CallReload), "%s is live, but the driver is no sdk.Reloader", at)
		for _, value := range []string{k.Default, k.Example} {
			_, err := k.Normalize(value)
			found.unless(err == nil || strings.Contains(value, "{"), "%s: its default or example is refused: %v", at, err)
		}
	}
}

var oddValues = []string{"", "0", "-1", "x", "/", "=", "a:b:c:d", "''", "--x", "a\nb", "é\t%s", strings.Repeat("9", 300)}

// checkOddValues validates what a user might write, away from the node. Any
// verdict will do, if the driver lives and blames only keywords that it has.
func checkOddValues(s *Subject) error {
	var found findings
	for _, t := range s.Manifest.Types {
		for _, r := range oddResources(t) {
			v, err := ask(s, func(ctx context.Context) (sdk.Validation, error) { return s.Driver.Validate(ctx, r, false) })
			if err != nil {
				return fmt.Errorf("validating %s with %.40q: %w", typeName(t), r.Keywords, err)
			}
			if checkProblems(&found, t, v); len(found) > 0 {
				return found.err()
			}
		}
	}
	return nil
}

// oddResources varies one keyword at a time, among values that the agent would let through.
func oddResources(t sdk.Type) (resources []sdk.Resource) {
	for _, varied := range t.Keywords {
		for _, odd := range oddValues {
			odd, err := varied.Normalize(odd)
			if err != nil || odd == "" && varied.Required {
				continue
			}
			r := sdk.Resource{Service: "conformance", ID: t.Group + "#1", Type: t.Name, Node: "n1", Keywords: map[string]string{}}
			for _, k := range t.Keywords {
				usual := k.Default
				if k.Required {
					usual = k.Example
				}
				r.Keywords[k.Name], _ = k.Normalize(usual) // checkSchema reports a bad one
			}
			r.Keywords[varied.Name] = odd
			resources = append(resources, r)
		}
	}
	return resources
}

func checkProblems(found *findings, t sdk.Type, v sdk.Validation) {
	for _, p := range v.Problems {
		declared := slices.ContainsFunc(t.Keywords, func(k keyword.Keyword) bool { return k.Name == p.Keyword })
		found.unless(declared || p.Keyword == "" || p.Keyword == "type", "%s: a problem names the undeclared keyword %q", typeName(t), p.Keyword)
		found.unless(p.Message != "", "%s: a problem has no message", typeName(t))
	}
}

package program

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
)

// Validate checks the values of [Keywords]. On the node it also looks for the
// user, directory and files, unless a sibling file system may bring them.
func Validate(v *sdk.Validation, r sdk.Resource, onNode bool) {
	var found faults
	readSteps(r, &found)
	assignments(r, "environment", &found)
	files := fileVariables(r, &found)
	if !filepath.IsAbs(workDir(r)) {
		found.addf("cwd", "%q is not an absolute path", workDir(r))
	}
	if r.Has("log_size") && r.Int("log_size") < minLogSize {
		found.addf("log_size", "must be at least %dk", minLogSize>>10)
	}
	if r.Has("limit_rss") {
		v.Warnf("limit_rss", "Linux does not enforce this limit; limit_as and limit_data have effect")
	}
	if onNode {
		if r.Container == "" && !mayComeLater(r, "/etc/passwd") {
			findAccount(r, &found)
		}
		if dir := workDir(r); r.Container == "" && filepath.IsAbs(dir) && !mayComeLater(r, dir) {
			if info, err := os.Stat(dir); err != nil || !info.IsDir() {
				found.addf("cwd", "%s is not a directory on this node", dir)
			}
		}
		for _, file := range files {
			if mayComeLater(r, file.path) {
				continue
			}
			if _, err := r.ReadValue(file.path); err != nil {
				found.addf(file.keyword, "%s: %w", file.name, err)
			}
		}
	}
	for _, err := range found {
		if fault, ok := errors.AsType[keywordError](err); ok {
			v.Errorf(fault.keyword, "%v", fault.cause)
		}
	}
}

// ValidateProgram checks, on the node, that the program named by a keyword is
// there, unless a sibling file system or container may bring it.
func ValidateProgram(v *sdk.Validation, r sdk.Resource, keyword, name string) {
	if r.Container != "" {
		return
	}
	paths := candidates(name, workDir(r), environment(r, account{}, new(faults)))
	if !slices.ContainsFunc(paths, func(path string) bool { return mayComeLater(r, path) || executable(path) }) {
		v.Errorf(keyword, "%s is not an executable file on this node", name)
	}
}

// mayComeLater reports whether starting a sibling may change what is at a path.
func mayComeLater(r sdk.Resource, path string) bool {
	return slices.ContainsFunc(r.Siblings, func(sibling sdk.Resource) bool {
		if sibling.Group() != "fs" || sibling.Type == "flag" {
			return false
		}
		for _, name := range []string{"mnt", "path"} {
			if dir := sibling.String(name); dir != "" {
				return under(dir, path) || under(resolve(dir), resolve(path))
			}
		}
		return true // a type that does not say where it mounts
	})
}

func under(dir, path string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

// resolve follows symbolic links as far as they lead, even to nothing.
func resolve(path string) string {
	const maxLinks = 40
	resolved, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		next := filepath.Join(resolved, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(next)
		if err != nil || links == maxLinks {
			resolved = next
			continue
		}
		links++
		if filepath.IsAbs(target) {
			resolved = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return resolved
}

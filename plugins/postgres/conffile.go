package postgres

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// settings are a server's parameters, by their names in lower case.
type settings map[string]string

func (s settings) String() string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(s)) {
		fmt.Fprintf(&text, "%s = %s\n", name, quote(s[name]))
	}
	return text.String()
}

var settingLine = lazyregexp.New(`^\s*([\w.]+)\s*=?\s*(?:'((?:[^'\\]|\\.|'')*)'|([^\s#']+))`)

// parseSetting returns no name for a line that sets nothing.
func parseSetting(line string) (name, value string) {
	match := settingLine.FindStringSubmatch(line)
	if match == nil {
		return "", ""
	}
	return strings.ToLower(match[1]), strings.NewReplacer(`''`, `'`, `\'`, `'`, `\\`, `\`).Replace(match[2]) + match[3]
}

// read adds what a file in the form of postgresql.conf sets. The server complains of one that it cannot read.
func (s settings) read(path string, depth int) {
	const deepest = 10
	content, _ := os.ReadFile(path)
	for line := range strings.Lines(string(content)) {
		name, value := parseSetting(line)
		if !strings.HasPrefix(name, "include") {
			if name != "" {
				s[name] = value
			}
			continue
		}
		included := []string{beside(filepath.Dir(path), value)}
		if name == "include_dir" {
			included, _ = filepath.Glob(included[0] + "/[^.]*.conf")
		}
		for _, other := range included {
			if depth < deepest {
				s.read(other, depth+1)
			}
		}
	}
}

// beside resolves a path that may be relative to a directory.
func beside(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

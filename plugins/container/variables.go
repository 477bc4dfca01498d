package container

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk/program"
)

// hideVariables takes the values of `environment` off the create command's line, which every local user
// can read. They go in a file, since a PATH or a HOME in the engine's own environment would change what
// the engine does. Only a value of several lines, which no such file can hold, goes there.
func (c container) hideVariables(create *program.Command) (file string, err error) {
	var lines strings.Builder
	for _, word := range c.Words("environment") {
		i := slices.Index(create.Argv, "--env="+word)
		if name, _, _ := strings.Cut(word, "="); strings.ContainsAny(word, "\r\n") {
			create.Argv[i], create.Env = "--env="+name, append(create.Env, word)
		} else {
			create.Argv = slices.Delete(create.Argv, i, i+1)
			lines.WriteString(word + "\n")
		}
	}
	if err := os.MkdirAll(c.Places.RunDir, 0o700); err != nil {
		return "", err
	}
	file = filepath.Join(c.Places.RunDir, "environment")
	create.Argv = slices.Insert(create.Argv, slices.Index(create.Argv, "create")+1, "--env-file="+file)
	return file, os.WriteFile(file, []byte(lines.String()), 0o600)
}

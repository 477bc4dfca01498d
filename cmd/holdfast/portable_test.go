package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type importerFunc func(path string) (*types.Package, error)

func (f importerFunc) Import(path string) (*types.Package, error) { return f(path) }

// Checking the types takes seconds, where a build for another system would compile all of the standard library.
func TestTheCLIWouldBuildForWorkstations(t *testing.T) {
	for _, system := range []string{"darwin", "windows"} {
		list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-json=ImportPath,Dir,GoFiles,ImportMap,Module", ".")
		list.Env, list.Stderr = append(os.Environ(), "GOOS="+system, "GOARCH=amd64", "CGO_ENABLED=0"), os.Stderr
		listed, err := list.Output()
		require.NoError(t, err)
		positions, checked := token.NewFileSet(), map[string]*types.Package{"unsafe": types.Unsafe}
		for packages := json.NewDecoder(bytes.NewReader(listed)); packages.More(); {
			var p struct {
				ImportPath, Dir string
				GoFiles         []string
				ImportMap       map[string]string
				Module          struct{ Main bool }
			}
			require.NoError(t, packages.Decode(&p))
			if checked[p.ImportPath] != nil {
				continue
			}
			files := make([]*ast.File, len(p.GoFiles))
			for i, name := range p.GoFiles {
				files[i], err = parser.ParseFile(positions, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
				require.NoError(t, err)
			}
			config := types.Config{
				IgnoreFuncBodies: !p.Module.Main, Sizes: types.SizesFor("gc", "amd64"),
				Importer: importerFunc(func(path string) (*types.Package, error) { return checked[cmp.Or(p.ImportMap[path], path)], nil }),
				Error:    func(err error) { t.Errorf("for %s: %v", system, err) },
			}
			checked[p.ImportPath], _ = config.Check(p.ImportPath, positions, files, nil) // each error has been told
		}
		assert.Contains(t, checked, "github.com/holdfast-ha/holdfast/core/api/client")
	}
}

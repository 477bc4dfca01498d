package importer_test

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/api/admission"
	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/host/drivers"
	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/core/importer/keepalived"
	"github.com/holdfast-ha/holdfast/core/importer/pacemaker"
	"github.com/holdfast-ha/holdfast/core/importer/patroni"
	"github.com/holdfast-ha/holdfast/core/importer/rgmanager"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

var update = flag.Bool("update", false, "rewrite the files under out/ in testdata")

// example is an archive in testdata, named FORMAT-TOPIC.txtar. Its files under out/ are what the others must give.
// Those in no directory are the arguments. Every password in it has the word hush.
type example struct {
	path, name, format string
	archive            *txtar.Archive
	inputs             []txtar.File
}

func examples(t testing.TB) []example {
	paths, err := filepath.Glob("testdata/*.txtar")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	var all []example
	for _, path := range paths {
		e := example{name: strings.TrimSuffix(filepath.Base(path), ".txtar")}
		e.format, _, _ = strings.Cut(e.name, "-")
		e.path, err = filepath.Abs(path)
		require.NoError(t, err)
		e.archive, err = txtar.ParseFile(path)
		require.NoError(t, err)
		e.inputs = slices.DeleteFunc(slices.Clone(e.archive.Files), func(f txtar.File) bool { return strings.HasPrefix(f.Name, "out/") })
		all = append(all, e)
	}
	return all
}

// sources saves the inputs, as changed by save, in a new working directory.
func (e example) sources(t *testing.T, save func(string) string) []importer.Source {
	t.Chdir(t.TempDir())
	var sources []importer.Source
	for _, file := range e.inputs {
		source := importer.Source{Name: file.Name, Data: []byte(save(string(file.Data)))}
		if node, name, named := strings.Cut(file.Name, "="); named {
			source.Node, source.Name = node, name
		}
		require.NoError(t, os.MkdirAll(filepath.Dir(source.Name), 0o755))
		require.NoError(t, os.WriteFile(source.Name, source.Data, 0o644))
		if !strings.Contains(source.Name, "/") {
			sources = append(sources, source)
		}
	}
	return sources
}

func unchanged(text string) string { return text }

func unchecked([]importer.File) config.Problems { return nil }

func translate(format string, validate importer.Validator, sources ...importer.Source) (*importer.Result, error) {
	var im *importer.Import
	var err error
	switch format {
	case "pacemaker":
		im, err = pacemaker.Translate(sources[0])
	case "rgmanager":
		im, err = rgmanager.Translate(sources[0])
	case "patroni":
		im, err = patroni.Translate(sources)
	default:
		im, err = keepalived.Translate(sources)
	}
	if err != nil {
		return nil, err
	}
	return im.Finish(validate)
}

func input(text string) importer.Source { return importer.Source{Name: "in", Data: []byte(text)} }

func realDrivers(t *testing.T) *drivers.Host {
	dir := os.Getenv("HOLDFAST_BIN")
	if dir == "" {
		dir = t.TempDir()
		arguments := []string{"build", "-o", dir}
		for _, name := range strings.Fields("app disk drbd fs ip nfs ocf postgres samba script") {
			arguments = append(arguments, "../../cmd/holdfast-driver-"+name)
		}
		output, err := exec.CommandContext(t.Context(), "go", arguments...).CombinedOutput()
		require.NoError(t, err, string(output))
	}
	host, err := drivers.NewHost(drivers.Config{Dirs: []string{dir}})
	require.NoError(t, err)
	t.Cleanup(host.Close)
	return host
}

func configuration(files []importer.File) []importer.File {
	return slices.DeleteFunc(slices.Clone(files), func(f importer.File) bool { return f.Load != "" || f.Path == importer.ReportName })
}

func apiFiles(made []importer.File) (files []*agentv1.File) {
	for _, file := range made {
		files = append(files, &agentv1.File{Name: file.Path, Text: []byte(file.Text())})
	}
	return files
}

func validator(t *testing.T, host *drivers.Host) importer.Validator {
	return func(made []importer.File) config.Problems {
		return admission.Validate(t.Context(), apiFiles(made), host).ConfigProblems()
	}
}

func TestExamplesAreTranslatedIntoValidFiles(t *testing.T) {
	validate := validator(t, realDrivers(t))
	for _, e := range examples(t) {
		t.Run(e.name, func(t *testing.T) {
			result, err := translate(e.format, validate, e.sources(t, unchanged)...)
			require.NoError(t, err)
			assert.NoError(t, validate(configuration(result.Files)).Err())
			got := &txtar.Archive{Comment: e.archive.Comment, Files: e.inputs}
			for _, file := range result.Files {
				assert.Equal(t, file.Secret, strings.Contains(file.Text(), "hush"), file.Path)
				got.Files = append(got.Files, txtar.File{Name: "out/" + file.Path, Data: []byte(file.Text())})
			}
			if *update {
				require.NoError(t, os.WriteFile(e.path, txtar.Format(got), 0o644))
				return
			}
			assert.Equal(t, string(txtar.Format(e.archive)), string(txtar.Format(got)))
		})
	}
}

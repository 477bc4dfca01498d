package importer_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/config/ini"
	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func FuzzRgmanager(f *testing.F) { fuzz(f, "rgmanager") }
func FuzzPacemaker(f *testing.F) { fuzz(f, "pacemaker") }
func FuzzPatroni(f *testing.F)   { fuzz(f, "patroni") }

func FuzzKeepalived(f *testing.F) {
	f.Add("vrrp_instance a { track_interface { , } }")
	fuzz(f, "keepalived")
}

// fuzz wants any input refused with its place, or turned into files that stay in their directory and can be read.
func fuzz(f *testing.F, format string) {
	for _, e := range examples(f) {
		for _, file := range e.inputs {
			if e.format == format {
				// The fuzzer is not to choose files to read.
				f.Add(strings.ReplaceAll(string(file.Data), "include", "#"))
			}
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		source := input(text)
		if decoded, _ := source.Text(); format == "keepalived" && strings.Contains(strings.ToLower(string(decoded)), "include") {
			return
		}
		result, err := translate(format, unchecked, source)
		if err != nil {
			require.Regexp(t, `^in(:\d+)?: .*$`, err.Error())
			return
		}
		written := map[string]bool{}
		for _, file := range result.Files {
			require.True(t, filepath.IsLocal(file.Path) && !written[file.Path], file.Path)
			written[file.Path] = true
		}
		for _, file := range configuration(result.Files) {
			if len(file.Text()) <= ini.MaxSize {
				require.NoError(t, check(t, file).Err(), file.Text())
			}
		}
	})
}

func check(t *testing.T, file importer.File) config.Problems {
	if file.Path == importer.ClusterFile {
		cluster, _ := config.ParseCluster(file.Path, file.Text())
		_, problems := cluster.Settings(config.Facts{})
		return problems
	}
	path, err := spec.PathOfFile(file.Path)
	require.NoError(t, err)
	service, problems := config.Parse(config.Source{Path: path, FileName: file.Path, Text: file.Text()})
	_, more := service.Policy(config.Facts{})
	return append(problems, more...)
}

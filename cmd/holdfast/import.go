package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/api/admission"
	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/core/importer/keepalived"
	"github.com/holdfast-ha/holdfast/core/importer/pacemaker"
	"github.com/holdfast-ha/holdfast/core/importer/patroni"
	"github.com/holdfast-ha/holdfast/core/importer/rgmanager"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func importCommand() *cli.Command {
	return &cli.Command{
		Name: "import", ArgsUsage: "FORMAT FILE...",
		Usage:       "translate the files of rgmanager, pacemaker, keepalived or patroni, without an agent",
		Description: "For keepalived and patroni, give every node's file, as NODE=FILE. For patroni, add its dynamic configuration.",
		Flags:       commonFlags(&cli.StringFlag{Name: "out", Usage: "the `DIR` to write to; no file in it is overwritten"}, driverDirsFlag()),
		Action:      offline(atLeast(1), importFiles),
	}
}

// clusterWideFormats have one file for the whole cluster.
var clusterWideFormats = map[string]func(importer.Source) (*importer.Import, error){
	"rgmanager": rgmanager.Translate,
	"pacemaker": pacemaker.Translate,
}

// perNodeFormats have a file for each node.
var perNodeFormats = map[string]func([]importer.Source) (*importer.Import, error){
	"keepalived": keepalived.Translate,
	"patroni":    patroni.Translate,
}

func importFiles(c *call) error {
	format, names := strings.ToLower(c.Args().First()), c.Args().Tail()
	whole := clusterWideFormats[format]
	switch {
	case format == "opensvc":
		return errors.New("OpenSVC's files need no import: check them with `holdfast validate FILE...`, " +
			"which names any driver that is lacking, and apply them")
	case whole == nil && perNodeFormats[format] == nil:
		return usageError(fmt.Sprintf("%q is not a format; there are rgmanager, pacemaker, keepalived and patroni", c.Args().First()))
	case len(names) == 0:
		return usageError("an argument is missing: the FILE to import")
	case whole != nil && len(names) > 1:
		return usageError(format + " has one file for the whole cluster; import each cluster to a directory of its own")
	case !c.IsSet("out"):
		return usageError("--out is missing: the directory to write to")
	}
	sources, err := readSources(names, whole == nil)
	if err != nil {
		return err
	}
	var translation *importer.Import
	if whole != nil {
		translation, err = whole(sources[0])
	} else {
		translation, err = perNodeFormats[format](sources)
	}
	if err != nil {
		return err
	}
	result, err := c.finishImport(translation)
	if err != nil {
		return err
	}
	if err := result.Write(c.String("out")); err != nil {
		return err
	}
	return show(c, result, func(t *text, result *importer.Result) { renderImport(t, result, c.String("out")) })
}

// readSources takes NODE=FILE, if perNode is set and no file has that whole name.
func readSources(arguments []string, perNode bool) ([]importer.Source, error) {
	var sources []importer.Source
	room := importer.MaxSize
	for _, name := range arguments {
		node := ""
		if _, err := os.Lstat(name); perNode && err != nil {
			if before, after, found := strings.Cut(name, "="); found && !strings.Contains(before, "/") {
				node, name = before, after
			}
		}
		source, err := importer.Read(name, room)
		if err != nil {
			return nil, err
		}
		source.Node = node
		sources, room = append(sources, source), room-len(source.Data)
	}
	return sources, nil
}

func (c *call) finishImport(translation *importer.Import) (*importer.Result, error) {
	host, err := c.localDrivers()
	if err != nil {
		return nil, err
	}
	defer host.Close()
	result, err := translation.Finish(func(made []importer.File) config.Problems {
		var files []*agentv1.File
		for _, file := range made {
			files = append(files, &agentv1.File{Name: file.Path, Text: []byte(file.Text())})
		}
		return admission.Validate(c.ctx, files, host).ConfigProblems()
	})
	if c.ctx.Err() != nil {
		return nil, errors.New("interrupted; nothing was written")
	}
	return result, err
}

func renderImport(t *text, result *importer.Result, dir string) {
	var rows [][]cell
	for _, s := range result.Services {
		row := cells(plain, filepath.Join(dir, s.File), "from "+s.From.String())
		if s.Disabled {
			row = append(row, cell{"disabled", red})
		}
		rows = append(rows, row)
	}
	files := filepath.Join(dir, "*.conf")
	if slices.ContainsFunc(result.Files, func(f importer.File) bool { return f.Path == importer.ClusterFile }) {
		rows, files = append(rows, cells(plain, filepath.Join(dir, importer.ClusterFile))), filepath.Join(dir, importer.ClusterFile)+" "+files
	}
	t.table(rows)
	unneeded := 0
	for i, note := range result.Notes {
		if note.Kind == importer.Unneeded {
			unneeded++
			continue
		}
		if i == 0 || note.Kind != result.Notes[i-1].Kind {
			t.gap()
			t.paint(bold, "%s", note.Kind.Heading())
		}
		t.line("  %s", note)
	}
	t.gap()
	t.line("%s has all this, and %s on what is not needed.", filepath.Join(dir, importer.ReportName), count(unneeded, "note"))
	if len(result.Services) == 0 {
		t.paint(yellow, "The input defines no service.")
	} else {
		t.line("Next: holdfast plan %s", files)
	}
	renderLoadCommands(t, result, dir)
}

func renderLoadCommands(t *text, result *importer.Result, dir string) {
	for _, secret := range []bool{false, true} {
		heading := "Before you apply, load the config values:"
		if secret {
			heading = "Before you apply, load the secrets, and then remove their files:"
		}
		for _, file := range result.Files {
			if file.Load == "" || file.Secret != secret {
				continue
			}
			if heading != "" {
				t.line("%s", heading)
			}
			heading = ""
			t.line("  %s < %s", file.Load, shellquote.Join(filepath.Join(dir, file.Path)))
		}
	}
}

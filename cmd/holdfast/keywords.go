package main

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

const keywordsHead = "# Keywords\n\n" +
	"<!-- Made from the declarations by `bin/holdfast keywords > docs/keywords.md`. -->\n\n" +
	"[Service files](service-files.md) explains the syntax, the kinds of value, scopes and inheritance.\n" +
	"A keyword takes an `@scope` unless it is marked *unscoped*. A change of a driver's keyword restarts its resource,\n" +
	"unless it is marked *live*.\n"

func keywordsCommand() *cli.Command {
	return &cli.Command{
		Name: "keywords", Usage: "print the reference of all keywords, in Markdown", Hidden: true, Flags: commonFlags(driverDirsFlag()),
		Action: offline(exactly(0), func(c *call) error {
			host, err := c.localDrivers()
			if err != nil {
				return err
			}
			defer host.Close()
			_, err = fmt.Print(keywordPage(config.SectionKinds(), host.Manifests()))
			return err
		}),
	}
}

// markdown is a page of tables.
type markdown struct{ strings.Builder }

func (m *markdown) paragraph(format string, args ...any) { fmt.Fprintf(m, "\n"+format+"\n", args...) }

func (m *markdown) row(cells ...string) {
	for _, cell := range cells {
		m.WriteString("| " + strings.ReplaceAll(cell, "|", `\|`) + " ")
	}
	m.WriteString("|\n")
}

func (m *markdown) head(titles ...string) {
	m.WriteString("\n")
	m.row(titles...)
	m.WriteString(strings.Repeat("|---", len(titles)) + "|\n")
}

func quoted(words []string) string {
	if len(words) == 0 || words[0] == "" {
		return ""
	}
	return "`" + strings.Join(words, "`, `") + "`"
}

func (m *markdown) keyword(k keyword.Keyword, marks ...string) {
	name, meaning := quoted([]string{k.Name}), k.Help
	if len(k.Aliases) > 0 {
		name += ", also " + quoted(k.Aliases)
	}
	if k.Example != "" {
		meaning += " For example `" + k.Example + "`."
	}
	kind := cmp.Or(quoted(k.Candidates), string(k.Kind), string(keyword.String))
	if k.Kind == keyword.List && len(k.Candidates) > 0 {
		kind = "list of " + kind
	}
	if k.Live {
		marks = append(marks, "live")
	}
	if len(marks) > 0 {
		meaning += " *(" + strings.Join(marks, "; ") + ")*"
	}
	m.row(name, kind, cmp.Or(map[bool]string{true: "required"}[k.Required], quoted([]string{k.Default})), meaning)
}

func keywordPage(kinds []config.SectionKind, manifests []sdk.Manifest) string {
	var page markdown
	page.WriteString(keywordsHead)
	for _, inCluster := range []bool{false, true} {
		page.paragraph("## %s", map[bool]string{false: "Service files", true: spec.ClusterFileName}[inCluster])
		for _, kind := range kinds {
			if kind.InCluster == inCluster {
				page.section(kind)
			}
		}
	}
	page.paragraph("## Drivers")
	for _, manifest := range manifests {
		page.driver(manifest)
	}
	return page.String()
}

func (m *markdown) section(kind config.SectionKind) {
	m.paragraph("### `[%s]`\n\n%s", kind.Header, kind.Help)
	if len(kind.Keywords) > 0 {
		m.head("Keyword", "Value", "Default", "Meaning")
	}
	var idle []string
	for _, d := range kind.Keywords {
		switch {
		case d.NoEffect:
			idle = append(idle, d.Name)
		case d.Unscopable:
			m.keyword(d.Keyword, "unscoped")
		default:
			m.keyword(d.Keyword)
		}
	}
	if len(idle) > 0 {
		m.paragraph("Accepted here with the warning that they have no effect: %s.", quoted(idle))
	}
}

// driver gives one row to a keyword that several types declare alike.
func (m *markdown) driver(manifest sdk.Manifest) {
	type shared struct {
		keyword.Keyword
		types []string
	}
	var rows []shared
	var all []string
	m.paragraph("### %s\n\n%s See [the %[1]s driver](drivers/%[1]s.md).", manifest.Name, manifest.Help)
	m.head("Section", "`type`", "Meaning")
	for _, t := range manifest.Types {
		name := quoted(append([]string{t.Name}, t.Aliases...)) + map[bool]string{true: " (the default)"}[t.Default]
		m.row("`["+t.Group+"#N]`", name, t.Help+map[bool]string{true: " It can take `encap`."}[t.Encapsulable])
		all = append(all, t.Name)
		for _, k := range t.Keywords {
			i := slices.IndexFunc(rows, func(row shared) bool { return reflect.DeepEqual(row.Keyword, k) })
			if i < 0 {
				i, rows = len(rows), append(rows, shared{Keyword: k})
			}
			rows[i].types = append(rows[i].types, t.Name)
		}
	}
	slices.SortStableFunc(rows, func(a, b shared) int { return cmp.Compare(a.Name, b.Name) })
	m.head("Keyword", "Value", "Default", "Meaning")
	for _, row := range rows {
		switch others := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return slices.Contains(row.types, name) }); {
		case len(others) == 0:
			m.keyword(row.Keyword)
		case 2*len(others) < len(row.types):
			m.keyword(row.Keyword, "not for "+strings.Join(others, ", "))
		default:
			m.keyword(row.Keyword, "for "+strings.Join(row.types, ", "))
		}
	}
}

// Package manual lets a test follow a page of the docs as it is printed.
package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

// Page is a page of the docs, or a section of one.
type Page struct {
	t    lab.T
	Text string
}

// Read takes a page's path below docs. The replacements, pairs of old and new text, put it in the terms of a lab.
func Read(t lab.T, name string, replacements ...string) Page {
	t.Helper()
	root, err := lab.Checkout()
	require.NoError(t, err)
	text, err := os.ReadFile(filepath.Join(root, "docs", name))
	require.NoError(t, err)
	return Page{t, strings.NewReplacer(replacements...).Replace(string(text))}
}

func (p Page) find(pattern string) string {
	p.t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(p.Text)
	require.NotNil(p.t, match, "the page has nothing like %s", pattern)
	return match[1]
}

// Section is the text under a second-level heading.
func (p Page) Section(heading string) Page {
	p.t.Helper()
	return Page{p.t, p.find("(?s)\n## " + regexp.QuoteMeta(heading) + "\n(.*?)(?:\n## |$)")}
}

// Block is the first block in a language.
func (p Page) Block(language string) string {
	p.t.Helper()
	return p.find("(?s)```" + language + "\n(.*?)```")
}

// Blocks are all those in a language.
func (p Page) Blocks(language string) (texts []string) {
	for _, block := range blocks.FindAllStringSubmatch(p.Text, -1) {
		if block[1] == language {
			texts = append(texts, block[2])
		}
	}
	return texts
}

// File is the block that starts with a file's name as a comment.
func (p Page) File(name string) string {
	p.t.Helper()
	return p.find("```\\w+\n(# " + regexp.QuoteMeta(name) + "\n[^`]*)```")
}

// Command is the line that starts so.
func (p Page) Command(start string) string {
	p.t.Helper()
	return p.find("(?m)^(" + regexp.QuoteMeta(start) + ".*)$")
}

var (
	blocks   = regexp.MustCompile("(?s)```(\\w+)\n(.*?)```")
	fileName = regexp.MustCompile(`^# ([\w.-]+)\n`)
)

// Follow saves each file of the page in the lab's directory, and runs each block of sh there, in their order.
// It returns what the commands printed.
func (p Page) Follow(l *lab.Lab, n *lab.Node) (output string) {
	p.t.Helper()
	found := blocks.FindAllStringSubmatch(p.Text, -1)
	require.NotEmpty(p.t, found, "there is nothing to follow in:\n%s", p.Text)
	for _, block := range found {
		if language, text := block[1], block[2]; language == "sh" {
			printed := n.Sh("cd " + l.Dir + "; exec 2>&1\n" + text)
			p.t.Logf("on %s:\n%s%s", n, text, printed)
			output += printed + "\n"
		} else if name := fileName.FindStringSubmatch(text); name != nil {
			l.WriteFile(name[1], text)
		}
	}
	return output
}

package importer

import (
	"strings"

	"github.com/holdfast-ha/holdfast/core/config/stray"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

var (
	xmlComment  = lazyregexp.New(`(?s)<!--.*?-->`)
	hashComment = lazyregexp.New(`(?m)(^|[ \t])#.*`)
)

// Proofread names what was pasted into XML, or into text whose comments begin with #. It returns the import's error.
func (im *Import) Proofread(source Source) error {
	data, err := source.Text()
	if err != nil {
		return err
	}
	text := string(data)
	isXML := strings.HasPrefix(strings.TrimSpace(text), "<")
	comment := hashComment
	if isXML {
		comment = xmlComment
	}
	text = comment.Compiled().ReplaceAllStringFunc(text, func(found string) string { return strings.Repeat("\n", strings.Count(found, "\n")) })
	at := Place{File: source.Name}
	for line := range strings.Lines(text) {
		at.Line++
		if im.report(at, stray.Find(line), !isXML); im.err != nil {
			break
		}
	}
	return im.err
}

// ProofreadLine is [Import.Proofread] for one line without its comment.
func (im *Import) ProofreadLine(at Place, line string) { im.report(at, stray.Find(line), true) }

// report refuses even a doubtful template if braces are part of the file's syntax.
func (im *Import) report(at Place, found stray.Finding, bracesCount bool) {
	switch {
	case found.Message == "":
	case found.Doubtful && (!found.Template || !bracesCount):
		im.Note(ToDo, at, "%s, unless it is meant", found.Message)
	default:
		im.Refuse(at, "%s", found.Message)
	}
}

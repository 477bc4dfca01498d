package keepalived

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// usualDir is where includes point, even in a copy of a node's files that lies elsewhere.
const usualDir = "/etc/keepalived/"

var includeKeyword = lazyregexp.New(`^include[rmwba]?$`)

// include reads the files that a line names, if it is an include. One that finds none stays in the tree.
func (p *parser) include(n *importer.Node, depth int) {
	if n == nil || !includeKeyword.MatchString(n.Name) || p.Err() != nil {
		return
	}
	if len(n.Attrs) == 0 {
		p.Refuse(n.Place, "include names no file")
		return
	}
	if depth == importer.MaxDepth {
		p.Refuse(n.Place, "includes are nested deeper than the limit of %d, or include each other", importer.MaxDepth)
		return
	}
	n.Name = "include"
	pattern := n.Attrs[len(n.Attrs)-1].Value
	if inside, usual := strings.CutPrefix(pattern, usualDir); usual && len(p.glob(n, filepath.Join(p.home, inside))) > 0 {
		pattern = filepath.Join(p.home, inside)
	} else if !filepath.IsAbs(pattern) {
		pattern = filepath.Join(filepath.Dir(n.File), pattern)
	}
	names := p.glob(n, pattern)
	if names != nil && p.liesOutside(pattern) {
		p.Note(importer.ToDo, n.Place, "include is read from this machine; if the file is another node's, copy what it includes beside it")
	}
	if block := p.open[len(p.open)-1]; len(names) > 0 {
		block.Children = block.Children[:len(block.Children)-1]
	}
	for _, name := range names {
		// A device or a pipe might never end.
		if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
			p.Note(importer.Dropped, n.Place, "include: %s is not a regular file", name)
			continue
		}
		source, err := importer.Read(name, importer.MaxSize)
		if err != nil {
			p.Refuse(n.Place, "include: %v", err)
		}
		if !p.Spend(n.Place, len(source.Data)) {
			return
		}
		p.readFile(source, depth+1)
	}
}

// liesOutside reports whether a path leads from a copy of a node's files to those of the machine that imports it.
func (p *parser) liesOutside(name string) bool {
	home, _ := filepath.Abs(p.home)
	return filepath.IsAbs(name) && home+"/" != usualDir && !strings.HasPrefix(name, home+"/")
}

func (p *parser) glob(n *importer.Node, pattern string) []string {
	// Opening a file is slow, so each counts for more than its size against the limit on the input.
	const fileCost = 4 << 10
	names, _ := filepath.Glob(pattern) // a bad pattern finds nothing, which is reported
	if !p.Spend(n.Place, (len(names)+1)*fileCost) {
		return nil
	}
	return names
}

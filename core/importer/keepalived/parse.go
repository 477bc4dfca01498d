package keepalived

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// parser reads a file as one node would.
type parser struct {
	*importer.Import
	// host is what @ lines are compared with; hosts gathers the names that they have.
	host  string
	hosts []string
	// skipped are the @ lines that were for other hosts.
	skipped map[importer.Place]bool

	home      string
	variables map[string]string
	open      []*importer.Node
	// last is the latest keyword, to which a brace may yet give a block.
	last  *importer.Node
	parts int
}

func parse(im *importer.Import, source importer.Source, host string) (*parser, *importer.Node) {
	root := (&importer.Node{Place: importer.Place{File: source.Name}}).Take()
	p := &parser{
		Import: im, host: host, home: filepath.Dir(source.Name), open: []*importer.Node{root},
		variables: map[string]string{"_INSTANCE": host}, skipped: map[importer.Place]bool{},
	}
	p.readFile(source, 0)
	if block := p.open[len(p.open)-1]; block != root {
		p.Refuse(block.Place, "the { of %s is never closed", block.Label)
	}
	return p, root
}

var definition = lazyregexp.New(`^\$([A-Za-z_]\w*)\s*=\s*(.*)$`)

func (p *parser) readFile(source importer.Source, depth int) {
	text, err := source.Text()
	if err != nil {
		p.Fail(err)
	}
	at := importer.Place{File: source.Name}
	// defining is the variable whose value goes on in the next line.
	defining, value := "", strings.Builder{}
	for raw := range strings.Lines(string(text)) {
		at.Line++
		line := strings.TrimSpace(withoutComment(raw))
		if !strings.Contains(strings.ToLower(line), "auth_pass") {
			if p.ProofreadLine(at, line); p.Err() != nil {
				return
			}
		}
		if defining == "" {
			if line = p.forHost(at, line); line == "" {
				continue
			}
			if line[0] != '$' || !definition.MatchString(line) {
				if p.readLine(at, line, depth); p.Err() != nil {
					return
				}
				continue
			}
			parts := definition.FindStringSubmatch(line)
			defining, line = parts[1], parts[2]
		}
		line, continues := strings.CutSuffix(line, `\`)
		if value.WriteString(line + "\n"); !continues {
			p.variables[defining], defining, value = strings.TrimSpace(value.String()), "", strings.Builder{}
		}
	}
}

func withoutComment(line string) string {
	var quote rune
	for i, r := range line {
		switch {
		case quote != 0:
			if r == quote && line[i-1] != '\\' {
				quote = 0
			}
		case r == '"' || r == '\'' && (i == 0 || isBlank(line[i-1])):
			quote = r
		case r == '#' || r == '!':
			return line[:i]
		}
	}
	return line
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' || c == '\n' }

// forHost takes the conditions off a line, and returns nothing if it is for another host.
func (p *parser) forHost(at importer.Place, line string) string {
	for strings.HasPrefix(line, "@") {
		end := strings.IndexAny(line+" ", " \t")
		name, negated := strings.CutPrefix(strings.ToLower(line[1:end]), "^")
		if !p.Spend(at, len(line)) {
			return ""
		}
		p.hosts, line = append(p.hosts, name), strings.TrimSpace(line[end:])
		if short, _, _ := strings.Cut(p.host, "."); (name == p.host || name == short) == negated {
			p.skipped[at] = true
			return ""
		}
	}
	return line
}

var variable = lazyregexp.New(`\$(?:\{([A-Za-z_]\w*)\}|([A-Za-z_]\w*))`)

// expand leaves what names no variable, which may be meant for a shell.
func (p *parser) expand(at importer.Place, text string, depth int) string {
	if !strings.Contains(text, "$") {
		return text
	}
	return variable.Compiled().ReplaceAllStringFunc(text, func(use string) string {
		name := strings.Trim(use, "${}")
		value, defined := p.variables[name]
		if name == "_PWD" {
			value, defined = strings.TrimSuffix(usualDir, "/"), true
			p.Note(importer.Differs, at, "${_PWD} is taken to be %s", value)
		}
		if depth == importer.MaxDepth {
			p.Refuse(at, "variables are nested deeper than the limit of %d, or refer to each other", importer.MaxDepth)
		}
		if !defined || !p.Spend(at, len(value)) {
			return use
		}
		return p.expand(at, value, depth+1)
	})
}

func (p *parser) readLine(at importer.Place, text string, depth int) {
	for line := range strings.Lines(p.expand(at, text, 0)) {
		line = p.forHost(at, strings.TrimSpace(line))
		if strings.HasPrefix(line, "~") {
			p.Refuse(at, "loops such as ~SEQ and ~LST are not expanded; write their lines out")
		}
		var current *importer.Node
		for line != "" && p.Err() == nil {
			word, quoted, rest := p.cutWord(at, line, current)
			if p.parts++; p.parts > importer.MaxParts {
				p.Refuse(at, "the file has more than the limit of %d words", importer.MaxParts)
			}
			switch line = rest; {
			case !quoted && (word == "{" || word == "}"):
				p.include(current, depth)
				p.brace(at, word)
				current = nil
			case current == nil:
				current = p.begin(at, word)
			default:
				current.Attrs = append(current.Attrs, &importer.Attr{Place: at, Value: word})
			}
		}
		p.include(current, depth)
	}
}

func (p *parser) cutWord(at importer.Place, line string, keyword *importer.Node) (word string, quoted bool, rest string) {
	if keyword != nil && keyword.Name == "auth_pass" && len(keyword.Attrs) == 0 && line != "}" {
		// Braces and quotes in a password mean nothing.
		end := strings.IndexAny(line+" ", " \t")
		return line[:end], true, strings.TrimSpace(line[end:])
	}
	switch quote := line[0]; quote {
	case '{', '}':
		return line[:1], false, strings.TrimSpace(line[1:])
	case '"', '\'':
		for end := 1; end < len(line); end++ {
			if line[end] == quote && line[end-1] != '\\' {
				return strings.ReplaceAll(line[1:end], `\`+string(quote), string(quote)), true, strings.TrimSpace(line[end+1:])
			}
		}
		p.Refuse(at, "a quotation mark is never closed")
		return "", true, ""
	}
	end := 0
	for braces := 0; end < len(line) && !isBlank(line[end]); end++ {
		// A brace within a word, as in ${HOME} or *.{a,b}, opens no block.
		switch {
		case line[end] == '{' && end+1 < len(line) && !isBlank(line[end+1]):
			braces++
		case line[end] == '}' && braces > 0:
			braces--
		case line[end] == '{' || line[end] == '}':
			return line[:end], false, strings.TrimSpace(line[end:])
		}
	}
	return line[:end], false, strings.TrimSpace(line[end:])
}

// keywordForm keeps a stray line, which may be a password, out of the report.
var keywordForm = lazyregexp.New(`^[A-Za-z][A-Za-z0-9_-]{0,47}$`)

func (p *parser) begin(at importer.Place, word string) *importer.Node {
	n := &importer.Node{Place: at, Name: strings.ToLower(word), Label: "this line"}
	if keywordForm.MatchString(word) {
		n.Label = n.Name
	}
	block := p.open[len(p.open)-1]
	if listBlocks[block.Name] && (block.Name != "track_file" || len(block.Attrs) == 0) { // with a name, it is a definition
		// Such a line has no keyword: its first word is a value.
		n.Attrs, n.Label = []*importer.Attr{{Place: at, Value: word}}, "this line of "+block.Name
	}
	block.Children, p.last = append(block.Children, n), n
	return n
}

var listBlocks = map[string]bool{
	"virtual_ipaddress": true, "virtual_ipaddress_excluded": true, "virtual_routes": true, "group": true,
	"track_script": true, "track_interface": true, "track_process": true, "track_file": true,
}

func (p *parser) brace(at importer.Place, brace string) {
	switch {
	case brace == "}" && len(p.open) == 1:
		p.Refuse(at, "this } closes nothing")
	case brace == "}":
		if block := p.open[len(p.open)-1]; len(block.Children)+len(block.Attrs) == 0 {
			block.Settle() // nothing is lost with it
		}
		p.open = p.open[:len(p.open)-1]
	case p.last == nil:
		p.Refuse(at, "this { follows no keyword")
	case len(p.open) > importer.MaxDepth:
		p.Refuse(at, "blocks are nested deeper than the limit of %d", importer.MaxDepth)
	default:
		if name := p.last.Peek(""); name != "" {
			p.last.Label += fmt.Sprintf(" %.80s", name)
		}
		p.open = append(p.open, p.last)
	}
	p.last = nil
}

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mattn/go-isatty"

	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// show prints a document: as JSON, or through its renderer.
func show[D any](c *call, document D, render func(*text, D)) error {
	return emit(c, document, "  ", render)
}

// showItem is show for one of a stream's documents, whose JSON takes a line each.
func showItem[D any](c *call, document D, render func(*text, D)) error {
	return emit(c, document, "", render)
}

func emit[D any](c *call, document D, indent string, render func(*text, D)) error {
	if c.json {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", indent)
		return encoder.Encode(document)
	}
	t := &text{coloured: onTerminal() && os.Getenv("NO_COLOR") == ""}
	render(t, document)
	_, err := t.buffer.WriteTo(os.Stdout)
	return err
}

// showAnswer is show for a document from the agent.
func showAnswer[D any](c *call, answer interface{ GetDocument() []byte }, render func(*text, D)) (D, error) {
	document, err := decode[D](answer.GetDocument())
	if err != nil {
		return document, err
	}
	return document, show(c, document, render)
}

func onTerminal() bool { return isatty.IsTerminal(os.Stdout.Fd()) && os.Getenv("TERM") != "dumb" }

var colourSequence = lazyregexp.New(`\x1b\[[0-9;?]*[a-zA-Z]`)

// printable keeps others' text on one line, and from commanding the terminal.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\n' || r == '\t':
			return ' '
		case unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r):
			return -1
		}
		return r
	}, colourSequence.ReplaceAllString(s, ""))
}

func printableLines(s string) string {
	lines := strings.Split(s, "\n")
	for i, line := range lines {
		lines[i] = printable(line)
	}
	return strings.Join(lines, "\n")
}

// colour is an SGR parameter.
type colour string

const (
	plain  colour = ""
	bold   colour = "1"
	faint  colour = "2"
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
)

// text is output for people. All that goes into it is made printable.
type text struct {
	buffer   bytes.Buffer
	coloured bool
}

func (t *text) write(c colour, s string) {
	if t.coloured && c != plain {
		s = "\x1b[" + string(c) + "m" + s + "\x1b[0m"
	}
	t.buffer.WriteString(s)
}

func (t *text) line(format string, args ...any) { t.paint(plain, format, args...) }

func (t *text) paint(c colour, format string, args ...any) {
	t.write(c, strings.TrimRight(printable(fmt.Sprintf(format, args...)), " "))
	t.buffer.WriteByte('\n')
}

// gap ends a paragraph, if there is one.
func (t *text) gap() {
	if t.buffer.Len() > 0 && !bytes.HasSuffix(t.buffer.Bytes(), []byte("\n\n")) {
		t.buffer.WriteByte('\n')
	}
}

type cell struct {
	text   string
	colour colour
}

func cells(c colour, texts ...string) []cell {
	row := make([]cell, len(texts))
	for i, s := range texts {
		row[i] = cell{s, c}
	}
	return row
}

// table aligns rows. text/tabwriter would count the colour codes as width.
func (t *text) table(rows [][]cell) {
	var widths []int
	for _, row := range rows {
		for i := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			row[i].text = printable(row[i].text)
			widths[i] = max(widths[i], utf8.RuneCountInString(row[i].text))
		}
	}
	for _, row := range rows {
		padding := 0
		for i, c := range row {
			if c.text != "" {
				t.buffer.WriteString(strings.Repeat(" ", padding))
				t.write(c.colour, c.text)
				padding = 0
			}
			padding += widths[i] - utf8.RuneCountInString(c.text) + 2
		}
		t.buffer.WriteByte('\n')
	}
}

func withRemedy(reason, remedy string) string {
	if remedy == "" {
		return reason
	}
	return reason + " (remedy: " + remedy + ")"
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func complain(message string) { fmt.Fprintln(os.Stderr, "holdfast:", printableLines(message)) }

// trim takes back a gap that nothing has followed.
func (t *text) trim() {
	if bytes.HasSuffix(t.buffer.Bytes(), []byte("\n\n")) {
		t.buffer.Truncate(t.buffer.Len() - 1)
	}
}

// verbatim keeps a user's own text whole for a file or a pipe.
func (t *text) verbatim(s string) {
	if onTerminal() {
		s = printableLines(s)
	}
	t.write(plain, s)
}

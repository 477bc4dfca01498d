package ini

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// draft is a text being edited.
type draft struct {
	*Document
	mark, lineEnd string
	// lines keep their line ends.
	lines []string
}

func openDraft(text string) (*draft, error) {
	document, problems := Read(text)
	for _, problem := range problems {
		if !problem.Warning {
			return nil, fmt.Errorf("line %d: %s", max(problem.Line, 1), problem.Message)
		}
	}
	body := strings.TrimPrefix(text, byteOrderMark)
	d := &draft{Document: document, mark: text[:len(text)-len(body)], lineEnd: "\n"}
	if strings.Contains(body, "\r\n") {
		d.lineEnd = "\r\n"
	}
	if body != "" && !strings.HasSuffix(body, "\n") {
		body += d.lineEnd
	}
	d.lines = slices.Collect(strings.Lines(body))
	return d, nil
}

type address struct{ section, key string }

func (d *Document) values() map[address]string {
	values := map[address]string{}
	for _, entry := range d.Entries {
		values[address{entry.Section, entry.Key}] = entry.Value
	}
	return values
}

// reads reports whether a text is sound and says exactly what is wanted.
func reads(text string, want map[address]string) bool {
	d, err := openDraft(text)
	return err == nil && maps.Equal(d.values(), want)
}

// Set gives a key a value, quoted if need be, and leaves all other lines as they are.
func Set(text, section, key, value string) (string, error) {
	d, err := openDraft(text)
	if err != nil {
		return "", err
	}
	key, valid := keyName(key)
	if section = SectionName(section); !valid || section == "" || strings.Contains(section, "]") {
		return "", errors.New("not a valid section and keyword")
	}
	want := d.values()
	want[address{section, key}] = value
	from, to, lead, trail := d.placeFor(section, key)
	before, after := d.mark+strings.Join(d.lines[:from], ""), strings.Join(d.lines[to:], "")
	for _, quote := range []string{"", tripleQuote, "`"} {
		written := strings.TrimRight(lead+quote+value+quote+trail, " ") + "\n"
		edited := before + strings.ReplaceAll(written, "\n", d.lineEnd) + after
		if len(edited) > MaxSize {
			return "", fmt.Errorf("the file would be larger than the limit of %d KiB", MaxSize>>10)
		}
		if reads(edited, want) {
			return edited, nil
		}
	}
	return "", errors.New("no quoting lets the file hold this value")
}

// placeFor returns the lines that a new value replaces, and the text to put around it.
func (d *draft) placeFor(section, key string) (from, to int, lead, trail string) {
	for _, entry := range slices.Backward(d.Entries) {
		if entry.Section == section && entry.Key == key {
			if lead = entry.lead; strings.HasSuffix(lead, " =") {
				lead += " "
			}
			return entry.Line - 1, min(entry.lastLine, len(d.lines)), lead, entry.comment
		}
	}
	lead = key + " = "
	for _, entry := range slices.Backward(d.Entries) {
		if entry.Section == section {
			end := min(entry.lastLine, len(d.lines))
			return end, end, indentOf(entry.lead) + lead, ""
		}
	}
	for _, header := range d.Headers {
		if header.Name == section {
			return header.Line, header.Line, indentOf(d.lines[header.Line-1]) + lead, ""
		}
	}
	end := len(d.lines)
	if lead = "[" + section + "]\n" + lead; end > 0 && strings.TrimSpace(d.lines[end-1]) != "" {
		lead = "\n" + lead
	}
	return end, end, lead, ""
}

// Unset removes every entry of a key. A key that is not there is no error.
func Unset(text, section, key string) (string, error) {
	d, err := openDraft(text)
	if err != nil {
		return "", err
	}
	key, _ = keyName(key)
	target, want := address{SectionName(section), key}, d.values()
	if _, present := want[target]; !present {
		return text, nil
	}
	delete(want, target)
	// An empty line in the entry's place keeps the value above from taking in what follows.
	for _, filler := range []string{"", d.lineEnd} {
		for _, entry := range d.Entries {
			if (address{entry.Section, entry.Key}) == target {
				clear(d.lines[entry.Line-1 : min(entry.lastLine, len(d.lines))])
				d.lines[entry.Line-1] = filler
			}
		}
		if edited := d.mark + strings.Join(d.lines, ""); reads(edited, want) {
			return edited, nil
		}
	}
	return "", errors.New("removing the keyword would change another")
}

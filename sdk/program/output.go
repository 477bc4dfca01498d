package program

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
	"github.com/holdfast-ha/holdfast/sdk/runfile"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

const (
	quotedLines = 3
	// quotedBytes leaves room in a status for what is said around it.
	quotedBytes = 240
	// quoteWindow is less than a trim leaves, so a quote never begins where a trim has cut a secret in two.
	quoteWindow = 16 << 10
	mask        = "***"
)

const secretName = `(?:pass|pwd|secret|token|key|credential|auth)`

var (
	secretVariable = lazyregexp.New(`(?i)` + secretName)
	// Each of these has a likely secret in its first group.
	secretPatterns = []*regexp.Regexp{
		regexp.MustCompile(`://[^/\s:]*:(\S+)@`),
		regexp.MustCompile(`(?i)(?:password|passwd|pwd|secret|token|[_-]key|apikey)["']?[ \t]*[=:][ \t]*("[^"\n]*"|'[^'\n]*'|\S+)`),
		regexp.MustCompile(`(?i)\b(?:password|identified by)\s+E?('(?:[^'\n]|'')*'?)`), // in a statement that a database logs
		regexp.MustCompile(`(?i)\b(?:bearer|authorization: *basic) +(\S+)`),
	}
	valuePath      = lazyregexp.New(valuefile.Root + `/[\w./@+-]+`)
	escapeSequence = lazyregexp.New(`\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(?:\a|\x1b\\)?)`)
)

// secrets lists the values of the resource's secrets, and of its other variables whose names suggest one.
func secrets(r sdk.Resource) (values []string, readable bool) {
	var found faults
	for _, a := range assignments(r, "environment", &found) {
		if secretVariable.MatchString(a.name) {
			values = append(values, a.value)
		}
	}
	for _, v := range fileVariables(r, &found) {
		if v.keyword == "secrets_environment" || secretVariable.MatchString(v.name) {
			value, err := r.ReadValue(v.path)
			if err != nil {
				return nil, false
			}
			values = append(values, value)
		}
	}
	// A program may be given a secret's path instead, as an argument or a mount.
	for _, keyword := range slices.Sorted(maps.Keys(r.Keywords)) {
		for _, file := range valuePath.Compiled().FindAllString(r.Keywords[keyword], -1) {
			if name, named := valuefile.NameOf(file); named && name.Kind() == valuefile.Secret {
				if value, err := r.ReadValue(file); err == nil && !slices.Contains(values, value) {
					values = append(values, value)
				}
			}
		}
	}
	return values, true
}

// Mask makes a command's output fit for a status, which any reader may see: it has no
// control characters, and none of the resource's secrets. It is empty if those cannot be read.
func Mask(r sdk.Resource, output string) string {
	values, readable := secrets(r)
	if !readable {
		return ""
	}
	return maskValues(output, values)
}

func printable(text string) string {
	return strings.Map(func(c rune) rune {
		switch {
		case c == '\r':
			return '\n'
		case c == '\n' || c == '\t' || unicode.IsPrint(c):
			return c
		}
		return -1
	}, escapeSequence.ReplaceAllString(strings.ToValidUTF8(text, ""), ""))
}

// spellings are the ways in which a program is likely to print a value, line by line.
func spellings(value string) []string {
	all := []string{
		url.QueryEscape(value), url.PathEscape(value), strings.Trim(strconv.Quote(value), `"`),
		base64.RawStdEncoding.EncodeToString([]byte(value)),
	}
	for line := range strings.Lines(printable(value)) {
		all = append(all, strings.Join(strings.Fields(line), " "), strings.TrimSpace(line))
	}
	return slices.DeleteFunc(all, func(spelling string) bool { return spelling == "" })
}

// maskValues finds all before it replaces any, since two secrets may overlap.
func maskValues(text string, values []string) string {
	text = printable(text)
	hidden := make([]bool, len(text))
	hide := func(from, to int) {
		for i := from; i < to; i++ {
			hidden[i] = true
		}
	}
	for _, value := range values {
		for _, spelling := range spellings(value) {
			for from := 0; ; from++ {
				at := strings.Index(text[from:], spelling)
				if at < 0 {
					break
				}
				from += at
				hide(from, from+len(spelling))
			}
		}
	}
	for _, pattern := range secretPatterns {
		for _, match := range pattern.FindAllStringSubmatchIndex(text, -1) {
			hide(match[2], match[3])
		}
	}
	var masked strings.Builder
	for i := range len(text) {
		if !hidden[i] {
			masked.WriteByte(text[i])
		} else if i == 0 || !hidden[i-1] {
			masked.WriteString(mask)
		}
	}
	return masked.String()
}

// outputMark is where the output of the latest [Command.Spawn] begins.
type outputMark struct {
	offset int64
	// before sums up the bytes before the offset, and so shows whether the log has been trimmed or replaced.
	before uint32
	// secrets sums up those that the command was given. Once they change, its output cannot be masked.
	secrets string
}

func markPath(r sdk.Resource) string { return filepath.Join(r.Places.RunDir, "output") }

func sumBefore(log *os.File, offset int64) uint32 {
	const length = 256
	text, _ := io.ReadAll(io.NewSectionReader(log, max(offset-length, 0), min(offset, length)))
	return crc32.ChecksumIEEE(text)
}

func sumOf(values []string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", values)))
}

// markOutput has [LastOutput] begin at what is logged from now on.
func markOutput(r sdk.Resource) {
	if r.Places.RunDir == "" {
		return
	}
	values, _ := secrets(r)
	m := outputMark{secrets: sumOf(values)}
	if log, err := os.Open(r.Places.LogFile); err == nil {
		m.offset, _ = log.Seek(0, io.SeekEnd)
		m.before = sumBefore(log, m.offset)
		_ = log.Close()
	}
	if runfile.Write(markPath(r), fmt.Appendln(nil, m.offset, m.before, m.secrets)) != nil {
		_ = os.Remove(markPath(r)) // nothing is quoted then
	}
}

func readMark(r sdk.Resource) (m outputMark, found bool) {
	text, _ := os.ReadFile(markPath(r))
	_, err := fmt.Sscan(string(text), &m.offset, &m.before, &m.secrets)
	return m, err == nil
}

// MaskLogged is [Mask] for text from the resource's log, which its program writes to as well.
// It is empty with hide_output, and if the secrets are no longer those that the program was given.
func MaskLogged(r sdk.Resource, text string) string {
	values, readable := secrets(r)
	if m, marked := readMark(r); r.Bool("hide_output") || !readable || marked && sumOf(values) != m.secrets {
		return ""
	}
	for _, sibling := range r.Siblings { // programs of one service pass them on
		sibling.Places.SharedRunDir = r.Places.SharedRunDir
		theirs, _ := secrets(sibling)
		values = append(values, theirs...)
	}
	return maskValues(text, values)
}

// LastOutput returns the end of a sentence that tells of a failure: the last lines that the
// latest [Command.Spawn] has printed, as by [MaskLogged]. It is empty if there are none.
func LastOutput(r sdk.Resource) string {
	m, marked := readMark(r)
	text := m.read(r.Places.LogFile)
	if !marked || len(bytes.TrimSpace(text)) == 0 {
		return ""
	}
	if masked := MaskLogged(r, string(text)); masked != "" {
		return quote(masked)
	}
	return fmt.Sprintf("; see `holdfast logs %s`", r.Service)
}

// read returns whole lines only, as the end of a line may be the end of a secret.
func (m outputMark) read(path string) []byte {
	log, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer log.Close()
	size, _ := log.Seek(0, io.SeekEnd)
	if size < m.offset || sumBefore(log, m.offset) != m.before {
		m.offset = 0
	}
	from := max(m.offset, size-quoteWindow)
	text, _ := io.ReadAll(io.NewSectionReader(log, from, size-from))
	if from > m.offset {
		_, text, _ = bytes.Cut(text, []byte("\n"))
	}
	return text
}

// quote keeps as many of the last lines as fit, and the beginning of one that is too long by itself.
func quote(text string) string {
	var lines []string
	room := quotedBytes
	for _, line := range slices.Backward(strings.Split(text, "\n")) {
		if line = strings.Join(strings.Fields(line), " "); line == "" || slices.Contains(lines, line) {
			continue
		}
		if len(line) > room && lines == nil {
			line = strings.ToValidUTF8(line[:room-len("...")], "") + "..."
		}
		if len(line) > room || len(lines) == quotedLines {
			break
		}
		lines, room = slices.Insert(lines, 0, line), room-len(line)
	}
	if lines == nil {
		return ""
	}
	return `; last output: "` + strings.Join(lines, " | ") + `"`
}

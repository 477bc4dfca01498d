package ini

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func valuesOf(t *testing.T, text string) map[address]string {
	t.Helper()
	document, problems := Read(text)
	require.Empty(t, problems)
	return document.values()
}

var dialect = map[string]struct{ text, want string }{
	"equals":                   {"k = a=b:c", "a=b:c"},
	"colon":                    {"k: a=b", "a=b"},
	"empty":                    {"k =", ""},
	"only a comment":           {"k = # none", ""},
	"hash comment":             {"k = a # b", "a"},
	"comment after a tab":      {"k = a\t; b", "a"},
	"hash before semicolon":    {"k = a ; b # c", "a ; b"},
	"marks within words":       {"k = {disk#1.file} a; b", "{disk#1.file} a; b"},
	"one pair of quotes":       {`k = " a "`, " a "},
	"two pairs of quotes":      {`k = "a" "b"`, `"a" "b"`},
	"triple quotes":            {`k = """a # "b"""" # c`, `a # "b"`},
	"backticks":                {"k = `a ; b`", "a ; b"},
	"text after backticks":     {"k = `hostname`.log", "`hostname`.log"},
	"quotes over lines":        {"k = \"\"\"a\n[b]\n\nc = d\"\"\"", "a\n[b]\n\nc = d"},
	"backslash":                {"k = a \\\n   b", "a b"},
	"continuation":             {"k = a\n  b # c\n  # d\n  [ -f e ]", "a\n  b # c\n  [ -f e ]"},
	"value on the next lines":  {"k =\n\ta\n\tb", "a\n\tb"},
	"last key wins":            {"k = a\n[x]\n[default]\nk = b", "b"},
	"percent is plain":         {"k = %(k)s", "%(k)s"},
	"indented header":          {"k = a\n  [fs#1]", "a"},
	"comments between entries": {"# k = b\nk = a\n; k = c", "a"},
}

func TestDialect(t *testing.T) {
	for name, c := range dialect {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, map[address]string{{Default, "k"}: c.want}, valuesOf(t, c.text))
		})
	}
}

func TestFilesAsPeopleSaveThemReadAsTheCleanOne(t *testing.T) {
	const clean = "[DEFAULT]\nnodes = n1\n  n2\n\n[ip#1]\ndev@n1 = Eth0\nname = 10.0.0.1\n"
	for name, text := range map[string]string{
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":              byteOrderMark + clean,
		"no last line end": strings.TrimSpace(clean),
		"tabs":             strings.ReplaceAll(clean, " = ", "\t=\t"),
		"no-break spaces":  strings.ReplaceAll(clean, " = ", "\u00a0=\u00a0"),
		"trailing spaces":  strings.ReplaceAll(clean, "\n", " \t\n"),
		"all indented":     "\t" + strings.ReplaceAll(clean, "\n", "\n\t"),
		"letter case":      strings.NewReplacer("DEFAULT", "Default", "ip#", "IP#", "dev@n1", "Dev@N1").Replace(clean),
		"spaces in names":  strings.NewReplacer("[ip#1]", "[ ip #1 ]", "dev@n1", "dev @ n1").Replace(clean),
	} {
		assert.Equal(t, valuesOf(t, clean), valuesOf(t, text), name)
	}
}

func TestProblemsNameLineAndCause(t *testing.T) {
	for _, c := range []struct {
		text  string
		line  int
		cause string
	}{
		{"a = 1\nwords", 2, "expected KEYWORD = VALUE"},
		{"two words = 1", 1, "is not a keyword"},
		{"\n[fs#1", 2, "closing ]"},
		{"[fs#1] mnt = /x", 1, "only a comment may follow"},
		{"a = \"\"\"x\nb = 1", 1, "never closed"},
		{"a = `x\ny` z", 2, "only a comment may follow"},
		{`a = "x # y"`, 1, "cuts the value short"},
		{"\xff\xfea\x00", 0, "UTF-16"},
		{"a\x00=\x00", 1, "NUL"},
		{"a = 1\nb = caf\xe9", 2, "not UTF-8"},
		{"a = 1\rb = 2\r", 1, "bare carriage return"},
		{strings.Repeat("#", MaxSize+1), 0, "256 KiB"},
	} {
		_, problems := Read(c.text)
		require.Len(t, problems, 1, c.cause)
		assert.Equal(t, c.line, problems[0].Line, c.cause)
		assert.Contains(t, problems[0].Message, c.cause)
	}
	assert.Empty(t, valuesOf(t, strings.Repeat("#", MaxSize)))
}

func TestSetChangesOnlyItsOwnLines(t *testing.T) {
	for name, c := range map[string]struct{ text, value, want string }{
		"comments stay":     {"# top\n[S]\nK\t=  old  # why\n; end\n", "new", "# top\n[S]\nK\t=  new  # why\n; end\n"},
		"CRLF and BOM stay": {"\ufeff[s]\r\na = 1\r\n", "v", "\ufeff[s]\r\na = 1\r\nk = v\r\n"},
		"continuation goes": {"[s]\nk = a\n  b\nc = 1", "v", "[s]\nk = v\nc = 1\n"},
		"indent is copied":  {"[s]\n  a = 1\n\n# next\n[t]\n", "v", "[s]\n  a = 1\n  k = v\n\n# next\n[t]\n"},
		"new section":       {"a = 1\n", "v", "a = 1\n\n[s]\nk = v\n"},
		"empty file":        {"", "", "[s]\nk =\n"},
		"comment mark":      {"[s]\n", "a # b", "[s]\nk = \"\"\"a # b\"\"\"\n"},
		"text stays text":   {"[s]\n", "a\n[t]\nb = 1", "[s]\nk = \"\"\"a\n[t]\nb = 1\"\"\"\n"},
	} {
		got, err := Set(c.text, "s", "k", c.value)
		require.NoError(t, err, name)
		assert.Equal(t, c.want, got, name)
	}
}

func TestSetRefuses(t *testing.T) {
	for cause, c := range map[string]struct{ text, key, value string }{
		"line 1":      {"broken", "k", "v"},
		"not a valid": {"", "k = 1\nb", "v"},
		"256 KiB":     {"", "k", strings.Repeat("x", MaxSize)},
		"no quoting":  {"", "k", "a\x00"},
	} {
		_, err := Set(c.text, "s", c.key, c.value)
		assert.ErrorContains(t, err, cause)
	}
}

func TestUnset(t *testing.T) {
	for text, want := range map[string]string{
		"[s]\n# why\nk = 1\n  2\nk@n1 = 3\nk = 4\n": "[s]\n# why\nk@n1 = 3\n",
		"[s]\na = 1":                       "[s]\na = 1",
		"[s]\na = 1\n\n  k = 2\n  b = 3\n": "[s]\na = 1\n\n  b = 3\n",
	} {
		got, err := Unset(text, "S", "K")
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func FuzzRead(f *testing.F) {
	for _, c := range dialect {
		f.Add(c.text, c.want)
	}
	f.Fuzz(func(t *testing.T, text, value string) {
		before, problems := Read(text)
		for _, problem := range problems {
			require.NotEmpty(t, problem.Message)
			require.LessOrEqual(t, problem.Line, strings.Count(text, "\n")+1)
		}
		if before == nil {
			require.NotEmpty(t, problems)
			return
		}
		if crlf, _ := Read(strings.ReplaceAll(text, "\n", "\r\n")); crlf != nil {
			require.Equal(t, before.values(), crlf.values())
		}
		edited, err := Set(text, Default, "k", value)
		if err != nil {
			return
		}
		want := before.values()
		want[address{Default, "k"}] = value
		after, _ := Read(edited)
		require.Equal(t, want, after.values())

		edited, err = Unset(edited, Default, "k")
		require.NoError(t, err)
		delete(want, address{Default, "k"})
		after, _ = Read(edited)
		require.Equal(t, want, after.values())
	})
}

package stray

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhatWasPastedIsNamed(t *testing.T) {
	for _, test := range []struct {
		line, want string
		doubtful   bool
	}{
		{"dev\u00a0eth0", "no-break space (U+00A0)", false},
		{"dev\xa0eth0", "no-break space (U+00A0)", false},
		{"dev\u3000eth0", "typographic space (U+3000)", false},
		{"dev eth\u200b0", "zero-width space (U+200B)", false},
		{"run “a b”", "curly quote (“)", false},
		{"run \x93a b\x94", "curly quote (“)", false},
		{"run x=‘a b’", "curly quote (‘)", false},
		{`run "a b”`, "curly quote (”)", true},
		{"say 'a\u00a0b'", "no-break space", true},
		{"say 'a\u00a0b' c\u00a0d", "no-break space", false},
		{"it's a\u00a0b", "no-break space", false},
		{`dev "{{ nic | default('a') }}"`, "{{ template }}", false},
		{"dev {{ host.nic }}", "{{ template }}", false},
		{"dev {{nic}}", "{{ template }}", true},
		{"{% for peer in peers %}", "template's statement", false},
		{"dev <%= @nic %>", "template's statement", false},
	} {
		found := Find(test.line)
		assert.Contains(t, found.Message, test.want, test.line)
		assert.Equal(t, test.doubtful, found.Doubtful, test.line)
	}
}

func TestOrdinaryTextPasses(t *testing.T) {
	for _, line := range []string{
		"/srv/l’été/café", "docker inspect -f '{{ .State.Running }}' web", "podman ps --format '{{range .Names}}{{.}}{{end}}'",
		"{{json .}}", "{env.{nodename}}", "{{name}.port}", "awk '{{print}; n++}'", "date +{%Y%m%d}", "log_line_prefix='<%m %u%> '",
	} {
		assert.Zero(t, Find(line), line)
	}
}

func TestAFinalCtrlZIsFoundWithItsLine(t *testing.T) {
	for text, want := range map[string]int{"\n\na\r\n\x1a": 4, "a\x1a\r\n": 1, "a\n": 0} {
		line, found := EndsInCtrlZ(text)
		assert.Equal(t, want, line)
		assert.Equal(t, want > 0, found)
	}
}

func FuzzFind(f *testing.F) {
	f.Add("a '\u00a0' {{ b }} \x93")
	f.Fuzz(func(t *testing.T, line string) { assert.NotContains(t, Find(line+" hush").Message, "hush") })
}

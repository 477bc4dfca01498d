package importer_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhatWasPastedIsNamedInEveryFormat(t *testing.T) {
	for _, file := range []struct{ format, text, word, comment string }{
		{"rgmanager", "<rm>\n<service%s/>\n</rm>", ` name="a"`, "<!--\n%s -->"},
		{"pacemaker", cib("\n<resources%s/>"), ` id="a"`, "<!-- %s -->"},
		{"pacemaker", "node n1\nprimitive p Dummy params%s", ` state="a"`, "# %s"},
		{"keepalived", "vrrp_instance a {\ninterface%s\n}", ` "a"`, "! %s"},
		{"patroni", "name: n1\nscope:%s", ` "a"`, "# %s"},
	} {
		with := func(old, pasted string) string {
			return fmt.Sprintf(file.text, strings.Replace(file.word, old, pasted, 1))
		}
		clean := with("", "")
		for text, want := range map[string]string{
			with(" ", "\u00a0"):      "in:2: a no-break space",
			with(`"a"`, "“a”"):       "in:2: a curly quote",
			with(`"a"`, `"{{ a }}"`): "in:2: a {{ template }} is not filled in",
			clean + "\r\n\x1a":       "the file ends in a Ctrl-Z",
		} {
			_, err := translate(file.format, unchecked, input(text))
			assert.ErrorContains(t, err, want, text)
		}
		result, err := translate(file.format, unchecked, input(with(`"a"`, "\"a\u00a0b\"")))
		require.NoError(t, err)
		assert.Contains(t, fmt.Sprint(notes(result)), "in:2: a no-break space")

		result, err = translate(file.format, unchecked, input(clean+"\n"+fmt.Sprintf(file.comment, "“a\u00a0b” {{ c }}")))
		require.NoError(t, err)
		assert.NotContains(t, fmt.Sprint(notes(result)), "unless it is meant")
	}
}

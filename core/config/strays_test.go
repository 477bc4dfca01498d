package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhatWasPastedIntoAFileIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"[app#1]\nstart = /bin/echo\u00a0a":  "web.conf:5: [app#1] start: a no-break space (U+00A0)",
		"[app#1]\nstart = /bin/echo “a b”":   "web.conf:5: [app#1] start: a curly quote (“)",
		"[app#1]\nstart = /bin/echo {{ a }}": "web.conf:5: [app#1] start: a {{ template }} is not filled in",
		"[app#1]\nstart = echo 'a\u00a0b'":   "web.conf:5: warning: [app#1] start: a no-break space",
		"[app#1]\n{% if a %}":                "web.conf:5: [app#1] a template's statement",
		"[app#1]\nre\u200bstart = 1":         "web.conf:5: [app#1] a zero-width space",
		"[app#1]\r\n\x1a":                    "web.conf:5: the file ends in a Ctrl-Z",
		"[app#1]\nrestart = 1\x1a":           "web.conf:5: the file ends in a Ctrl-Z",
	} {
		assertProblems(t, check(t, ha+text), want)
	}
	assert.NoError(t, onNode(t, ha+"[app#1]\nstart = /bin/echo “a”\n\x1a").Err(), "a stored file runs on")
	assertProblems(t, check(t, ha+"comment = “a”\n[app#1] # “b”\nstart\u00a0=\u00a0\"\"\"/bin/echo “c”\"\"\"\n"))
}

func TestALackingDriverIsOneErrorWithNoFalseHint(t *testing.T) {
	problems := check(t, ha+`[volume#1]
name = {name}-data
[volume#2]
[fs#1]
type = zfs
dev = tank/a
[app#1]
start = /bin/echo {volume#1.mnt}
restart = web-data/a
restart_delay = {name}-vol-2:/b
restart_window = soon
`)
	assertProblems(t, problems, "web.conf:4: [volume#1] no driver", "web.conf:6: [volume#2] no driver", "web.conf:8: [fs#1] type: no driver",
		"web.conf:14: [app#1] restart_window")
	assert.NotContains(t, problems.Err().Error(), "did you mean")
}

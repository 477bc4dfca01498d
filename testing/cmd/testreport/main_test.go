package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestVerdict(t *testing.T) {
	const said = `{"Action":"output","Package":"p","Test":"T","Output":"because\n"}`
	for name, c := range map[string]struct {
		events, want  string
		strict, fails bool
	}{
		"pass": {events: `{"Action":"pass","Package":"p","Test":"T"}`, want: "1 passed, 0 failed, 0 skipped\n", strict: true},
		"fail": {events: `{"Action":"fail","Package":"p","Test":"T"}`, want: "because\n0 passed, 1 failed, 0 skipped\n", fails: true},
		"skip": {events: `{"Action":"skip","Package":"p","Test":"T"}`, want: "because\n0 passed, 0 failed, 1 skipped\n"},
		"skip in CI": {
			events: `{"Action":"skip","Package":"p","Test":"T"}`, want: "because\n0 passed, 0 failed, 1 skipped\n", strict: true, fails: true,
		},
		"crash": {events: `{"Action":"fail","Package":"p"}`, want: "because\n0 passed, 0 failed, 0 skipped\n", fails: true},
		"abort": {events: `{"Action":"abort"}`, want: "0 passed, 0 failed, 0 skipped\n", fails: true},
	} {
		t.Run(name, func(t *testing.T) {
			var out strings.Builder
			err := report(strings.NewReader(said+c.events), &out, c.strict)
			require.Equal(t, c.fails, err != nil)
			require.Equal(t, c.want, out.String())
		})
	}
}

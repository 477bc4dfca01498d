package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAFailureOrASkipInCIFailsTheRun(t *testing.T) {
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

func TestAFailedAssertionIsRepeatedAtTheEnd(t *testing.T) {
	var out strings.Builder
	require.Error(t, report(strings.NewReader(`
		{"Action":"output","Package":"p","Test":"T","Output":"step\n"}
		{"Action":"output","Package":"p","Test":"T","Output":"Error Trace: x_test.go:7\n"}
		{"Action":"fail","Package":"p","Test":"T","Elapsed":6}`), &out, true))
	require.Contains(t, out.String(), "6 s  p T\nError Trace: x_test.go:7\n0 passed")
}

func TestWhatALabSaidBeforeItsLogsIsRepeatedAtTheEnd(t *testing.T) {
	var out strings.Builder
	require.Error(t, report(strings.NewReader(`
		{"Action":"output","Package":"p","Test":"T","Output":"waiting for web\n"}
		{"Action":"output","Package":"p","Test":"T","Output":"--- holdfast on n1 ---\n"}
		{"Action":"fail","Package":"p","Test":"T","Elapsed":6}`), &out, true))
	require.Contains(t, out.String(), "6 s  p T\nwaiting for web\n0 passed")
}

func TestTheSlowestAreListedFirst(t *testing.T) {
	var out strings.Builder
	require.NoError(t, report(strings.NewReader(`
		{"Action":"pass","Package":"p","Test":"Slow","Elapsed":6}
		{"Action":"pass","Package":"p","Test":"Quick","Elapsed":0.2}
		{"Action":"pass","Package":"p","Test":"Slower","Elapsed":70}
		{"Action":"pass","Package":"p","Elapsed":76.2}`), &out, true))
	require.Equal(t, `The slowest packages:
   76 s  p
The slowest tests:
   70 s  p Slower
    6 s  p Slow
3 passed, 0 failed, 0 skipped
`, out.String())
}

package arithmetic

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

var results = map[string]string{
	"$(1+2*3)":         "7",
	"$((1+2)*3)":       "9",
	"$((1+2))":         "3",
	"a$( 5//2 )b$(1)c": "a2b1c",
	"$(1+$(2*3))":      "7",
	"$(7/2)":           "3.5",
	"$(8/2)":           "4",
	"$(0.1+0.2)":       "0.3",
	"$(-7//2)":         "-4",
	"$(7%-2)":          "-1",
	"$(-2**2)":         "-4",
	"$(2**3**2)":       "512",
	"$(2**-1)":         "0.5",
	"$(1<<2+1)":        "8",
	"$(-5>>1)":         "-3",
	"$(6&3|8^1)":       "11",
	"$(~5)":            "-6",
	"$(1<2<3)":         "true",
	"$(3>2>2)":         "false",
	"$(010+1)":         "11",
}

func TestOperatorsArePythons(t *testing.T) {
	for text, want := range results {
		got, err := Expand(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
}

func TestWhatIsNotArithmeticReachesTheShell(t *testing.T) {
	for _, text := range []string{"$(date +%s)", "$((i+1))", "$(1+)", "$()", "$(1", "$(1 2)", "$(1/0 +)", "$(10.0.0.1)", "(1+2)", "$$"} {
		got, err := Expand(text)
		require.NoError(t, err, text)
		assert.Equal(t, text, got)
	}
}

func TestErrors(t *testing.T) {
	for text, cause := range map[string]string{
		"$(1/0)":                                "division by zero",
		"$(1%0)":                                "division by zero",
		"$(0**-1)":                              "division by zero",
		"$(9**9**9)":                            "128 bits",
		"$(1<<999999999)":                       "128 bits",
		"$(1<<-1)":                              "negative",
		"$(1.5&1)":                              "whole numbers",
		"$(4**0.5)":                             "whole exponent",
		strings.Repeat("$(", 1<<17):             "more than 32 deep",
		"$(" + strings.Repeat("1+", 512) + "1)": "limit of 1024",
	} {
		_, err := Expand(text)
		assert.ErrorContains(t, err, cause)
	}
}

func TestQuotientAndRemainderMakeUpTheDividend(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		require.NoError(t, flag.Set("rapid.seed", "1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		a, b := rapid.Int32().Draw(t, "a"), rapid.Int32().Filter(func(n int32) bool { return n != 0 }).Draw(t, "b")
		got, err := Expand(fmt.Sprintf("$((%[1]d)//(%[2]d)*(%[2]d) + (%[1]d)%%(%[2]d)) $(0 <= (%[1]d)%%(%[2]d)/(%[2]d) < 1)", a, b))
		require.NoError(t, err)
		require.Equal(t, fmt.Sprint(a, " true"), got)
	})
}

func FuzzExpand(f *testing.F) {
	for text := range results {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := Expand(text)
		before, _, found := strings.Cut(text, "$(")
		if !found {
			require.NoError(t, err)
			require.Equal(t, text, got)
		}
		if err == nil {
			require.True(t, strings.HasPrefix(got, before))
			require.LessOrEqual(t, len(got), 16*len(text))
		}
	})
}

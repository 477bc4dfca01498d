package keyword

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kballard/go-shellquote"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

var kinds = []Kind{String, Bool, Int, Duration, Size, List, Words, Command}

func TestSpellingsOfAValueAreMadeOne(t *testing.T) {
	for kind, spellings := range map[Kind]map[string]string{
		String: {"\t a  b \r": "a  b", "": ""},
		Bool:   {"Yes": "true", "T": "true", "1": "true", "NONE": "false", "n": "false", "": "false"},
		Int:    {"+7": "7", "-3": "-3", "010": "10", "": ""},
		Duration: {
			"90": "1m30s", "0": "0s", "1.5": "1.5s", "500MS": "500ms", "1h 30 m": "1h30m0s", "1.5d": "36h0m0s", "1w": "168h0m0s",
			"1y": "8760h0m0s", "2us": "2µs", "": "",
		},
		Size: {
			"4096": "4096", "+010": "10", "1k": "1024", "1KiB": "1024", "1ki": "1024", "1kB": "1000", "1,5 G": "1610612736", "12b": "12",
			"4.1MB": "4100000", "9223372036854775807": "9223372036854775807",
		},
		List:    {" a \t b\nc ": "a b c"},
		Words:   {`a "b c"`: `a "b c"`},
		Command: {`echo 'a; b`: `echo 'a; b`},
	} {
		for value, want := range spellings {
			got, err := Keyword{Kind: kind}.Normalize(value)
			assert.NoError(t, err, "%s %q", kind, value)
			assert.Equal(t, want, got, "%s %q", kind, value)
		}
	}
}

func TestBadValuesAreRefusedWithTheCause(t *testing.T) {
	for kind, causes := range map[Kind]map[string]string{
		Bool: {"maybe": "neither true nor false"},
		Int:  {"1.5": "not a whole number", "9223372036854775808": "not a whole number"},
		Duration: {
			"-1s": "not a duration", "1h30": "not a duration", "5min": "not a duration", "s": "not a duration", ".": "not a duration",
			"300y": "too long", strings.Repeat("9", 400): "too long",
		},
		Size:    {"-1": "not a size", "1z": "not a size", "50%": "not a size", "8e": "too large", "9223372036854775808": "too large"},
		Words:   {`PASSWORD="hunter2`: "unterminated double-quoted string"},
		Command: {`login 'hunter2`: "unterminated single-quoted string"},
	} {
		for value, cause := range causes {
			_, err := Keyword{Kind: kind}.Normalize(value)
			require.ErrorContains(t, err, cause, "%s %q", kind, value)
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func TestCandidatesMatchWhateverTheCaseAndSpacing(t *testing.T) {
	got, err := Keyword{Candidates: []string{"nodes order", "spread"}}.Normalize("Nodes \t ORDER")
	require.NoError(t, err)
	assert.Equal(t, "nodes order", got)

	list := Keyword{Kind: List, Candidates: []string{"nodes", "drpnodes"}}
	got, err = list.Normalize("DRPnodes  nodes")
	require.NoError(t, err)
	assert.Equal(t, "drpnodes nodes", got)
	_, err = list.Normalize("nodes peers")
	assert.EqualError(t, err, `"peers" is not one of: nodes, drpnodes`)
}

func TestCommandGetsAShellOnlyForPipesAndLists(t *testing.T) {
	for value, want := range map[string][]string{
		`echo $HOME >file 'a b' &`: {"echo", "$HOME", ">file", "a b", "&"},
		"a | b":                    {"/bin/sh", "-c", "a | b"},
		"a && b":                   {"/bin/sh", "-c", "a && b"},
		"a; b":                     {"/bin/sh", "-c", "a; b"},
	} {
		got, err := ParseCommand(value)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestWhatIsPrintedReadsBack(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		require.NoError(t, flag.Set("rapid.seed", "1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		duration := time.Duration(rapid.Int64Min(0).Draw(t, "duration"))
		gotDuration, err := ParseDuration(duration.String())
		require.NoError(t, err)
		require.Equal(t, duration, gotDuration)

		size := rapid.Int64Min(0).Draw(t, "size")
		gotSize, err := ParseSize(fmt.Sprintf("%dB", size))
		require.NoError(t, err)
		require.Equal(t, size, gotSize)

		words := rapid.SliceOfN(rapid.String(), 1, 5).Draw(t, "words")
		gotWords, err := ParseWords(shellquote.Join(words...))
		require.NoError(t, err)
		require.Equal(t, words, gotWords)
	})
}

func FuzzNormalFormIsStable(f *testing.F) {
	for _, seed := range []string{"yes", "-12", "1y2.5ns", "1,5GiB", `a "b c" \d`, "a | b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		for _, kind := range kinds {
			if once, err := (Keyword{Kind: kind}).Normalize(value); err == nil {
				twice, err := Keyword{Kind: kind}.Normalize(once)
				require.NoError(t, err, kind)
				require.Equal(t, once, twice, kind)
			}
		}
	})
}

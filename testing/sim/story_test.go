package sim

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var rewrite = flag.Bool("rewrite", false, "write the stories' output anew")

// seedsPerStory must all tell a story alike, so that its output does not rest on chance.
const seedsPerStory = 5

func eachStory(t *testing.T, visit func(path, text string, story *Story)) {
	t.Helper()
	paths, err := filepath.Glob("testdata/*/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		story, err := ReadStory(string(text))
		require.NoError(t, err, path)
		visit(path, string(text), story)
	}
}

func TestStoriesKeepTheGuaranteesAndGoAsWritten(t *testing.T) {
	t.Parallel()
	eachStory(t, func(path, text string, story *Story) {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
			for seed := uint64(1); seed <= max(story.Races, seedsPerStory); seed++ {
				told, outcome := story.Tell(seed, nil)
				if *rewrite && seed == 1 {
					text = told
					require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
				}
				replay := "go run ./testing/cmd/simulate -story testing/sim/%s -replay %d"
				require.NoError(t, outcome.Err, replay, path, seed)
				require.Equal(t, text, told, "if this is meant, run the test with -rewrite; for a timeline: "+replay, path, seed)
			}
		})
	})
}

func TestEveryEventInTheSafetyTableHasAStory(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/safety.md")
	require.NoError(t, err)
	_, table, found := strings.Cut(string(page), "| Event | Outcome |\n|---|---|\n")
	require.True(t, found)
	table, _, _ = strings.Cut(table, "\n\n")
	table = regexp.MustCompile(`\[(.*?)\]\(.*?\)`).ReplaceAllString(table, "$1")
	var rows, told []string
	for line := range strings.Lines(table) {
		rows = append(rows, strings.TrimSpace(strings.Split(line, "|")[1]))
	}
	eachStory(t, func(path, text string, story *Story) {
		told = append(told, story.Rows...)
		assert.True(t, strings.Contains(text, "\nboot\n") || len(story.Tests) > 0, "%s neither runs nor names a test", path)
		for _, test := range story.Tests {
			search := exec.CommandContext(t.Context(), "grep", "-rqF", "--include=*_test.go", "func "+test+"(", "..", "../../core", "../../sdk")
			assert.NoError(t, search.Run(), "%s names %s, which does not exist", path, test)
		}
	})
	assert.ElementsMatch(t, rows, told, "each row needs one story in testdata/events")
}

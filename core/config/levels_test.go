package config

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func clusterAt(level spec.Level) Require {
	return func(needed spec.Level, feature string) error {
		if needed > level {
			return fmt.Errorf("%s needs %d", feature, needed)
		}
		return nil
	}
}

func TestNewKeywordsAreRefusedBelowTheirLevel(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"fencing = lease":                          "",
		"[env]\nsnapshot_pause = 1s":               "",
		"fencing = {env.how}\n[env]\nhow = device": "",
		"snapshot_pause = 1s":                      "snapshot_pause: this keyword needs 2",
		"snapshot_exclude@n2 = /tmp":               "snapshot_exclude@n2: this keyword needs 2",
		"check_interval = 5s":                      "check_interval: this keyword needs 2",
		"[app#1]\ncheck_interval = 5s":             "check_interval: this keyword needs 2",
		"fencing = fabric":                         "fencing: the value fabric needs 2",
		"fencing = {env.how}\n[env]\nhow = fabric": "fencing: the value fabric needs 2",
	} {
		file, _ := Parse(Source{Path: "web", Text: "[DEFAULT]\n" + text})
		if err := file.CheckLevel(Facts{}, clusterAt(spec.Level1)).Err(); want == "" {
			assert.NoError(t, err, text)
		} else {
			assert.ErrorContains(t, err, want, text)
		}
		assert.Empty(t, file.CheckLevel(Facts{}, clusterAt(spec.BuildLevel)), text)
	}
	file, _ := ParseCluster("cluster.conf", "[fence#san]\nagent = fence_x\nfabric = true")
	assert.ErrorContains(t, file.CheckLevel(Facts{}, clusterAt(spec.Level1)).Err(), "fabric: this keyword needs 2")
}

// The sample lists what 0.1.0 reads, and is never edited.
func TestEveryKeywordAddedSinceTheFirstReleaseHasALevel(t *testing.T) {
	t.Parallel()
	sample, err := os.ReadFile("testdata/level-1-keywords.txt")
	require.NoError(t, err)
	released, header := map[string][]string{}, ""
	for line := range strings.Lines(string(sample)) {
		name, values, _ := strings.Cut(strings.TrimSpace(line), " = ")
		if strings.HasPrefix(name, "[") {
			header = name
		}
		released[header+name] = strings.Split(values, ", ")
	}
	for _, kind := range SectionKinds() {
		for _, d := range kind.Keywords {
			listed := func(value string) bool {
				return slices.ContainsFunc(additions, func(a addition) bool {
					return a.kind.Header == kind.Header && a.keyword == d.Name && a.value == value
				})
			}
			values, known := released["["+kind.Header+"]"+d.Name]
			if d.NoEffect || listed("") || !assert.True(t, known, "add %s of [%s] to additions", d.Name, kind.Header) {
				continue
			}
			for _, value := range d.Candidates {
				assert.True(t, slices.Contains(values, value) || listed(value), "add %s = %s to additions", d.Name, value)
			}
		}
	}
}

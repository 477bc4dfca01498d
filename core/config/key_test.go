package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func TestSetGetAndUnsetAgreeOnKeys(t *testing.T) {
	const text = "# web\n[DEFAULT]\nnodes = n1 # for now\n"
	for key, added := range map[string]string{
		"Priority":                "priority = v\n",
		"DEFAULT.disable@n1":      "disable@n1 = v\n",
		"env.a.b":                 "\n[env]\na.b = v\n",
		"app#x.1.user@m1.example": "\n[app#x.1]\nuser@m1.example = v\n",
		"subset#app:g.parallel":   "\n[subset#app:g]\nparallel = v\n",
		"fence#a.option.plug@n1":  "\n[fence#a]\noption.plug@n1 = v\n",
	} {
		edited, err := Set(text, key, "v")
		require.NoError(t, err)
		assert.Equal(t, text+added, edited)
		got, _ := fileOf("web", edited).Get(key)
		assert.Equal(t, "v", got, key)

		edited, err = Unset(edited, key)
		require.NoError(t, err)
		assert.Contains(t, edited, text)
		_, present := fileOf("web", edited).Get(key)
		assert.False(t, present, key)
	}
}

func TestAnOlderSpellingDoesNotOutliveAnEdit(t *testing.T) {
	edited, err := Unset("# why\naffinity = a\n", "hard_affinity")
	require.NoError(t, err)
	assert.Equal(t, "# why\n", edited)
	edited, err = Set("hard_affinity = a\n", "affinity", "b")
	require.NoError(t, err)
	assert.Equal(t, []spec.Path{"b"}, policyOf(t, edited).HardAffinity)
}

func TestEvalSaysWhatIsMissing(t *testing.T) {
	f := fileOf("web", "[env]\na = 1")
	_, err := f.Eval(factsOf(t, ""), "n1", "env.b")
	assert.EqualError(t, err, "web.conf does not set env.b")
	_, err = f.Eval(factsOf(t, ""), "n1", "fs#1.mnt")
	assert.EqualError(t, err, "web.conf has no section [fs#1]")
}

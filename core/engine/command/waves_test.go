package command

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func TestAnActionIsStoredAfterThoseOfTheServicesThatItWaitsFor(t *testing.T) {
	b := newBench(t, "other")
	for path, relations := range map[spec.Path]string{
		"db": "children = app", "app": "parents = db", "cache": "hard_affinity = app", "a": "hard_affinity = b", "b": "hard_affinity = a",
	} {
		b.do(b.applying(path, plainFile+relations+"\n"))
	}
	all := []spec.Path{"app", "cache", "db", "other"}
	assert.Equal(t, [][]spec.Path{{"db", "other"}, {"app"}, {"cache"}}, Start.Waves(b.View, all))
	assert.Equal(t, [][]spec.Path{{"app", "cache", "other"}, {"db"}}, Stop.Waves(b.View, all))
	assert.Equal(t, [][]spec.Path{{"db"}}, Stop.Waves(b.View, []spec.Path{"db"}))
	assert.Equal(t, [][]spec.Path{{"other"}, {"a", "b"}}, Start.Waves(b.View, []spec.Path{"a", "b", "other"}))
}

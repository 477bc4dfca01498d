package app

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestValidateNamesTheKeywordAtFault(t *testing.T) {
	for _, c := range []struct {
		keyword string
		given   values
	}{
		{"start", values{"start": "false"}},
		{"start", values{"start": "/no/such"}},
		{"stop", values{"stop": "true"}},
		{"check", values{"check": "''"}},
		{"script", values{"script": "/no/such", "stop": "true", "check": "true"}},
		{"retcodes", values{"retcodes": "0:fine"}},
		{"retcodes", values{"retcodes": "0:up 0:down"}},
		{"ready_tcp", values{"ready_tcp": "localhost"}},
		{"health_tcp", values{"health_tcp": "70000"}},
		{"ready_http", values{"ready_http": "localhost:80/"}},
		{"health_interval", values{"health_tcp": "80", "health_interval": "0"}},
		{"health_failures", values{"health_tcp": "[::1]:80", "health_failures": "0"}},
	} {
		given := values{"start": "sleep 1"}
		maps.Copy(given, c.given)
		v := new(driver).Validate(t.Context(), resource(t, typeSimple, given), true)
		require.Len(t, v.Problems, 1, c)
		assert.True(t, v.Failed(), c)
		assert.Equal(t, c.keyword, v.Problems[0].Keyword)
	}
}

func TestAnAppWithAStopCommandIsNotContained(t *testing.T) {
	for stop, contained := range map[string]bool{"umount /srv": false, "true": false, "false": true} {
		r := resource(t, typeSimple, values{"script": "/srv/control", "start": "true", "stop": stop})
		assert.Equal(t, contained, new(driver).Validate(t.Context(), r, false).Contained, stop)
	}
}

func TestOnlyAConfinedSimpleAppIsContained(t *testing.T) {
	away := new(driver).Validate(t.Context(), resource(t, typeSimple, values{"start": "/no/such", "user": "absent"}), false)
	assert.Equal(t, sdk.Validation{Contained: true}, away)
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		for kind, contained := range map[string]bool{typeSimple: procgroup.Open(root).Confines(), typeForking: false} {
			r := resource(t, kind, values{"start": "sleep 1"})
			r.Places.ProcessGroup = root + "/app#1"
			want := sdk.Validation{Contained: contained, Cuts: []sdk.Cut{{ProcessGroup: root + "/app#1"}}}
			assert.Equal(t, want, new(driver).Validate(t.Context(), r, true))
		}
	})
}

func TestANumberOnStartOrdersApps(t *testing.T) {
	key := func(start string) string {
		return new(driver).Validate(t.Context(), resource(t, typeForking, values{"script": "/x", "start": start}), false).OrderKey
	}
	assert.Less(t, key("9"), key("10"))
	assert.Empty(t, key("true"))
}

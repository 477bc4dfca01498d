package report

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

func TestCompare(t *testing.T) {
	resource := func(id string, stage sdk.Stage, step int, path string) spec.Resource {
		return spec.Resource{
			Resource: sdk.Resource{ID: id, Keywords: map[string]string{"path": path}}, Stage: stage, Step: step,
			LiveKeywords: []string{"live"},
		}
	}
	service := func() []spec.Resource {
		resources := []spec.Resource{
			resource("ip#1", sdk.StageAddress, 0, ""), resource("fs#1", sdk.StageFS, 2, "/a"), resource("fs#2", sdk.StageFS, 3, "/a/b"),
			resource("fs#3", sdk.StageFS, 4, "/c"), resource("app#1", sdk.StageApp, 5, ""), resource("app#2", sdk.StageApp, 6, ""),
		}
		resources[5].Standby = true
		return resources
	}
	type resources = []spec.Resource
	set := func(keyword string, places ...int) func(resources) resources {
		return func(r resources) resources {
			for _, i := range places {
				r[i].Keywords[keyword] = "new"
			}
			return r
		}
	}
	for name, c := range map[string]struct {
		change func(resources) resources
		idle   bool
		want   string
	}{
		"a keyword of the agent's":  {func(r resources) resources { r[0].Monitor = true; return r }, false, "[]"},
		"a leaf":                    {set("x", 4), false, "[{app#1 restart []}]"},
		"a live keyword":            {set("live", 1), false, "[{fs#1 reload []}]"},
		"an address":                {set("x", 0), false, "[{ip#1 restart [app#1 app#2]}]"},
		"a mount":                   {set("x", 1), false, "[{fs#1 restart [fs#2 app#1 app#2]}]"},
		"an address with its users": {set("x", 0, 4, 5), false, "[{ip#1 restart []} {app#1 restart []} {app#2 restart []}]"},
		"an idle node":              {set("x", 0, 5), true, "[{app#2 restart []}]"},
		"a removed mount": {
			func(r resources) resources { return slices.Delete(r, 3, 4) }, false, "[{fs#3 remove [app#1 app#2]}]",
		},
		"a disabled mount": {func(r resources) resources { r[1].Disabled = true; return r }, false, "[{fs#1 disable []}]"},
		"a new leaf": {
			func(r resources) resources { return append(r, resource("app#3", sdk.StageApp, 7, "")) }, false, "[{app#3 add []}]",
		},
		"a new disk": {
			func(r resources) resources { return slices.Insert(r, 1, resource("disk#1", sdk.StageDisk, 1, "")) },
			false, "[{disk#1 add [fs#1 fs#2 fs#3 app#1 app#2]}]",
		},
	} {
		changes := Compare(&spec.Instance{Resources: service()}, &spec.Instance{Resources: c.change(service())}, c.idle)
		assert.Equal(t, c.want, fmt.Sprint(changes), name)
	}
}

package container

import (
	"testing"

	"github.com/holdfast-ha/holdfast/plugins/internal/versiontest"
	"github.com/holdfast-ha/holdfast/sdk"
)

func TestAnOldEngineRulesTheNodeOut(t *testing.T) {
	for e, old := range map[engine]string{podman: "podman version 3.4.4", docker: "Docker version 18.09.1, build 4c52b90"} {
		t.Run(string(e), func(t *testing.T) {
			r := resource(t)
			r.Type = string(e)
			validate := func() sdk.Validation { return driver{}.Validate(t.Context(), r, true) }
			versiontest.RulesOut(t, needs[e], old, validate)
			if e == podman {
				versiontest.RulesOutDebian11(t, needs[e], validate)
			}
		})
	}
}

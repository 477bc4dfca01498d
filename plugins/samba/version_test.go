package samba

import (
	"testing"

	"github.com/holdfast-ha/holdfast/plugins/internal/versiontest"
	"github.com/holdfast-ha/holdfast/sdk"
)

func TestOldSambaRulesTheNodeOut(t *testing.T) {
	r := node{root: "/run", groups: "/run/groups"}.placed(service(t, "files", "/srv", "192.0.2.1", values{"path": "/srv"})[0])
	versiontest.RulesOut(t, needSamba, "Version 4.13.13-Debian", func() sdk.Validation { return driver{}.Validate(t.Context(), r, true) })
}

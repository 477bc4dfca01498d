package nfs

import (
	"testing"

	"github.com/holdfast-ha/holdfast/plugins/internal/versiontest"
	"github.com/holdfast-ha/holdfast/sdk"
)

func TestOldProgramsRuleTheNodeOut(t *testing.T) {
	r := service("files", share(typeGanesha, values{"path": "/srv/data", "opts": "*(ro)"}))[0]
	validate := func() sdk.Validation { return driver{}.Validate(t.Context(), r, true) }
	t.Run("Ganesha", func(t *testing.T) {
		versiontest.RulesOut(t, needGanesha, "NFS-Ganesha Release = V3.5", validate)
		versiontest.RulesOutDebian11(t, needGanesha, validate)
	})
	t.Run("D-Bus", func(t *testing.T) { versiontest.RulesOut(t, needBus, "D-Bus Message Bus Daemon 1.10.24", validate) })
}

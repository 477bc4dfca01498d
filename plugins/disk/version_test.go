package disk

import (
	"testing"

	"github.com/holdfast-ha/holdfast/plugins/internal/versiontest"
	"github.com/holdfast-ha/holdfast/sdk"
)

func TestOldLVMRulesTheNodeOut(t *testing.T) {
	r := newSubject(t, typeGroup, values{"name": "data"}).r
	versiontest.RulesOut(t, leastLVM, "  LVM version:     2.03.11(2) (2021-01-08)",
		func() sdk.Validation { return driver{}.Validate(t.Context(), r, true) })
}

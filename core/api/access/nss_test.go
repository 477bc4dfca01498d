package access

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func TestARoleMayComeFromAGroupOfTheNameService(t *testing.T) {
	sandbox.ExtraUsers(t, "ann:x:7001:7000::/:/bin/sh\n", "on-call:x:7005:ann\n")
	groups := Groups{Operator: "on-call", Prioritizer: "absent"}
	assert.True(t, groups.Exist())
	caller := groups.Identify(7001, []uint32{7000, 7005})
	assert.Equal(t, "ann", caller.Name)
	assert.Equal(t, Operator, caller.Role)
	assert.Equal(t, None, groups.Identify(7001, []uint32{7000}).Role)
}

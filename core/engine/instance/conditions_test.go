package instance_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/testing/fake"
)

func TestInAMixedClusterAConditionIsAlsoReportedInAFieldThatOldMembersRead(t *testing.T) {
	w := fake.NewWorld(t)
	w.Found("n1", "n2", "n3", "old")
	w.Write(kv.Put(kv.MemberKey("old"), &cluster.Member{Node: "old", State: cluster.Left, Epoch: 1}))
	c := w.Form()
	require.Equal(t, spec.Level1, c.N1.Engine.View().Level())
	report := func() *cluster.Instance { return c.Consul.Get(kv.InstanceKey("web", "n1")).Record.(*cluster.Instance) }

	c.N1.NoRecords = true
	c.Apply("web", file)
	c.UntilOn("web", "n2")
	require.Contains(t, report().Unfit, "its record for the guard")

	c.N1.NoRecords = false
	c.Until("the condition has lifted", func() bool { return report().Unfit == "" })
	c.N2.PowerOff()
	c.UntilOn("web", "n1")
	assert.Empty(t, report().Failures)
}

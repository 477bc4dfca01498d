package command

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func TestAFileIsAppliedOnlyOnReportsThatAnswerIt(t *testing.T) {
	b := newBench(t, "web")
	b.runOn("n1")
	assert.Equal(t, done("running on n1"), Applied(b.View, "web"))
	b.do(Recheck("web"))
	assert.Equal(t, waiting("being checked on n1"), Applied(b.View, "web"))
	b.do(b.applying("web", plainFile+"comment = new"))
	b.checked("n1")
	assert.Equal(t, waiting("being checked on n1"), Applied(b.View, "web"), "the report is of the first revision")

	b.report("n1", func(r *cluster.Instance) { r.Revision, r.Unfit = 2, "no driver" })
	assert.Equal(t, failed("n1 goes on with an earlier file: no driver", ""), Applied(b.View, "web"))
	b.report("n1", func(r *cluster.Instance) { r.Unfit, r.Avail = "", spec.Warn })
	assert.Equal(t, cluster.Waiting, Applied(b.View, "web").State)
	b.report("n1", func(r *cluster.Instance) { r.Unrecovered = true })
	assert.Equal(t, cluster.Failed, Applied(b.View, "web").State)
}

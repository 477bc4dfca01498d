package runner

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

func TestAStopUnderWayStartsOverOnceWhenTheLeaseEnds(t *testing.T) {
	b := started(instanceOf("ip#1 app#1"))
	b.hangs["stop app#1"], b.want.Mode = true, Off
	assert.Equal(t, "stop app#1", b.pass(0))
	b.want.Urgent = true
	assert.Equal(t, "stop app#1", b.pass(0))
	assert.Equal(t, cluster.Stopping, b.Phase())
	b.release()
	assert.Equal(t, "stop ip#1", b.pass(0))
}

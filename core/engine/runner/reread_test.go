package runner

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/sdk"
)

func TestAReloadRestartsNothingAndTellsWhatFailed(t *testing.T) {
	b := started(instanceOf("app#1 app#2"))
	b.fails["reread app#1"] = true
	b.Reread(nil)
	assert.Equal(t, "reread app#1, reread app#2", b.pass(0))
	ended, failure := b.RereadOutcome()
	assert.True(t, ended)
	assert.Equal(t, "app#1: it broke", failure)
	assert.Empty(t, b.report().Failures)
}

func TestAReloadFailsOnlyIfNoResourceHasOne(t *testing.T) {
	b := started(instanceOf("ip#1 app#1"))
	b.fails["reread ip#1"], b.breakage = true, sdk.ErrUnsupported
	outcome := func(ids ...string) string {
		b.Reread(ids)
		b.pass(0)
		_, failure := b.RereadOutcome()
		return failure
	}
	assert.Empty(t, outcome())
	assert.Contains(t, outcome("ip#1"), "nothing to reload")
}

package runner

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAResourceWithAnIntervalIsCheckedNeitherSoonerNorLater(t *testing.T) {
	for _, interval := range []time.Duration{5 * time.Second, 3 * time.Hour} { // the bench's schedules are hourly
		in := instanceOf("ip#1 app#1")
		app := in.Find("app#1")
		app.CheckInterval, app.Restart = interval, 1
		b := started(in)
		b.up["app#1"] = false
		assert.Empty(t, b.pass(interval-time.Second), interval)
		assert.Equal(t, "stop app#1, start app#1", b.pass(time.Second), interval)
	}
}

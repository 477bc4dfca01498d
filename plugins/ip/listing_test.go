package ip

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/sdk/address"
)

func TestCallsShareAListButNeverGetOneFromBeforeTheCall(t *testing.T) {
	const callers, calls = 50, 100
	var (
		shared       listing
		added, reads atomic.Int64
		running      sync.WaitGroup
	)
	read := func() ([]address.Entry, error) { //nolint:unparam // get takes this type
		reads.Add(1)
		entries := []address.Entry{{LinkIndex: int(added.Load())}}
		runtime.Gosched()
		return entries, nil
	}
	for range callers {
		running.Go(func() {
			for range calls {
				own := added.Add(1)
				entries, _ := shared.get(read)
				assert.GreaterOrEqual(t, entries[0].LinkIndex, int(own))
			}
		})
	}
	running.Wait()
	assert.Less(t, reads.Load(), int64(callers*calls))
}

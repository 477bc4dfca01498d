package sdk

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func TestChangesOfOneResourceTakeTurnsAndAbandonedOnesNeverRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var all turns
		done, gate := make(chan string, 4), make(chan struct{})
		take := func(ctx context.Context, service, name string) {
			go func() {
				err := all.take(ctx, Resource{Service: service, ID: "fs#1"}, func() error {
					if name == "start" {
						<-gate
					}
					done <- name
					return nil
				})
				assert.Equal(t, name == "abandoned", err != nil)
			}()
			synctest.Wait()
		}
		abandoned, abandon := context.WithCancel(t.Context())
		take(t.Context(), "web", "start")
		take(abandoned, "web", "abandoned")
		take(t.Context(), "web", "stop")
		take(t.Context(), "db", "other")
		abandon()
		close(gate)
		synctest.Wait()
		assert.Equal(t, []string{"other", "start", "stop"}, []string{<-done, <-done, <-done})
		assert.Empty(t, done)
		assert.Empty(t, all.taken)
	})
}

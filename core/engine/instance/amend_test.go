package instance_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/testing/fake"
)

func TestOnlyAChangeOfClusterConfToWhatFailedGivesANewTry(t *testing.T) {
	c := fake.NewCluster(t)
	settings := ""
	set := func(text string) {
		c.Do(command.Apply([]command.Edit{{Source: config.Source{Text: text}, Replaces: cluster.Text(settings)}}, "ann"))
		settings = text
	}
	failed := func() bool { return c.Consul.Get(kv.IntentKey("web")).Record.(*cluster.Intent).Failed != "" }
	set("[ip#shared]\naddr = 192.0.2.9\n")
	c.Apply("web", "[DEFAULT]\nnodes = n1\norchestrate = ha\nrecovery = relocate\n[ip#1]\nref = shared\n")
	c.UntilOn("web", "n1")
	clear(c.N1.Running)
	c.Until("it has failed", failed)

	tried := slot(c).Token
	set(settings + "[cluster]\nname = shop\n")
	c.Run(10 * fake.Lease)
	require.True(t, failed())
	require.Equal(t, tried, slot(c).Token)

	set("[ip#shared]\naddr = 192.0.2.1\n")
	c.UntilOn("web", "n1")
	assert.False(t, failed())
}

package migration

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/peers"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestAnAddressMovesFromKeepalivedWithoutAGapAndBack(t *testing.T) {
	t.Parallel()
	sandbox.NeedProgram(t, "keepalived")
	l := lab.New(t, lab.Config{})
	// With no length keepalived raises a /32, which holdfast would not have chosen.
	keepalived := peers.StartKeepalived(t, l, serviceIP)
	var configs []string
	for _, n := range l.Nodes() {
		n.Start("labserver")
		configs = append(configs, n.Name+"="+keepalived.ConfigFile(n))
	}
	master := l.Nodes()[0]
	l.Wait("keepalived to elect the first node", func() bool {
		holders := l.Holders(lab.Address(serviceIP))
		return len(holders) == 1 && holders[0] == master
	})
	l.Observe(lab.Address(serviceIP))
	requireAllAnswered, removed := witnessClient(t, l, master), witnessAddress(t, master)

	imported := importFiles(t, l, "keepalived", configs...)
	for _, backup := range l.Except(master) {
		keepalived.Stop(backup)
	}
	adopt(t, l, imported, "web", master)
	keepalived.Kill(master)

	requireAllAnswered()
	require.False(t, removed(), "the address was removed")

	heir := failOver(l, "web", master)

	removed = witnessAddress(t, heir)
	heir.Holdfast("delete", "web")
	require.True(t, removed(), "the witness is blind")
	keepalived.Start(heir)
	l.Probe(endpoint).WaitFor(heir)
}

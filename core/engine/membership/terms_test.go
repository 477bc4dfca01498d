package membership_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/testing/fake"
)

func TestAnEvictedPeerStaysInTheTermsUntilTheViewHasTheBatch(t *testing.T) {
	w, _, _, n3 := three(t)
	peers := func() int { return len(w.Consul.Get(kv.MemberKey("n1")).Record.(*cluster.Member).Terms.Peers) }
	n3.Frozen = true
	entry := w.Consul.Get(kv.MemberKey("n3"))
	evicted := *entry.Record.(*cluster.Member)
	evicted.State = cluster.Evicted
	w.Write(entry.Unlock(&evicted)...)
	w.Run(fake.Lease)
	assert.Equal(t, 2, peers())
	w.WriteBatch("n3")
	w.Until("n1 counts on n2 alone", func() bool { return peers() == 1 })
}

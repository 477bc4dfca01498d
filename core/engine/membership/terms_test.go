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

// lastOfThree has the others evicted one after the other.
func lastOfThree(t *testing.T) (*fake.World, *node) {
	w, n1, n2, n3 := three(t)
	n3.Frozen = true
	untilEvicted(w, "n3")
	w.Run(fake.Lease)
	n2.Frozen = true
	untilEvicted(w, "n2")
	return w, n1
}

func TestNewNodesMakeNoMajorityAgainstEvictedOnes(t *testing.T) {
	w, n1 := lastOfThree(t)
	for _, name := range []string{"n4", "n5"} {
		w.WriteBatch("n3", kv.Put(kv.AllowedKey(name), &cluster.Allowed{Node: name, Key: "key of " + name}))
		w.Until(name+" has its lease", start(w, name).member.Leased)
	}
	w.Run(fake.Lease)
	n1.NoConsul = true
	w.Until("n1 has lost its lease", func() bool { return !n1.member.Leased() })
}

func TestTheLastOfThreeRefusesAPlannedRestartUntilTheOthersAreRemoved(t *testing.T) {
	w, n1 := lastOfThree(t)
	w.Run(fake.Lease)
	var refusal error
	n1.services.armed = true
	n1.member.Pause(func(err error) { refusal = err })
	assert.ErrorContains(t, refusal, "holdfast node remove")

	w.WriteBatch("n3", kv.Delete(kv.AllowedKey("n2")), kv.Delete(kv.AllowedKey("n3")))
	w.Run(fake.Lease)
	n1.member.Pause(func(err error) { refusal = err })
	w.Until("n1 may restart", func() bool { return refusal == nil })
}

package config

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

func TestALinkLocalAddressIsClaimedOnAllLinksWhileAMemberKnowsNoBetter(t *testing.T) {
	gateway := func(link string) string { return ha + "[ip#1]\nname = fe80::1%" + link }
	facts := factsOf(t, "")
	assertProblems(t, checkIn(t, facts, fileOf("a", gateway("eth0")), fileOf("b", gateway("eth1"))))
	assertProblems(t, checkIn(t, facts, fileOf("a", gateway("eth0")), fileOf("b", gateway("eth0"))), "both claim address fe80::1%eth0")

	facts.HasOldMembers = true
	assertProblems(t, checkIn(t, facts, fileOf("a", gateway("eth0")), fileOf("b", gateway("eth1"))), "both claim address fe80::1,")
	assert.Equal(t, []sdk.Claim{"address:fe80::1", "address:fe80::1%eth0"}, instanceOn(t, facts, "n1", gateway("eth0")).Claims())
}

func TestAnAddressThatGainsAZoneIsNotRestarted(t *testing.T) {
	next := instanceOf(t, ha+"[ip#1]\nname = fe80::1%eth0").Resources[0]
	assert.Equal(t, []sdk.Cut{{Address: netip.MustParseAddr("fe80::1%eth0")}}, next.Cuts)
	recorded := next
	recorded.Cuts = []sdk.Cut{{Address: netip.MustParseAddr("fe80::1")}}
	assert.Equal(t, spec.Unchanged, recorded.ChangeTo(&next))
}

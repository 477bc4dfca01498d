package config

import (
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

	facts.IgnoresLinks = true
	assertProblems(t, checkIn(t, facts, fileOf("a", gateway("eth0")), fileOf("b", gateway("eth1"))), "both claim address fe80::1,")
	assert.Equal(t, []sdk.Claim{"address:fe80::1%eth0", "address:fe80::1"}, instanceOn(t, facts, "n1", gateway("eth0")).Claims())
}

func TestAnAddressThatGainsAZoneIsNotRestarted(t *testing.T) {
	recorded, next := instanceOf(t, ha+"[ip#1]\nname = fe80::1").Resources[0], instanceOf(t, ha+"[ip#1]\nname = fe80::1").Resources[0]
	addr, _ := recorded.Claims[0].Address()
	recorded.Cuts, next.Cuts = []sdk.Cut{{Address: addr}}, []sdk.Cut{{Address: addr.WithZone("eth0")}}
	assert.Equal(t, spec.Unchanged, recorded.ChangeTo(&next))
}

package ip

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/sdk"
)

func problems(v sdk.Validation) string {
	var text string
	for _, p := range v.Problems {
		if p.Warning {
			text += "warning: "
		}
		text += p.Keyword + ": " + p.Message + "\n"
	}
	return text
}

func TestValidateNamesTheKeywordAtFault(t *testing.T) {
	for keywords, want := range map[string]string{
		"name=10.0.0.300":                      `name: "10.0.0.300" is neither`,
		"name=10.0.0.1/24":                     "name: write name = 10.0.0.1 and netmask = 24",
		"name=../x":                            "name: ",
		"name=fe80::1%eth0":                    "name: name the interface in dev",
		"name=224.0.0.1":                       "name: 224.0.0.1 is not an address that can move",
		"name=127.0.0.1":                       "warning: name: 127.0.0.1 is a loopback address",
		"name=10.0.0.255 netmask=24":           "name: 10.0.0.255 is the network or broadcast",
		"name=10.0.0.1 netmask=33":             "netmask: ",
		"name=10.0.0.1 netmask=255.0.255.0":    "netmask: ",
		"name=fd00::1 netmask=255.255.255.0":   "netmask: ",
		"name=10.0.0.1 dev=sixteen-letters-xx": "dev: ",
		"name=fd00::1 dev=eth0:1":              "warning: dev: ",
		"name=10.0.0.1 gateway=10.0.0.254":     "warning: gateway: has no effect",
		"name=10.0.0.1 wait_dns=10s":           "warning: wait_dns: has no effect",
	} {
		got := problems(testDriver.Validate(t.Context(), resource(strings.Fields(keywords)...), false))
		assert.True(t, strings.HasPrefix(got, want), "%s: %s", keywords, got)
	}
}

func TestValidateNamesClaimsAndCuts(t *testing.T) {
	assert.Equal(t, sdk.Validation{
		Claims: []sdk.Claim{"address:10.0.0.1"}, Cuts: []sdk.Cut{{Address: netip.MustParseAddr("10.0.0.1")}}, Contained: true,
	}, testDriver.Validate(t.Context(), resource("name=::ffff:10.0.0.1", "dev=nowhere0", "wait_dns=0s"), false))
	assert.Equal(t, sdk.Validation{Claims: []sdk.Claim{"hostname:vip.test"}, Contained: true},
		testDriver.Validate(t.Context(), resource("name=VIP.test.", "netmask=255.255.255.0"), false))
}

func TestValidateOnNodeNeedsTheInterfaceAndSubnet(t *testing.T) {
	l := newLAN(t)
	check := func(pairs ...string) string {
		return problems(testDriver.Validate(t.Context(), l.resource(pairs...), true))
	}
	assert.Empty(t, check())
	assert.Contains(t, check("dev=eth9"), "dev: this node has no interface eth9")
	assert.Contains(t, check("name=10.9.0.1"), "dev: no interface is on a subnet")
	assert.Contains(t, check("name=10.9.0.1", "dev=eth0"), "netmask: eth0 is on no subnet")
	assert.Contains(t, check("name=10.1.0.255"), "name: 10.1.0.255 is the network or broadcast")

	l.ip("link add eth1 link eth0 type macvlan")
	l.ip("addr add 10.1.0.3/24 dev eth1")
	assert.Contains(t, check(), "dev: several interfaces are on 10.1.0.0/24")
}

func FuzzValidResourceHasOneClaim(f *testing.F) {
	f.Add("10.0.0.1", "255.255.255.0", "eth0:1")
	f.Add("fd00::1", "64", "")
	f.Add("vip.test", "", "eth0")
	f.Fuzz(func(t *testing.T, name, netmask, dev string) {
		if v := testDriver.Validate(t.Context(), resource("name="+name, "netmask="+netmask, "dev="+dev), false); !v.Failed() {
			assert.Len(t, slices.DeleteFunc(v.Claims, func(c sdk.Claim) bool { return c != c.OnAllLinks() }), 1)
			assert.NotContains(t, name, "/", "a DNS name becomes a file name")
		}
	})
}

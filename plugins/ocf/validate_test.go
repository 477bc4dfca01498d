package ocf

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

func TestParametersAreCheckedAgainstTheMetadata(t *testing.T) {
	p := newPuppet(t)
	for params, want := range map[string]string{
		"key=1 port=81 mode=a": "",
		"":                     "params: puppet requires the parameter key",
		"key=1 prot=81":        "params: puppet has no parameter prot; did you mean port?",
		"key=1 port=http":      "params: port must be a whole number",
		"key=1 prot=":          "warning: params: puppet has no parameter prot; did you mean port?",
		"key=1 mode=c":         "params: mode must be one of: a, b",
		"key=1 key=2":          "params: key is given twice",
		"key=1 hunter2":        "params: word 2 is not NAME=value; put no space around the =, and quote a value that has spaces",
		"key=1 quick=Yes": "warning: params: quick is deprecated\n" +
			"warning: params: quick is declared to be true or false, and most agents take any other word for false",
	} {
		assert.Equal(t, want, p.open("app", "unpromoted=true", "params="+params).Problems(true))
	}
}

func TestPromotableAgentsAreRefusedAsPlainResources(t *testing.T) {
	needStockAgents(t)
	assert.Contains(t, newPuppet(t).open("app", "params=key=1").Problems(true), "agent: puppet is a promotable agent")
	assert.Contains(t, stage.Open(t, "disk.ocf", "agent=ocf:linbit:drbd").Problems(false), "agent: drbd is a promotable agent")
	assert.Contains(t, stage.Open(t, "app.ocf", "agent=pgsql", "params=rep_mode=sync").Problems(false), "makes pgsql a promotable agent")
	assert.Empty(t, stage.Open(t, "app.ocf", "agent=pgsql", "params=pgdata=/srv/db").Problems(true))
}

func TestAnAgentIsLookedForOnlyOnTheNode(t *testing.T) {
	needStockAgents(t)
	s := stage.Open(t, "ip.ocf", "agent=ipaddr2")
	assert.Empty(t, s.Problems(false))
	assert.Contains(t, s.Problems(true), "ipaddr2 is not installed on this node; did you mean IPaddr2?")
	assert.Equal(t, sdk.Status{State: sdk.Down}, s.Is())
	assert.Contains(t, stage.Open(t, "app.ocf", "agent=../../x").Problems(false), "is not NAME, PROVIDER:NAME")
	assert.Contains(t, stage.Open(t, "app.ocf", "agent=/bin/true").Problems(true), "no <resource-agent> element")
}

func TestClaimsAreSpeltAsTheNativeDriversDo(t *testing.T) {
	for _, c := range []struct {
		agent, params string
		want          []sdk.Claim
	}{
		{"IPaddr2", "ip=10.0.0.100", []sdk.Claim{"address:10.0.0.100"}},
		{"IPv6addr", "ipv6addr=FD00:0::1", []sdk.Claim{"address:fd00::1"}},
		{"Filesystem", "device=/dev//sdb1", []sdk.Claim{"device:/dev/sdb1"}},
		{"Filesystem", "device='-L data'", []sdk.Claim{"device:LABEL=data"}},
		{"Filesystem", "device=/dev/disk/by-label/data", []sdk.Claim{"device:LABEL=data"}},
		{"Filesystem", "device=/dev/mapper/my--vg-data", []sdk.Claim{"device:/dev/my-vg/data"}},
		{"Filesystem", "device=/dev/sdb1 fstype=gfs2", nil},
		{"Filesystem", "device=server:/export", nil},
		{"Raid1", "raiddev='/dev/md0 /dev/md1'", []sdk.Claim{"device:/dev/md0", "device:/dev/md1"}},
		{"LVM-activate", "vgname=vg lvname=data", []sdk.Claim{"device:/dev/vg/data"}},
		{"Dummy", "ip=10.0.0.100", nil},
	} {
		r, err := stage.Sample("fs.ocf", "agent="+c.agent, "params="+c.params).Resource(new(driver).Describe())
		require.NoError(t, err)
		v := new(driver).Validate(t.Context(), r, false)
		assert.Empty(t, v.Problems, "%+v", c)
		assert.Equal(t, c.want, v.Claims, "%+v", c)
	}
}

func FuzzMetadata(f *testing.F) {
	f.Add(`<resource-agent><parameters><parameter name="a" required="1">` +
		`<content type="select"><option value="b"/></content></parameter></parameters>` +
		`<actions><action name="stop" timeout="20s"/></actions></resource-agent>`)
	f.Fuzz(func(t *testing.T, output string) {
		if m, err := parseMetadata(output); err == nil {
			checkParameters(new(sdk.Validation), agent{}, m, parameters{"a": "c"}, nil)
			assert.GreaterOrEqual(t, int64(m.advisedTimeout("stop")), int64(0))
		}
	})
}

func FuzzParameters(f *testing.F) {
	f.Add(`ip=10.0.0.1 options="a b" empty=`)
	f.Fuzz(func(t *testing.T, text string) {
		for name, value := range readParameters(new(sdk.Validation), sdk.Resource{Keywords: map[string]string{"params": text}}) {
			assert.Regexp(t, `^[^=\x00]+$`, name)
			assert.NotContains(t, value, "\x00")
		}
	})
}

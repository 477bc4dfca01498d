package config

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

// fakeDrivers offer a type for each stage.
type fakeDrivers struct{}

func (fakeDrivers) Manifests() []sdk.Manifest {
	type keywords = []keyword.Keyword
	app := keywords{
		{Name: "start", Kind: keyword.Command}, {Name: "user"}, {Name: "environment", Kind: keyword.Words},
		{Name: "timeout", Kind: keyword.Duration}, {Name: "priority", Kind: keyword.Int},
	}
	return []sdk.Manifest{{Description: sdk.Description{Name: "fake", Types: []sdk.Type{
		{Group: "ip", Name: "host", Default: true, Stage: sdk.StageAddress, Keywords: keywords{
			{Name: "name", Aliases: []string{"ipname"}, Required: true}, {Name: "dev", Aliases: []string{"ipdev"}},
			{Name: "check_carrier", Kind: keyword.Bool, Default: "true"},
		}},
		{Group: "sync", Name: "array", Stage: sdk.StageDiskSync},
		{Group: "disk", Name: "vg", Aliases: []string{"lvm"}, Stage: sdk.StageDisk, Keywords: keywords{{Name: "size", Kind: keyword.Size}}},
		{Group: "disk", Name: "raw", Stage: sdk.StageDisk, Keywords: keywords{{Name: "scsireserv", Kind: keyword.Bool, Live: true}}},
		{Group: "fs", Name: "ext4", Default: true, Stage: sdk.StageFS, Keywords: keywords{{Name: "mnt", Required: true}, {Name: "dev"}}},
		{Group: "share", Name: "nfs", Stage: sdk.StageExport, Keywords: keywords{{Name: "opts", Kind: keyword.List, Live: true}}},
		{Group: "share", Name: "smb", Stage: sdk.StageShare},
		{Group: "container", Name: "oci", Default: true, Stage: sdk.StageContainer,
			Encapsulates: true, Keywords: keywords{{Name: "hostname"}}},
		{Group: "app", Name: "forking", Default: true, Stage: sdk.StageApp, Keywords: app},
		{Group: "app", Name: "simple", Stage: sdk.StageApp, Encapsulable: true, Keywords: app},
		{Group: "task", Name: "host", Default: true, Stage: sdk.StageJob, Keywords: keywords{{Name: "schedule"}}},
	}}}}
}

func (fakeDrivers) Validate(_ context.Context, _ string, r sdk.Resource, onNode bool) (sdk.Validation, error) {
	v := sdk.Validation{Contained: r.Type == "simple" || r.Group() == "ip", OrderKey: r.String("mnt"), DataDir: r.String("mnt")}
	v.Reserves = r.Bool("scsireserv")
	switch {
	case r.String("user") == "crash":
		return v, errors.New("connection lost")
	case r.String("user") == "absent" && onNode:
		v.Errorf("user", "no such user")
	case r.Group() == "fs" && r.Has("dev"):
		v.Claims = []sdk.Claim{sdk.DeviceClaim(r.String("dev"))}
	case r.Group() == "disk" && r.Standby:
		v.Claims = []sdk.Claim{sdk.DeviceClaim("/dev/local")}
	case r.Group() == "ip":
		if address, err := netip.ParseAddr(r.String("name")); err != nil {
			v.Errorf("name", "is not an address")
		} else {
			v.Claims = sdk.AddressClaimsOn(address, address.Zone())
			v.Cuts = []sdk.Cut{{Address: address.WithZone("")}}
		}
	}
	return v, nil
}

// ha is three lines that draw no warning.
const ha = "nodes = n1 n2\norchestrate = ha\nrecovery = restart\n"

func factsOf(t *testing.T, clusterText string) Facts {
	t.Helper()
	cluster, problems := ParseCluster("", clusterText)
	require.NoError(t, problems.Err())
	return Facts{ClusterName: "lab", ClusterID: "c-1", Cluster: cluster, Nodes: []NodeFacts{
		{Name: "n1", Watchdog: true},
		{Name: "n2", Watchdog: true, Labels: map[string]string{"az": "east"}},
		{Name: "n3"},
		{Name: "m1.example.org", Labels: map[string]string{"AZ": "East"}},
	}}
}

func fileOf(path spec.Path, text string) *File {
	f, _ := Parse(Source{Path: path, Text: text, Home: "n1"})
	return f
}

func instanceOn(t *testing.T, facts Facts, node, text string) *spec.Instance {
	t.Helper()
	in, problems := fileOf("web", text).Instance(t.Context(), facts, node, fakeDrivers{}, true)
	require.NoError(t, problems.Err())
	return in
}

func instanceOf(t *testing.T, text string) *spec.Instance {
	t.Helper()
	return instanceOn(t, factsOf(t, ""), "n1", text)
}

func policyOf(t *testing.T, text string) *spec.Policy {
	t.Helper()
	policy, problems := fileOf("web", text).Policy(factsOf(t, ""))
	require.NoError(t, problems.Err())
	return policy
}

func checkIn(t *testing.T, facts Facts, files ...*File) Problems {
	return Check(t.Context(), facts, files, nil, fakeDrivers{}, nil)
}

func check(t *testing.T, text string) Problems {
	t.Helper()
	return checkIn(t, factsOf(t, ""), fileOf("web", text))
}

// assertProblems wants one problem for each pattern, in order. " ... " in a pattern skips text.
func assertProblems(t *testing.T, problems Problems, patterns ...string) {
	t.Helper()
	if !assert.Len(t, problems, len(patterns), "want %q", patterns) {
		return
	}
	for i, pattern := range patterns {
		for part := range strings.SplitSeq(pattern, " ... ") {
			assert.Contains(t, problems[i].String(), part)
		}
		assert.Equal(t, strings.Contains(pattern, "warning: "), problems[i].Warning, problems[i])
	}
}

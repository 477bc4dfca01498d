package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func TestAnEmptyFileHasOpenSVCsDefaults(t *testing.T) {
	assert.Equal(t, &spec.Policy{
		App: "default", Nodes: []string{"n1"}, Topology: spec.Failover,
		Orchestrate: spec.OrchestrateNo, Placement: spec.PlaceNodesOrder, Priority: 50,
	}, policyOf(t, ""))
}

func TestNodeSelectors(t *testing.T) {
	for selector, want := range map[string][]string{
		"N3 n1\n  n3":          {"n3", "n1"},
		"n3 *":                 {"n3", "n1", "n2", "m1.example.org"},
		"n[32] m*":             {"n2", "n3", "m1.example.org"},
		"n[!1]":                {"n2", "n3"},
		"az=east n1":           {"n2", "m1.example.org", "n1"},
		"n9 n2":                {"n2"},
		"n9":                   nil,
		"":                     {"n1"},
		"{clusternodes[1]}":    {"n2"},
		"n1 n2\nnodes@n2 = n1": {"n1"},
		"n1\nnodes@n3 = n1 n3": {"n1", "n3"},
	} {
		assert.Equal(t, want, policyOf(t, "nodes = "+selector).Nodes, selector)
	}
	policy, _ := fileOf("web", "nodes = rack=a").Policy(factsOf(t, "[labels]\nrack = a\nrack@n1 = b\nrack@n2 = b"))
	assert.Equal(t, []string{"n3", "m1.example.org"}, policy.Nodes)
}

func TestFaultySelectors(t *testing.T) {
	for selector, want := range map[string][]string{
		"n1,n2":   {"web.conf:2: [DEFAULT] nodes: separate nodes with spaces"},
		"n[1":     {"not a valid pattern"},
		"n1 n9":   {"warning: [DEFAULT] nodes: n9 is not a node of the cluster"},
		"az=west": {"warning: [DEFAULT] nodes: selects no node"},
	} {
		assertProblems(t, check(t, "orchestrate = no\nnodes = "+selector), want...)
	}
}

func TestOlderSpellingsMeanTheSame(t *testing.T) {
	current := "nodes = *\nenv = DEV\ntopology = flex\nflex_min = 2\n" +
		"flex_max = 3\nhard_affinity = a\nhard_anti_affinity = b\nfailback = true"
	older := "nodes = *\nservice_type = dev\ncluster_type = Flex\nflex_min_nodes = 2\n" +
		"flex_max_nodes = 3\naffinity = A\nanti_affinity = b\nfailback = Yes"
	assert.Equal(t, policyOf(t, current), policyOf(t, older))
	p := policyOf(t, older)
	assert.Equal(t, []any{"DEV", 2, 3, 2, "n1", true}, []any{p.Env, p.FlexMin, p.FlexMax, p.FlexTarget, p.FlexPrimary, p.Failback})
}

func TestFlexBounds(t *testing.T) {
	assert.Equal(t, 2, policyOf(t, ha+"topology = flex").FlexMax)
	for text, want := range map[string]string{
		"flex_min = 2\nflex_max = 1":    "flex_max: is less than flex_min",
		"flex_min = 2\nflex_target = 1": "flex_target: is less than flex_min",
		"flex_max = 1\nflex_target = 2": "flex_target: is more than flex_max",
		"flex_max = 0\nflex_target = 3": "warning: [DEFAULT] flex_target: asks for 3 instances",
	} {
		assertProblems(t, check(t, ha+"topology = flex\n"+text), want)
	}
	assertProblems(t, check(t, ha+"flex_min = 2"), "warning: ... without topology = flex")
}

func TestRelationsResolveInTheServicesNamespace(t *testing.T) {
	policy, problems := fileOf("test/svc/web", "parents = a ./svc/b@n2 root/svc/c svc/D\nsoft_affinity = web a").Policy(factsOf(t, ""))
	require.Empty(t, problems)
	assert.Equal(t, []spec.Relation{{Service: "test/svc/a", Node: ""}, {Service: "test/svc/b", Node: "n2"},
		{Service: "c", Node: ""}, {Service: "test/svc/d", Node: ""}}, policy.Parents)
	assert.Equal(t, []spec.Path{"test/svc/a"}, policy.SoftAffinity)
}

func TestDisableAndPossibleOwnersByNode(t *testing.T) {
	p := policyOf(t,
		"nodes = n*\ndisable@n3 = true\n[app#1]\npossible_owners = n1\ndisable@n2 = true\n[app#2]\npossible_owners = n2\ndisable = true")
	assert.Equal(t, []string{"n3"}, p.DisabledOn)
	assert.Equal(t, []spec.Restriction{{Resource: "app#1", Nodes: []string{"n1", "n2", "n3"}}}, p.PossibleOwners)
	assertProblems(t, check(t, ha+"[app#1]\npossible_owners = n3"), "web.conf:5: warning: ... leaves none of the service's nodes")
}

func TestPaths(t *testing.T) {
	for filename, want := range map[string]spec.Path{
		"Web.CONF": "web", "/etc/x/namespaces/test/svc/db.conf": "test/svc/db", "namespaces/root/svc/db.conf": "db",
		"web.ini": "", "cluster.conf": "", "my web.conf": "", "namespaces/test/vol/db.conf": "",
	} {
		got, err := spec.PathOfFile(filename)
		assert.Equal(t, want, got, filename)
		assert.Equal(t, want == "", err != nil, filename)
		assert.Equal(t, want, spec.PathFromFlat(got.Flat()))
	}
	for _, text := range []string{"", "..", "a/b", "../svc/a", "a/b/svc/c"} {
		_, err := spec.ParsePath(text)
		assert.Error(t, err, text)
	}
}

func TestMerge(t *testing.T) {
	for _, c := range [][]spec.Status{
		{spec.NotApplicable}, {spec.Up, spec.Up, spec.NotApplicable, spec.Undefined},
		{spec.Up, spec.Up, spec.StandbyUp}, {spec.StandbyUp, spec.Down, spec.StandbyUp},
		{spec.StandbyDown, spec.Down, spec.StandbyDown}, {spec.Warn, spec.Up, spec.Down}, {spec.Warn, spec.Up, spec.StandbyDown},
		{spec.Warn, spec.Up, spec.Warn}, {spec.Warn, spec.Up, spec.StandbyUp, spec.Down},
	} {
		assert.Equal(t, c[0], spec.Merge(c[1:]...), c[1:])
	}
}

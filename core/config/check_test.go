package config

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

func TestAllErrorsComeAtOnceWithPlaceAndSuggestion(t *testing.T) {
	assertProblems(t, check(t, `nodes = n1 n2
orchestrate = ha
recovery = restrat
prioirty = 1
topology@n1 = flex
[ip#1]
naem = 10.0.0.1
dve = eth0
[ip#2]
name = 10.0.0.1
name@n2 = nonsense
[app#1]
type = simpel
[app#2]
restart = many
placement = spread
just words
[evn]
[ap#3]
`),
		`web.conf:3: [DEFAULT] recovery: "restrat" is not one of ... did you mean "restart"?`,
		`web.conf:4: [DEFAULT] prioirty: unknown keyword; did you mean "priority"?`,
		`web.conf:5: [DEFAULT] topology@n1: takes no @scope`,
		`web.conf:6: [ip#1] name: is required`,
		`web.conf:7: [ip#1] naem: unknown keyword; did you mean "name"?`,
		`web.conf:8: [ip#1] dve: unknown keyword; did you mean "dev"?`,
		`web.conf:11: [ip#2] name@n2: is not an address`,
		`web.conf:13: [app#1] type: ... did you mean "simple"?`,
		`web.conf:15: [app#2] restart: "many" is not a whole number`,
		`web.conf:16: [app#2] placement: ... it belongs in [DEFAULT]`,
		`web.conf:17: [app#2] expected KEYWORD = VALUE`,
		`web.conf:18: [evn] unknown section; did you mean "env"?`,
		`web.conf:19: [ap#3] no driver ... did you mean "app"?`,
	)
}

func TestOneFaultGivesOneProblem(t *testing.T) {
	for text, want := range map[string]string{
		"[app#1]\nrestart = 101":                "web.conf:5: [app#1] restart: must be at most 100",
		"restart = -1\n[app#1]\n[app#2]":        "web.conf:4: [DEFAULT] restart: must be at least 0",
		"failure_limit = 101":                   "failure_limit: must be at most 100",
		"timeout = 0":                           "timeout: must be longer than 0",
		"failback = maybe":                      "neither true nor false",
		"id = 7":                                "is not a UUID",
		"status_schedule = 10m":                 "status_schedule: ... @10m",
		"monitor_action = switch reboot crash":  "at most one to fall back on",
		"stonith = true\nfencing = lease":       "fencing: contradicts stonith",
		"domain = rack":                         "cluster.conf has no [domain#rack]",
		"[app#1]\nstart = echo 'secret":         "start: cannot be split into words",
		"[app#1]\nstart_requires = app#2":       "has no resource app#2",
		"[app#1]\nstart_requires = app#1(gone)": `"gone" is not one of`,
		"[app#1]\nuser = crash":                 "the fake driver could not check it: connection lost",
		"[share#1]":                             "type: is required; the installed drivers offer nfs, smb",
		"[app#a/b]":                             "a section's name is",
		"[app#1]\nstart = a\n user = www":       "web.conf:6: [app#1] user: is indented",

		"[app#1]\nenvironment = A=1\n user=www": "web.conf:6: warning: [app#1] user: is indented",
		"[app#1]\nuser = a\nuser = b":           "web.conf:6: warning: ... also set on line 5",
		"[app#1]\nuser@n9 = a":                  "warning: ... n9 is not a node of the cluster",
		"[ip#1]\nipname = ::1\nname = ::2":      "web.conf:5: warning: ... is another name of name",
		"[app#1]\n[subset#app:g]":               "web.conf:5: warning: ... no resource is in this subset",
		"[zone#1]\ndisable = true":              "warning: ... no driver is installed",
	} {
		problems := check(t, ha+text)
		if strings.Contains(text, "stonith") {
			problems = problems.errors()
		}
		assertProblems(t, problems, want)
		assert.NotContains(t, problems[0].Message, "secret")
	}
}

func TestAnEmptyFileIsRefused(t *testing.T) {
	assertProblems(t, check(t, "\ufeff# web\n\n"), "web.conf: the file is empty")
}

func TestKeywordsThatNothingImplementsWarn(t *testing.T) {
	for _, name := range []string{"scsireserv", "limit_nofile", "drp_type"} {
		text := ha + "[app#1]\n" + name + " ="
		if defaultKind.index[name] != nil {
			text = ha + name + " ="
		}
		assertProblems(t, check(t, text), "warning: ... "+name+": has no effect")
	}
}

func TestEveryKeywordHasHelpAndASoundDefault(t *testing.T) {
	for _, kind := range SectionKinds() {
		for _, d := range kind.Keywords {
			assert.NotEmpty(t, d.Help, d.Name)
			if isLiteral(d.Default) {
				_, err := d.Normalize(d.Default)
				assert.NoError(t, err, d.Name)
			}
		}
	}
}

func TestDefaultsThatLeaveNoFailoverWarn(t *testing.T) {
	const pair = "nodes = n1 n2\norchestrate = ha\n"
	for text, want := range map[string][]string{
		ha:                 nil,
		"orchestrate = no": nil,
		"": {
			"warning: [DEFAULT] nodes: is not set", "warning: [DEFAULT] orchestrate: is not set", "warning: [DEFAULT] recovery: is not set",
		},
		pair:                     nil,
		pair + "restart = 1":     {"warning: ... a failed resource causes no failover"},
		pair + "recovery = none": nil,
		pair + "monitor_action = switch\nrestart = 1": {"web.conf:3: warning: ... no resource has monitor = true"},
		ha + "rollback = false":                       {"web.conf:4: warning: ... fails halfway"},
	} {
		assertProblems(t, check(t, text+"\n[app#1]"), want...)
	}
}

func TestAProofThatCannotBeHadWarns(t *testing.T) {
	const three, device = "nodes = n*\norchestrate = ha\nrecovery = restart\n", "[fence#a]\nagent = a\nnodes = n2 n3"
	for _, c := range []struct {
		text, cluster string
		want          []string
	}{
		{"[app#1]\ntype = simple", "", nil},
		{"[fs#1]\nmnt = /a", "", []string{"warning: [DEFAULT] fencing: ... neither for n3; ... confirm-down"}},
		{"[fs#1]\nmnt = /a", device, nil},
		{"fencing = lease\n[fs#1]\nmnt = /a", "", nil},
		{"stonith = true", device, []string{"web.conf:4: warning: [DEFAULT] stonith: ... none for n1;"}},
	} {
		assertProblems(t, checkIn(t, factsOf(t, c.cluster), fileOf("web", three+c.text)), c.want...)
	}
}

func TestAClaimOfTwoServicesNamesBoth(t *testing.T) {
	facts := factsOf(t, "")
	web := fileOf("web", ha+"[ip#1]\nname = 10.0.0.1")
	db := fileOf("db", ha+"[ip#1]\nname = 10.0.0.2\nname@n2 = ::ffff:10.0.0.1")
	const clash = "db.conf:4: [ip#1] db and web both claim address 10.0.0.1"
	assertProblems(t, checkIn(t, facts, web, db), clash)

	claims, problems := web.Claims(t.Context(), facts, fakeDrivers{})
	require.Empty(t, problems)
	require.Equal(t, []sdk.Claim{"address:10.0.0.1"}, claims)
	held := map[sdk.Claim]spec.Path{claims[0]: "web"}
	apply := func(changed ...*File) Problems {
		return Check(t.Context(), facts, changed, []*File{web}, fakeDrivers{}, held)
	}
	assertProblems(t, apply(db), clash)
	assertProblems(t, apply(web))
	assertProblems(t, apply(db, fileOf("web", ha)))
	assertProblems(t, apply(web, web), "the service web is also defined by web.conf")
}

func TestClaimsWithinAService(t *testing.T) {
	const ip = "[ip#1]\nname = 10.0.0.1\n"
	assertProblems(t, check(t, ha+ip+"[ip#2]\nname = 10.0.0.1"), "[ip#2] address 10.0.0.1 is already that of [ip#1]")
	assertProblems(t, check(t, ha+ip+"standby = true"), "a standby resource runs on every node")
	assertProblems(t, check(t, ha+"topology = flex\n"+ip), "several instances of this flex service would hold address 10.0.0.1")
	assertProblems(t, check(t, ha+"topology = flex\n"+ip+"name@n2 = 10.0.0.2"))
}

func TestAStandbyDiskIsAcceptedOnceAllNodesCanTellItFromASharedOne(t *testing.T) {
	facts, file := factsOf(t, ""), fileOf("db", ha+"fencing = lease\n[disk#1]\ntype = vg\nstandby = true\n")
	assert.NoError(t, checkIn(t, facts, file).Err())
	facts.HasOldMembers = true
	assert.ErrorContains(t, checkIn(t, facts, file).Err(), "a standby disk needs holdfast to be upgraded on every node")
}

func TestRelationsBetweenServices(t *testing.T) {
	for _, c := range []struct{ a, b, c, want string }{
		{"parents = b", "parents = c\nchildren = a", "children = b", ""},
		{"hard_affinity = b", "hard_affinity = a", "", ""},
		{"parents = b", "parents = c", "parents = a", "a.conf:4: [DEFAULT] parents: a cycle ... start: a -> b -> c -> a"},
		{"parents = a", "", "", "a -> a"},
		{"children = b@n1", "children = a", "", "a cycle ... stop: a -> b -> a"},
		{"subgroups = b", "parents = a", "", "a cycle ... start: a -> b -> a"},
		{"subgroups = b", "subgroups = c", "", "b is a subgroup of a, so it cannot have subgroups"},
		{"subgroups = c", "subgroups = c", "", "c is a subgroup of b and of a"},
		{"subgroups = b", "topology = flex", "", "cannot be flex"},
		{"hard_affinity = b\nhard_anti_affinity = b", "", "", "b is in hard_affinity too"},
		{"soft_affinity = b@n1", "", "", "only parents and children take @NODE"},
		{"parents = d", "", "", "warning: ... no service d is known"},
	} {
		// Only a is applied: the others are in the cluster already.
		problems := Check(t.Context(), factsOf(t, ""), []*File{fileOf("a", ha+c.a)},
			[]*File{fileOf("b", ha+c.b), fileOf("c", ha+c.c)}, fakeDrivers{}, nil)
		assertProblems(t, problems, slices.DeleteFunc([]string{c.want}, func(want string) bool { return want == "" })...)
	}
}

func TestWithoutAClusterTheFilesOwnNodesAreChecked(t *testing.T) {
	offline := func(text string) Problems {
		f, _ := Parse(Source{Path: "web", Text: "orchestrate = ha\nrecovery = restart\n" + text})
		return checkIn(t, Facts{}, f)
	}
	assertProblems(t, offline("nodes = *\n[ip#1]\nname = ::1\ndev = {nodes[3]}"))
	assertProblems(t, offline("nodes = a b\n[ip#1]\nname@a = ::1"), "[ip#1] name: is required")
	assertProblems(t, offline("nodes = a b\n[fs#1]\nref = data"), "warning: ... [fs#data] cannot be checked without cluster.conf")
}

package config

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

func numbered(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, 100+i)
	}
	return text.String()
}

func onNode(t *testing.T, text string) Problems {
	_, problems := fileOf("web", text).Instance(t.Context(), factsOf(t, ""), "n1", fakeDrivers{}, true)
	return problems
}

func TestApplyAndNodesShareTheLimits(t *testing.T) {
	for format, limit := range map[string]int{"[ip#%[1]d]\nname = 10.0.0.%[1]d\n": spec.MaxClaims, "[app#%d]\n": spec.MaxResources} {
		full, beyond := ha+numbered(limit, format), ha+numbered(limit+1, format)
		assertProblems(t, check(t, full))
		assertProblems(t, onNode(t, full))
		want := fmt.Sprintf("#%d] a service may have at most %d", 100+limit, limit)
		assertProblems(t, check(t, beyond), want)
		assertProblems(t, onNode(t, beyond), want)
		assert.False(t, check(t, beyond).InBackup().Failed(), "it would keep a whole backup from being restored")
	}
}

func TestNewChecksRefuseAFileButLeaveAStoredOneRunning(t *testing.T) {
	for text, want := range map[string]string{
		"[task#1]\nschedule = @2sec":                                 "web.conf:5: [task#1] schedule: ... @2sec",
		"[task#1]\nschedule = */5 * * * *":                           "not cron's syntax",
		"[task#1]\nschedule = 25:00":                                 "is not a time",
		"[task#1]\nschedule@n2 = 25:00":                              "schedule@n2: ... is not a time",
		"[task#1]\nschedule@n3 = 25:00":                              "schedule@n3: ... is not a time",
		"[task#1]\nschedule = {env.when}\n[env]\nwhen = soon":        "[task#1] schedule: ... soon",
		"[task#1]\nschedule = * :30 * feb":                           "never comes due",
		"[task#1]\nschedule = !12:00-14:00":                          "only excludes",
		"[task#1]\nschedule = [\"13:00\", \"!12:00-14:00\"]":         "never comes due",
		"run_schedule = daily\n[task#1]":                             "[DEFAULT] run_schedule: ... daily",
		"sync_schedule = daily":                                      "[DEFAULT] sync_schedule: ... daily",
		"monitor_schedule = !12:00-14:00":                            "monitor_schedule: ... only excludes",
		"[app#1]\nsubset = " + strings.Repeat("s", 129):              "subset: may have at most 128 bytes",
		numbered(250, "[app#%d]\ntags = "+numbered(20, "t%d ")+"\n"): "too long for a node to report",
	} {
		problems := check(t, ha+text).errors()
		assertProblems(t, problems, want)
		assert.NoError(t, onNode(t, ha+text).Err())
		assert.NoError(t, problems.InBackup().Err())
	}
}

func TestSchedulesThatSayNeverOrAreRareAreAccepted(t *testing.T) {
	for _, text := range []string{"", "@0", `["@0", "!12:00-14:00"]`, "04:00 mon:29 * feb", "* * 53"} {
		assertProblems(t, check(t, ha+"[task#1]\nschedule = "+text))
	}
}

// footprint runs a check, and returns the bytes that it allocates and the most that are live at a call to a driver.
func footprint(t *testing.T, facts Facts, text string) (allocated, live int, problems Problems) {
	t.Helper()
	file, drivers := fileOf("web", text), &weighingDrivers{}
	before := collected()
	problems = Check(t.Context(), facts, []*File{file}, nil, drivers, nil)
	return int(collected().TotalAlloc - before.TotalAlloc), int(drivers.live) - int(before.HeapAlloc), problems
}

func collected() (stats runtime.MemStats) {
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats
}

// weighingDrivers weigh the heap once for each instance, and complain of each word of an environment that is no assignment.
type weighingDrivers struct {
	fakeDrivers
	live uint64
}

func (d *weighingDrivers) Validate(_ context.Context, _ string, r sdk.Resource, _ bool) (v sdk.Validation, _ error) {
	if r.ID == "app#299" {
		d.live = max(d.live, collected().HeapAlloc)
	}
	if !strings.Contains(r.String("environment"), "=") {
		for i := range r.List("environment") {
			v.Problems = append(v.Problems, sdk.Problem{Keyword: "environment", Message: "bad word " + strconv.Itoa(i), Warning: i < 100})
		}
	}
	return v, nil
}

// manyApps ends in app#299.
var manyApps = numbered(200, "[app#%d]\n")

func TestResourcesShareALongValueThatTheyInherit(t *testing.T) {
	long := strings.Repeat("A=1 ", 3750)
	_, base, _ := footprint(t, factsOf(t, ""), ha+manyApps)
	for _, setting := range []string{"environment = " + long, "environment = N={name} " + long, "pre_start = echo " + long} {
		_, live, problems := footprint(t, factsOf(t, ""), ha+setting+"\n"+manyApps)
		require.NoError(t, problems.Err())
		assert.Less(t, live-base, 50*len(long), "%.20s: far less than a copy for each resource", setting)
	}
	plain, _, _ := footprint(t, factsOf(t, ""), ha+manyApps)
	allocated, _, _ := footprint(t, factsOf(t, ""), ha+"environment = "+long+"\n"+manyApps)
	assert.Less(t, allocated-plain, 200*len(long), "less than a copy for each resource")
}

func TestACheckHoldsOneNodesInstanceAtATime(t *testing.T) {
	text := "orchestrate = no\nenvironment = N={nodename}" + strings.Repeat("x", 15_000) + "\n" + manyApps
	_, one, _ := footprint(t, Facts{}, "nodes = n100\n"+text)
	_, many, problems := footprint(t, Facts{}, "nodes = "+numbered(10, "n%d ")+"\n"+text)
	require.NoError(t, problems.Err())
	assert.Less(t, many-one, 2<<20, "an instance takes 0.4 MiB")
}

func TestAFaultInEachWordOfAnInheritedValueGivesAShortList(t *testing.T) {
	_, live, problems := footprint(t, factsOf(t, ""), ha+"environment = "+strings.Repeat("a ", 1000)+"\n"+manyApps)
	assert.Less(t, live, 8<<20)
	assert.Len(t, problems.errors(), maxProblemsOfResource, "errors come before the driver's warnings")
	assert.Equal(t, moreProblems, problems[0].Message)

	_, live, problems = footprint(t, factsOf(t, ""), ha+"start_requires = app#100("+numbered(1100, "s%d,")+"up)\n"+
		numbered(40, "[app#%d]\n")+"[app#299]")
	assert.Less(t, live, 4<<20)
	assert.Len(t, problems, maxProblems+1)
}

func TestLeavingProblemsOutNeverMakesAFilePass(t *testing.T) {
	var problems Problems
	for line := range 5 * maxProblems {
		problems.warnf(place{file: "a", line: line}, "odd")
		problems.refusef(runnable, place{file: "a", line: line}, "too large")
		if line == 2*maxProblems {
			problems.errorf(place{file: "a", line: line}, "wrong")
			problems.warnf(place{file: "b"}, "odd")
		}
	}
	problems = problems.Sorted()
	assert.EqualError(t, problems.InBackup().Err(), "a:2000: wrong")
	assert.Len(t, problems, maxProblems+2)
	assert.Equal(t, "b", problems[len(problems)-1].File, "each file has its own share")
}

func TestAProblemQuotesOnlyTheEndsOfALongValue(t *testing.T) {
	problems := check(t, ha+"priority = "+strings.Repeat("é", 50_000))
	assertProblems(t, problems, `priority: "éé ... … ... éé" is not a whole number`)
	assert.Less(t, len(problems[0].Message), 2*maxProblemText)
}

func TestLongValuesThatDifferForEachResourceAreLimited(t *testing.T) {
	head := ha + "environment = R={rid}" + strings.Repeat("x", 15_000) + "\n"
	assertProblems(t, check(t, head+numbered(60, "[app#%d]\n")))
	assertProblems(t, check(t, head+manyApps), "web.conf: each of the 200 resources ... limit of 64 MiB")
	assert.NoError(t, onNode(t, head+manyApps).Err(), "a stored file runs on")

	largest := ha + numbered(spec.MaxResources, "[app#%[1]d]\nuser = %[1]d"+strings.Repeat("x", 1000)+"\n")
	assertProblems(t, check(t, largest))
}

func TestSettingsOfAllNodesTogetherAreLimited(t *testing.T) {
	file, _ := ParseCluster("", "[labels]\nbig = {nodename}"+strings.Repeat("{x}", 10)+"\nx = "+strings.Repeat("x", 25_000)+"\n"+
		numbered(300, "rack@n%d = 1\n"))
	settings, problems := file.Settings(Facts{})
	assertProblems(t, problems, "cluster.conf: ... limit of 64 MiB for all nodes")
	assert.Less(t, len(settings.Nodes), 300)

	var facts Facts
	for name := range strings.FieldsSeq(numbered(300, "n%d ")) {
		facts.Nodes = append(facts.Nodes, NodeFacts{Name: name})
	}
	settings, problems = file.Settings(facts)
	assert.True(t, problems.Failed())
	assert.Len(t, settings.Nodes, 300, "the nodes of a cluster all keep their settings")
}

func TestTermsThatEachSelectEveryNodeDoNotAddUp(t *testing.T) {
	var facts Facts
	for name := range strings.FieldsSeq(numbered(200, "n%d ")) {
		facts.Nodes = append(facts.Nodes, NodeFacts{Name: name})
	}
	policy, problems := fileOf("web", "nodes = "+numbered(500, "[n%d]* ")).Policy(facts)
	require.NoError(t, problems.Err())
	assert.Len(t, policy.Nodes, 200)
	assert.Less(t, cap(policy.Nodes), 2000)
}

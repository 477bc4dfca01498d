package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/model/spec"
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

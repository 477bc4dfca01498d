package config

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/schedule"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// scheduleKeywords are those of DEFAULT that hold a schedule, or give one to resources.
var scheduleKeywords = []string{
	"status_schedule", "monitor_schedule", "info_schedule", "resinfo_schedule",
	"comp_schedule", "run_schedule", "sync_schedule", "schedule",
}

// schedule reads one of the service's own.
func (e *evaluator) schedule(name string) string {
	v := e.read(e.file.defaults, name)
	if _, err := schedule.Parse(v.text); err != nil {
		e.found.errorf(v.at, "%v", err)
	} else {
		e.checkSchedule(v.at, v.text)
	}
	return v.text
}

func (fc *fileContext) checkSchedule(at place, text string) {
	if err := schedule.Check(text); err != nil {
		fc.found.refusef(runnable, at, "%v", err)
	}
}

// checkJobSchedule judges the schedule that a task or a sync has on this node.
func (e *evaluator) checkJobSchedule(s *section, r *spec.Resource) {
	if r.Runs() && r.Has("schedule") {
		e.checkSchedule(e.lookup(s, "schedule").at, r.String("schedule"))
	}
}

// checkWrittenSchedules checks every schedule in the text, since one that no node or resource uses today may be used later.
func (fc *fileContext) checkWrittenSchedules(sections []*section) {
	for _, s := range sections {
		for _, set := range s.settings {
			holdsOne := s.kind == defaultKind && slices.Contains(scheduleKeywords, set.name) ||
				groups[s.group].scheduled() && set.name == "schedule"
			if holdsOne && isLiteral(set.value) {
				fc.checkSchedule(set.place, set.value)
			}
		}
	}
}

package importer

import (
	"slices"
	"time"
)

// CheckEvery gives the time between two checks of the resource. Of several, the shortest counts.
func (r *Resource) CheckEvery(interval time.Duration) {
	const shortest = 100 * time.Millisecond
	if interval > 0 && (r.interval == 0 || interval < r.interval) {
		r.interval = max(interval, shortest)
	}
}

// SetTimeout gives a limit to one of the driver's keywords. The service's own limits are kept from cutting it short.
func (r *Resource) SetTimeout(key string, limit time.Duration) {
	switch r.SetDuration(key, limit); {
	case key == "check_timeout" || key == "stat_timeout":
		r.service.longestCheck = max(r.service.longestCheck, limit)
	case limit > time.Hour:
		r.service.Note(ToDo, r.At, "%s has a %s of over an hour, which is all that the whole service gets; set it in DEFAULT too", r.Label, key)
	}
}

// scheduleChecks writes one schedule if that says the same as an interval for each resource.
func (s *Service) scheduleChecks() {
	// The defaults of status_schedule and status_timeout.
	const statusInterval, statusTimeout = 10 * time.Minute, time.Minute
	if s.longestCheck > statusTimeout {
		s.SetDuration("status_timeout", s.longestCheck)
	}
	active := slices.DeleteFunc(slices.Clone(s.Resources), func(r *Resource) bool { return r.Inactive })
	if len(active) == 0 {
		return
	}
	common := active[0].interval
	if common > 0 && common <= statusInterval && common%time.Second == 0 &&
		!slices.ContainsFunc(active, func(r *Resource) bool { return r.interval != common }) {
		s.Set("monitor_schedule", "@"+Duration(common))
		return
	}
	for _, r := range active {
		r.SetDuration("check_interval", r.interval)
	}
}

package spec

// Status is OpenSVC's word for how a resource, an instance or a service is doing.
type Status string

// The statuses.
const (
	Up            Status = "up"
	Down          Status = "down"
	Warn          Status = "warn"
	NotApplicable Status = "n/a"
	// Undefined is a resource that has not been checked.
	Undefined   Status = "undef"
	StandbyUp   Status = "stdby up"
	StandbyDown Status = "stdby down"
)

// Merge gives the status of an instance from those of its resources.
func Merge(statuses ...Status) Status {
	present := map[Status]bool{}
	merged := NotApplicable
	for _, status := range statuses {
		if status != NotApplicable && status != Undefined {
			present[status], merged = true, status
		}
	}
	switch {
	case len(present) <= 1:
		return merged
	case len(present) > 2:
		return Warn
	case present[Up] && present[StandbyUp]:
		return Up
	case present[Down] && present[StandbyUp]:
		return StandbyUp
	case present[Down] && present[StandbyDown]:
		return StandbyDown
	}
	return Warn
}

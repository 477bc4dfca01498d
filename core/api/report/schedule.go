package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Timetable is what `schedule` prints.
type Timetable struct {
	Entries []Scheduled `json:"entries"`
}

// Scheduled is a task or a sync, wherever it runs, or a routine of the answering node.
type Scheduled struct {
	Service spec.Path `json:"service"`
	// What is a resource's id, or the keyword of a routine.
	What string `json:"what"`
	// Schedule is empty for none, or if the answering node is not one of the service's.
	Schedule string    `json:"schedule,omitempty"`
	Last     time.Time `json:"last,omitzero"`
	LastOn   string    `json:"last_on,omitempty"`
	Running  bool      `json:"running,omitempty"`
	Error    string    `json:"error,omitempty"`
	Next     time.Time `json:"next,omitzero"`
}

// Timetable joins the answering node's routines with the runs that all nodes report.
func (c Cluster) Timetable(own string, paths []spec.Path, routines []node.Routine) Timetable {
	type key struct {
		service spec.Path
		what    string
	}
	entries := map[key]Scheduled{}
	for _, r := range routines {
		entry := Scheduled{Schedule: r.Schedule, Last: r.Last, Next: r.Next}
		if !r.Last.IsZero() {
			entry.LastOn = own
		}
		entries[key{r.Service, cmp.Or(r.Resource, r.Keyword)}] = entry
	}
	for _, path := range paths {
		service := c.FindService(path)
		for _, n := range c.Nodes {
			if service.Instances[n.Name] == nil {
				continue
			}
			current := service.CurrentReport(n) != nil
			for _, run := range service.Instances[n.Name].Runs {
				entry := entries[key{path, run.Resource}]
				if run.Began.After(entry.Last) {
					entry.Last, entry.LastOn, entry.Running, entry.Error = run.Began, n.Name, run.Running && current, run.Error
				}
				if current && !run.Next.IsZero() && (entry.Next.IsZero() || run.Next.Before(entry.Next)) {
					entry.Next = run.Next
				}
				entries[key{path, run.Resource}] = entry
			}
		}
	}
	timetable := Timetable{Entries: []Scheduled{}}
	for key, entry := range entries {
		entry.Service, entry.What = key.service, key.what
		timetable.Entries = append(timetable.Entries, entry)
	}
	slices.SortFunc(timetable.Entries, func(a, b Scheduled) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.What, b.What))
	})
	return timetable
}

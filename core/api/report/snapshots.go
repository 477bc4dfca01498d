package report

import (
	"time"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Snapshots is what `snapshot list` prints, the oldest first.
type Snapshots struct {
	Store     string     `json:"store"`
	Snapshots []Snapshot `json:"snapshots"`
}

// Snapshot is one saved state of a service's data.
type Snapshot struct {
	ID        string    `json:"id"`
	Service   spec.Path `json:"service"`
	Time      time.Time `json:"time"`
	Node      string    `json:"node"`
	Resources []string  `json:"resources"`
}

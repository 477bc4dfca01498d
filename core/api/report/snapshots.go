package report

import (
	"github.com/holdfast-ha/holdfast/core/host/snapshot"
)

// Snapshots is what `snapshot list` prints, the oldest first.
type Snapshots struct {
	Store     string              `json:"store"`
	Snapshots []snapshot.Snapshot `json:"snapshots"`
}

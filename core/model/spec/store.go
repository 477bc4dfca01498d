package spec

import (
	"fmt"
	"time"

	"github.com/google/uuid"
)

// Store is a [store#NAME] section, evaluated for one node.
type Store struct {
	Name         string `json:"name"`
	Repository   string `json:"repository"`
	PasswordFile string `json:"password_file"`
	// SecretFiles maps variables to the files that hold their values.
	SecretFiles map[string]string `json:"secret_files,omitempty"`
	Timeout     time.Duration     `json:"timeout"`
}

// Snapshots is what the snapshot_* keywords say.
type Snapshots struct {
	// MaxPause is 0 if the programs are never to be frozen.
	MaxPause time.Duration `json:"max_pause,omitempty"`
	// Exclude has resources' ids and absolute paths.
	Exclude []string `json:"exclude,omitempty"`
}

// Restore is `restore_from`.
type Restore struct {
	Store    Store  `json:"store"`
	Service  Path   `json:"service"`
	Snapshot string `json:"snapshot"`
}

// ParseSnapshotID returns the one spelling of a snapshot's id.
func ParseSnapshotID(text string) (string, error) {
	id, err := uuid.Parse(text)
	if err != nil {
		return "", fmt.Errorf("%.80q is not the id of a snapshot; `holdfast snapshot list` shows them", text)
	}
	return id.String(), nil
}

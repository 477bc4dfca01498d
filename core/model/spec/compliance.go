package spec

import "time"

// Compliance is what the comp_* keywords say.
type Compliance struct {
	// Modules are absolute paths.
	Modules  []string      `json:"modules"`
	Schedule string        `json:"schedule"`
	Timeout  time.Duration `json:"timeout"`
}

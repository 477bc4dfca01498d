package report

import "time"

// Values is what `secret list` and `configmap list` print.
type Values struct {
	Values []Value `json:"values"`
}

// Value tells of a secret or a config value, without its content.
type Value struct {
	Name     string    `json:"name"`
	Revision uint64    `json:"revision"`
	SetBy    string    `json:"set_by"`
	SetAt    time.Time `json:"set_at"`
	// UsedBy are the services that name it, and "cluster" for cluster.conf.
	UsedBy []string `json:"used_by"`
}

// ValueChange is what `set` and `delete` print.
type ValueChange struct {
	Name     string     `json:"name"`
	Kind     ChangeKind `json:"kind"`
	Revision uint64     `json:"revision,omitempty"`
	// Outdated are the services that run with an earlier value until they are restarted.
	Outdated []string `json:"outdated,omitempty"`
}

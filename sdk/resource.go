package sdk

import (
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

// Resource is one section of a service file, evaluated for one node.
//
// The agent has checked every value against its keyword's kind, so the
// accessors return no error: an unset keyword gives the zero value.
type Resource struct {
	// Service is "web", or "test/svc/web" outside the root namespace.
	Service   string `json:"service"`
	ServiceID string `json:"service_id,omitempty"`
	// ID is the section's name, such as "fs#1".
	ID string `json:"id"`
	// Type is the canonical name of the resource's type.
	Type string `json:"type"`
	Node string `json:"node"`
	// Keywords are by canonical name, in normal form, with defaults filled in.
	Keywords map[string]string `json:"keywords"`
	// Container is the id of the sibling in which the resource runs, if it sets `encap`.
	Container string `json:"container,omitempty"`
	// Siblings are the service's other resources, without places or siblings.
	Siblings []Resource `json:"siblings,omitempty"`
	// Places is empty when a resource is validated away from its node.
	Places Places `json:"-"`
	// Started says that the agent has seen the resource run as its own, and not stop
	// since. What is in its place is then not foreign, even if RunDir has been lost.
	Started bool `json:"-"`
	// Unfenced says that a lost node may still be running, with its disks in use. A reservation is then not released.
	Unfenced bool `json:"-"`
	// Standby resources run on each of the service's nodes, and not only on its owner.
	Standby bool `json:"standby,omitempty"`
	// Topology is set for a promotable resource, in every call but Validate. It has no members until the agent knows the cluster.
	Topology Topology `json:"-"`
}

// Places says where a resource may keep things on its node. A driver creates
// the directories that it uses.
type Places struct {
	// RunDir is the resource's own directory, empty after a reboot.
	RunDir string
	// SharedRunDir is like RunDir, but common to all resources on the node.
	SharedRunDir string
	// StateDir is the resource's own directory that outlives a reboot.
	StateDir string
	// LogFile is where `holdfast logs` looks for the resource's output.
	LogFile string
	// ProcessGroup is the resource's own group, for package procgroup.
	ProcessGroup string
}

// ServiceGroup is the process group that holds all those of the service.
func (p Places) ServiceGroup() string {
	parent := filepath.Dir(p.ProcessGroup)
	if strings.HasPrefix(filepath.Base(parent), "subset#") {
		return filepath.Dir(parent)
	}
	return parent
}

// Group is the part of the id before the '#'.
func (r Resource) Group() string {
	group, _, _ := strings.Cut(r.ID, "#")
	return group
}

// Has reports whether a keyword has a value that is not empty.
func (r Resource) Has(name string) bool { return r.Keywords[name] != "" }

// String returns a keyword's value as text.
func (r Resource) String(name string) string { return r.Keywords[name] }

// Bool returns a keyword of kind [keyword.Bool].
func (r Resource) Bool(name string) bool { return r.Keywords[name] == "true" }

// Int returns a keyword of kind [keyword.Int], or of [keyword.Size] in bytes.
func (r Resource) Int(name string) int64 {
	n, _ := strconv.ParseInt(r.Keywords[name], 10, 64)
	return n
}

// Duration returns a keyword of kind [keyword.Duration].
func (r Resource) Duration(name string) time.Duration {
	d, _ := time.ParseDuration(r.Keywords[name])
	return d
}

// List returns a keyword of kind [keyword.List].
func (r Resource) List(name string) []string { return strings.Fields(r.Keywords[name]) }

// Words returns a keyword of kind [keyword.Words].
func (r Resource) Words(name string) []string {
	words, _ := keyword.ParseWords(r.Keywords[name])
	return words
}

// Command returns the argument vector of a keyword of kind [keyword.Command].
func (r Resource) Command(name string) []string {
	argv, _ := keyword.ParseCommand(r.Keywords[name])
	return argv
}

// Package setup is what `cluster init` and `cluster join` leave in the state
// directory, so that the agent needs no flags.
package setup

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk/durable"
)

// FileName is the settings' file in the state directory.
const FileName = "node.json"

// Node is a node's own settings.
type Node struct {
	Format  int            `json:"format"`
	Name    string         `json:"node"`
	Listen  netip.AddrPort `json:"listen"`
	Witness bool           `json:"witness,omitempty"`
	// Joined is set by `cluster join`.
	Joined bool `json:"joined,omitempty"`
	// Managed nodes run a Consul of holdfast's own, and have no use for Consul below.
	Managed bool   `json:"managed"`
	Consul  Consul `json:"consul,omitzero"`
	// AllowOpenConsul is each node's own choice, so it is no part of what a member tells a newcomer.
	AllowOpenConsul bool `json:"allow_open_consul,omitempty"`
}

// Load returns the zero value for a node that was never set up.
func Load(stateDir string) (Node, error) {
	var node Node
	path := filepath.Join(stateDir, FileName)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return node, nil
	}
	if err == nil {
		err = json.Unmarshal(text, &node)
	}
	switch {
	case err != nil:
		return node, fmt.Errorf("%s cannot be read: %w", path, err)
	case node.Format > cluster.Format:
		return node, fmt.Errorf("%s was written by a later release of holdfast", path)
	}
	return node, nil
}

// Save replaces the settings.
func (n Node) Save(stateDir string) error {
	n.Format = cluster.Format
	text, err := json.MarshalIndent(n, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(stateDir, FileName), append(text, '\n'))
}

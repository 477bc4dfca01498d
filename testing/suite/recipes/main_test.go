// Package recipes follows the pages of docs/recipes as they are printed.
package recipes

import (
	"testing"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/manual"
)

func TestMain(m *testing.M) { lab.Main(m) }

const floatingIP = "10.77.0.100"

// guidedCluster is what Getting started leaves: three nodes that run their own Consul.
func guidedCluster(t *testing.T) *lab.Lab {
	return lab.New(t, lab.WithLongLease(lab.Config{NodeConfig: lab.NodeConfig{Consul: lab.ManagedConsul}}))
}

func readRecipe(t *testing.T, name string, replacements ...string) manual.Page {
	return manual.Read(t, "recipes/"+name, append(replacements, "10.0.0.", "10.77.0.")...)
}

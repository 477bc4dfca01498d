package container

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

// hasLodgers reports whether any resource is to run in the container.
func hasLodgers(r sdk.Resource) bool {
	return slices.ContainsFunc(r.Siblings, func(s sdk.Resource) bool { return s.Container == r.ID })
}

func validateLodgers(v *sdk.Validation, r sdk.Resource) {
	if !hasLodgers(r) {
		return
	}
	if !r.Bool("detach") {
		v.Errorf("detach", "a container that runs to its end cannot hold resources with encap")
	}
	if r.Has("userns") && r.String("userns") != "host" {
		v.Errorf("userns", "a container with a user namespace cannot hold resources with encap")
	}
}

// showEntrance does so whether or not there are lodgers, as one may be added at any time.
func (c container) showEntrance(s sighting) error {
	process, alive := s.process()
	if !alive || !c.owns(s) {
		return nil
	}
	// Values from files stay off the disk, and each command has an identity of its own.
	withheld := slices.Concat(fileVariables(c.Resource), identityVariables)
	env := slices.DeleteFunc(slices.Clone(s.Env), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains(withheld, name)
	})
	return program.ShowEntrance(c.Resource, program.Entrance{Process: process, Env: env})
}

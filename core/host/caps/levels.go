package caps

import (
	"cmp"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// top is the level of the service itself.
const top = "."

// levels holds the caps of a service's groups, by path beneath the service's own.
type levels map[string]spec.Caps

func levelOf(r *spec.Resource) string { return path.Join(r.SubsetGroup, r.ID) }

func levelsOf(in *spec.Instance) levels {
	all := levels{top: in.Caps}
	for i := range in.Resources {
		r := &in.Resources[i]
		if all[levelOf(r)] = r.Caps; r.SubsetGroup != "" {
			all[r.SubsetGroup] = in.SubsetCaps[r.SubsetGroup]
		}
	}
	if in.Uncapped {
		for level := range all {
			all[level] = nil
		}
	}
	return all
}

func (ls levels) anySet() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(ls)), func(caps spec.Caps) bool { return len(caps) > 0 })
}

// downwards lists parents before their children.
func (ls levels) downwards() []string {
	return slices.Sorted(maps.Keys(ls)) // top sorts before any section's name
}

// after adds what was in force before. A cap that has left the file stays for as
// long as keep says, and is then undone.
func (ls levels) after(earlier levels, keep func(level string) bool) levels {
	merged := maps.Clone(ls)
	for level, old := range earlier {
		caps, kept := spec.Caps{}, len(old) > 0 && keep(level)
		for name, value := range old {
			if caps[name] = value; !kept {
				caps[name] = spec.Cap{Default: true}
			}
		}
		maps.Copy(caps, ls[level])
		merged[level] = caps
	}
	return merged
}

// sectionOf names a level as the service file does.
func sectionOf(level string) string {
	if level == top {
		return "DEFAULT"
	}
	return path.Base(level)
}

// programGroups maps each process group that holds programs to the level that caps
// it. Besides a resource's own, its driver may name one that the service shares.
func programGroups(in *spec.Instance, serviceGroup string) map[string]string {
	groups := map[string]string{}
	for i := range in.Resources {
		r := &in.Resources[i]
		if r.Stage == sdk.StageContainer {
			continue // its cgroups are its engine's
		}
		own := filepath.Join(serviceGroup, levelOf(r))
		groups[own] = levelOf(r)
		for _, cut := range r.Cuts {
			// OWN@PURPOSE holds the driver's helpers, not the user's programs.
			if strings.HasPrefix(cut.ProcessGroup, serviceGroup+"/") && !strings.HasPrefix(cut.ProcessGroup, own+"@") {
				groups[cut.ProcessGroup] = cmp.Or(groups[cut.ProcessGroup], top)
			}
		}
	}
	return groups
}

func limitsAny(caps spec.Caps) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(caps)), func(value spec.Cap) bool { return !value.Default })
}

// escapes reports whether a resource has caps that none of its processes come under.
func escapes(in *spec.Instance, r *spec.Resource, serviceGroup string) bool {
	inGroup := slices.Contains(r.Cuts, sdk.Cut{ProcessGroup: filepath.Join(serviceGroup, levelOf(r))})
	if in.Uncapped || r.Disabled || inGroup && r.Stage != sdk.StageContainer {
		return false
	}
	isProgram := r.Stage == sdk.StageApp || r.Stage == sdk.StageContainer
	return limitsAny(r.Caps) || limitsAny(in.SubsetCaps[r.SubsetGroup]) || isProgram && limitsAny(in.Caps)
}

package storage

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

// Targets identifies the devices, files and directories that a resource would destroy.
func Targets(ctx context.Context, resource string, names []string) ([]cluster.Target, error) {
	return inspect(ctx, strings.Join(names, ", "), func(m *machine) (targets []cluster.Target, err error) {
		for _, name := range names {
			identities, err := m.target(name)
			if err != nil {
				return nil, fmt.Errorf("identifying %s: %w", name, err)
			}
			if len(identities) > 0 {
				targets = append(targets, cluster.Target{Resource: resource, Name: name, Identities: sorted(identities)})
			}
		}
		return targets, nil
	})
}

func (m *machine) target(name string) ([]sdk.Claim, error) {
	identities, err := m.identify(name)
	if err != nil || !filepath.IsAbs(name) {
		return identities, err
	}
	resolved, _, err := resolve(name)
	if err != nil {
		return nil, err
	}
	if p := m.placeOf(resolved); p.server != "" {
		identities = append(identities, onAnyServer(p.inner))
	}
	found, err := m.file(name)
	return append(identities, found...), err
}

// Name is a path or a device that a service's file mentions.
type Name struct {
	Service    spec.Path
	Node, Text string
}

// NamesIn lists what an instance names: its devices, and each path in any keyword or trigger.
func NamesIn(instance *spec.Instance) (names []string) {
	var resources [][]string
	for _, r := range instance.Resources {
		own := r.ProvisionedDevices()
		for _, name := range slices.Sorted(maps.Keys(r.Keywords)) {
			own = append(own, PathsIn(r.Keywords[name])...)
		}
		resources, names = append(resources, own), append(names, own...)
		for _, hooks := range r.Hooks {
			for _, word := range slices.Concat(hooks.BlockingPre, hooks.Pre, hooks.BlockingPost, hooks.Post) {
				names = append(names, PathsIn(word)...)
			}
		}
	}
	slices.Sort(names)
	names = slices.Compact(names) // every resource repeats those of a value that it inherits
	// While the service is stopped, a path beneath a mount point does not lead where it will.
	for i, r := range instance.Resources {
		for _, source := range resources[i] {
			if !filepath.IsAbs(r.OrderKey) || within(source, r.OrderKey) {
				continue
			}
			for _, name := range names {
				if rest, beneath := strings.CutPrefix(name, r.OrderKey+"/"); beneath {
					names = append(names, source+"/"+rest)
				}
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// PathsIn finds the absolute paths in a value, also in forms such as --data=/srv/a,/srv/b and server:/srv/c.
func PathsIn(value string) (paths []string) {
	words, _ := keyword.ParseWords(value)
	for _, word := range slices.Concat([]string{value}, words, strings.Fields(value)) {
		if remoteSource.MatchString(word) {
			paths = append(paths, word)
		}
		for _, piece := range append(strings.FieldsFunc(word, func(r rune) bool { return strings.ContainsRune(`=:,;<>"'`, r) }), word) {
			if filepath.IsAbs(piece) && !strings.ContainsAny(piece, "\n\x00") {
				paths = append(paths, filepath.Clean(piece))
			}
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// Each visits names with their identities on this node, until a visit fails.
func Each(ctx context.Context, names []Name, visit func(Name, []sdk.Claim) error) error {
	_, err := inspect(ctx, "what other services name", func(m *machine) (struct{}, error) {
		for _, name := range names {
			identities, err := m.use(name.Text)
			if err != nil {
				return struct{}{}, fmt.Errorf("identifying %s, which %s names: %w", name.Text, name.Service, err)
			}
			if err := visit(name, identities); err != nil {
				return struct{}{}, err
			}
		}
		return struct{}{}, ctx.Err()
	})
	return err
}

func (m *machine) use(name string) ([]sdk.Claim, error) {
	if source := remoteSource.FindStringSubmatch(name); source != nil {
		return []sdk.Claim{onAnyServer(source[3])}, nil
	}
	identities, err := m.identify(name)
	if err != nil || !filepath.IsAbs(name) {
		return identities, err
	}
	found, err := m.needs(name)
	return append(identities, found...), err
}

package fs

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
)

// within reports whether path is dir or lies beneath it. Both are clean.
func within(path, dir string) bool {
	return path == dir || dir == "/" || strings.HasPrefix(path, dir+"/")
}

// placeOf is the mount point or directory of an fs resource. A flag has none.
func placeOf(r sdk.Resource) string {
	for _, name := range []string{"mnt", "path"} {
		if r.Has(name) {
			return filepath.Clean(r.String(name))
		}
	}
	return ""
}

func fsSiblings(r sdk.Resource) []sdk.Resource {
	return slices.DeleteFunc(slices.Clone(r.Siblings), func(s sdk.Resource) bool {
		return s.Group() != "fs" || s.ID == r.ID || placeOf(s) == ""
	})
}

// orderKey is the resource's place, so that a parent sorts before what lies in it.
// A bind mount must also follow what provides its source, or it would show the
// empty directory underneath; then its key, and its children's, extend that one's.
func orderKey(r sdk.Resource) string {
	if placeOf(r) == "" {
		return ""
	}
	all := append(fsSiblings(r), r)
	slices.SortFunc(all, func(a, b sdk.Resource) int { return strings.Compare(a.ID, b.ID) })
	keys := map[string]string{}
	var keyOf func(sdk.Resource) string
	keyOf = func(r sdk.Resource) string {
		if key, known := keys[r.ID]; known {
			return key
		}
		place, source := placeOf(r), ""
		if m := mountOf(r); m.kind == kindBind {
			source = m.source
		}
		keys[r.ID] = place // ends a circle
		for _, other := range all {
			base := placeOf(other)
			holdsPlace := within(place, base) && (place != base || r.Type == typeDirectory && other.Has("mnt"))
			if other.ID == r.ID || !holdsPlace && !within(source, base) {
				continue
			}
			if earlier := keyOf(other); earlier >= keys[r.ID] {
				keys[r.ID] = earlier + "/" + place
			}
		}
		return keys[r.ID]
	}
	return keyOf(r)
}

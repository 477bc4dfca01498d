package view

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/kv"
)

const (
	// degree keeps the trees' nodes small, since a change after a freeze copies one on each level.
	degree = 16
	// rememberedKeys is how far back [View.Since] reaches at least.
	rememberedKeys = 4096
)

// history lists the keys that changed last. Frozen copies share the list, which is only ever appended to.
type history struct {
	// origin is the same for a view and all its copies.
	origin *byte
	keys   []kv.Key
	count  int
}

func (h *history) add(key kv.Key) {
	if len(h.keys) == 2*rememberedKeys {
		h.keys = slices.Clone(h.keys[rememberedKeys:])
	}
	h.keys, h.count = append(h.keys, key), h.count+1
}

// Freeze returns a copy that never changes, and that any goroutine may read. Its cost does not grow with the
// services. It is the same value until the view changes.
func (v *View) Freeze() *View {
	if v.frozen == nil {
		frozen := *v
		frozen.entries, frozen.services = v.entries.Copy(), v.services.Copy()
		frozen.placer, frozen.decided, frozen.operations.waiting, frozen.frozen = nil, nil, nil, &frozen
		v.frozen = &frozen
	}
	return v.frozen
}

// Since lists, sorted, the keys of the state that have changed since an earlier frozen copy. known is false
// if that is nil, too old or of another view: anything may then have changed.
func (v *View) Since(earlier *View) (keys []kv.Key, known bool) {
	if earlier == nil || earlier.history.origin != v.history.origin {
		return nil, false
	}
	count := v.history.count - earlier.history.count
	if count < 0 || count > len(v.history.keys) {
		return nil, false
	}
	return slices.Compact(slices.Sorted(slices.Values(v.history.keys[len(v.history.keys)-count:]))), true
}

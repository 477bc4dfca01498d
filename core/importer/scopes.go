package importer

import "slices"

// SetOnEach has set give the resource its keywords for one node after another, and writes those that differ as KEY@NODE.
func (r *Resource) SetOnEach(nodes []string, set func(node string)) {
	before := r.entries
	var keys []string
	byKey := map[string]map[string]entry{}
	for _, node := range nodes {
		r.entries = slices.Clone(before)
		set(node)
		for _, e := range r.entries {
			if byKey[e.key] == nil {
				keys, byKey[e.key] = append(keys, e.key), map[string]entry{}
			}
			byKey[e.key][node] = e
		}
	}
	r.entries = nil
	for _, key := range keys {
		byNode := byKey[key]
		if !slices.ContainsFunc(nodes, func(node string) bool { return byNode[node].line != byNode[nodes[0]].line }) {
			r.entries = append(r.entries, byNode[nodes[0]])
			continue
		}
		for _, node := range nodes {
			if e, given := byNode[node]; given {
				r.Set(key+"@"+node, e.value)
			}
		}
	}
}

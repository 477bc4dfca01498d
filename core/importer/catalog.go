package importer

import "strings"

// Catalog finds things by a name that may have been typed in another case.
type Catalog[T any] struct{ exact, folded map[string]T }

// Add reports false, and keeps the first, if the name is taken.
func (c *Catalog[T]) Add(name string, thing T) bool {
	if c.exact == nil {
		c.exact, c.folded = map[string]T{}, map[string]T{}
	}
	if _, taken := c.exact[name]; taken {
		return false
	}
	c.exact[name] = thing
	if _, taken := c.folded[strings.ToLower(name)]; !taken {
		c.folded[strings.ToLower(name)] = thing
	}
	return true
}

// Find returns the zero value if nothing has the name.
func (c *Catalog[T]) Find(name string) T {
	if thing, found := c.exact[name]; found {
		return thing
	}
	return c.folded[strings.ToLower(name)]
}

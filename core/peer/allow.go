package peer

import (
	"errors"
	"sync/atomic"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

var errStranger = errors.New("the key is not on the allow list")

// AllowList maps keys to nodes. The zero value allows nobody. It is safe for concurrent use.
type AllowList struct {
	names atomic.Pointer[map[string]string]
}

// Set replaces the list. Calls on open connections are held to it too.
func (l *AllowList) Set(allowed []*cluster.Allowed) {
	names := make(map[string]string, len(allowed))
	for _, entry := range allowed {
		names[entry.Key] = entry.Node
	}
	l.names.Store(&names)
}

// keyOf is empty for a node that is not allowed.
func (l *AllowList) keyOf(node string) string {
	if names := l.names.Load(); names != nil {
		for key, name := range *names {
			if name == node {
				return key
			}
		}
	}
	return ""
}

func (l *AllowList) nodeOf(key string) (string, error) {
	if names := l.names.Load(); names != nil && key != "" && (*names)[key] != "" {
		return (*names)[key], nil
	}
	return "", errStranger
}

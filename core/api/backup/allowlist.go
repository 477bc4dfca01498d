package backup

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/peer"
)

const (
	// MaxAllowList bounds the text of an allow list, in bytes.
	MaxAllowList = 256 << 10
	revoked      = "revoked"
)

// FormatAllowList writes the list as text to edit.
func FormatAllowList(list []*cluster.Allowed) string {
	var text strings.Builder
	text.WriteString("# One node a line, in the order of installation: its name, then its key or \"revoked\".\n")
	for _, entry := range list {
		if entry.Key == "" {
			fmt.Fprintln(&text, entry.Node, revoked)
		} else {
			fmt.Fprintln(&text, entry.Node, entry.Key)
		}
	}
	return text.String()
}

// ParseAllowList undoes [FormatAllowList].
func ParseAllowList(fileName string, text []byte) ([]cluster.Allowed, error) {
	switch {
	case len(text) > MaxAllowList:
		return nil, fmt.Errorf("%s: an allow list may have %d KiB at most", fileName, MaxAllowList>>10)
	case bytes.IndexByte(text, 0) >= 0:
		return nil, fmt.Errorf("%s: it is binary or UTF-16; save it as UTF-8", fileName)
	}
	var list []cluster.Allowed
	for i, line := range strings.Split(strings.TrimPrefix(string(text), "\uFEFF"), "\n") {
		line, _, _ = strings.Cut(line, "#")
		if words := strings.Fields(line); len(words) > 0 {
			entry, err := parseEntry(words, list)
			if err != nil {
				return nil, fmt.Errorf("%s:%d: %w", fileName, i+1, err)
			}
			list = append(list, entry)
		}
	}
	if len(list) == 0 {
		return nil, fmt.Errorf("%s: it lists no node", fileName)
	}
	return list, nil
}

func parseEntry(words []string, earlier []cluster.Allowed) (entry cluster.Allowed, err error) {
	if len(words) != 2 {
		return entry, fmt.Errorf("write NAME KEY, or NAME %s", revoked)
	}
	entry = cluster.Allowed{Node: strings.ToLower(words[0]), Order: len(earlier) + 1}
	if err = spec.CheckName(entry.Node); err == nil && !strings.EqualFold(words[1], revoked) {
		entry.Key, err = peer.CheckPublic(words[1])
	}
	clashes := func(e cluster.Allowed) bool { return e.Node == entry.Node || e.Key == entry.Key && e.Key != "" }
	switch i := slices.IndexFunc(earlier, clashes); {
	case err != nil || i < 0:
		return entry, err
	case earlier[i].Node == entry.Node:
		return entry, fmt.Errorf("%s is listed twice", entry.Node)
	default:
		return entry, fmt.Errorf("%s has the key of %s; each node needs its own", entry.Node, earlier[i].Node)
	}
}

package fs

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// want resolves the resource's source. Devices named by a tag are sought in scope.
func (m mount) want(ctx context.Context, t table, point string, scope searchScope) (want, error) {
	w := want{Kind: m.kind, Type: m.name, Point: point, Source: m.source}
	var err error
	switch {
	case m.kind.onDevice():
		w.Source, w.Number, err = findDevice(ctx, m.source, scope)
	case m.kind == kindBind:
		if w.Source, err = t.resolve(ctx, m.source); err != nil {
			return w, err
		}
		holder := t.holding(w.Source)
		if holder == nil {
			return w, fmt.Errorf("the mount table has no entry for %s", w.Source)
		}
		w.Number, w.Root = numberOf(holder), filepath.Join(holder.Root, strings.TrimPrefix(w.Source, holder.Mountpoint))
	}
	return w, err
}

// metBy reports whether a mount is of the wanted source, wherever it is.
func (w want) metBy(m *mountinfo.Info) bool {
	switch w.Kind {
	case kindBind:
		return numberOf(m) == w.Number && m.Root == w.Root
	case kindMemory:
		return m.FSType == w.Type
	case kindNetwork:
		return (m.FSType == w.Type || slices.Contains(typeNamed(w.Type).listedAs, m.FSType)) &&
			plainRemote(m.Source) == plainRemote(w.Source)
	default:
		if m.FSType == "btrfs" { // is listed under a number of its own
			number, err := deviceNumber(m.Source)
			return err == nil && number == w.Number
		}
		return numberOf(m) == w.Number
	}
}

func plainRemote(source string) string {
	return strings.TrimRight(strings.ReplaceAll(source, `\`, "/"), "/")
}

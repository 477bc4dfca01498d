package fs

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/moby/sys/mountinfo"

	"github.com/holdfast-ha/holdfast/sdk"
)

// marker says that a mount is a resource's. It is written before the mount is
// made, and removed once the kernel has let go of it. A shared mount has several.
type marker struct {
	file string

	Service  string `json:"service"`
	Resource string `json:"resource"`
	Options  string `json:"options"`
	want
	// Made is missing only while the mount is being made.
	Made *fingerprint `json:"made,omitempty"`
	// WasShared says that another service has used the mount too.
	WasShared bool `json:"was_shared,omitempty"`
}

// want is what a resource mounts where, resolved on this node.
type want struct {
	Kind   kind   `json:"kind"`
	Type   string `json:"type"`
	Point  string `json:"point"`
	Source string `json:"source"`
	// Number is that of the block device, or of the file system that a bind mount shows.
	Number uint64 `json:"number,omitempty"`
	// Root is the source of a bind mount, as a path within its file system.
	Root string `json:"root,omitempty"`
}

// fingerprint tells a mount from one that later takes its place.
type fingerprint struct {
	ID     int    `json:"id"`
	Number uint64 `json:"number"`
	Source string `json:"source"`
}

func fingerprintOf(m *mountinfo.Info) *fingerprint { return &fingerprint{m.ID, numberOf(m), m.Source} }

// in returns the marked mount, if the kernel lists it.
func (k *marker) in(t table) *mountinfo.Info {
	return t.find(func(m *mountinfo.Info) bool {
		if m.Mountpoint != k.Point {
			return false
		}
		if k.Made != nil && *k.Made == *fingerprintOf(m) {
			return true
		}
		// A disk stays the service's to unmount, even if someone has mounted it afresh.
		return (k.Made == nil || k.Kind == kindDisk) && k.metBy(m)
	})
}

func (k *marker) owner() string { return k.Resource + " of " + k.Service }

func markerDir(r sdk.Resource) string { return filepath.Join(r.Places.SharedRunDir, "mounts") }

func (m mount) markerFile() string {
	return filepath.Join(markerDir(m.r), fileNameFor(m.r.Service, m.r.ID, m.point, m.source)+".json")
}

func (m mount) newMarker(w want) *marker {
	return &marker{file: m.markerFile(), Service: m.r.Service, Resource: m.r.ID, Options: strings.Join(m.options, ","), want: w}
}

// readMarker returns nil if there is none.
func readMarker(file string) (*marker, error) {
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	k := &marker{file: file}
	if err := json.Unmarshal(text, k); err != nil {
		return nil, fmt.Errorf("reading %s: %w", file, err)
	}
	return k, nil
}

func (k *marker) write() error {
	text, err := json.Marshal(k)
	if err != nil {
		return err
	}
	return renameio.WriteFile(k.file, text, 0o600, renameio.WithTempDir(filepath.Dir(k.file)))
}

// otherMarkers returns the markers of other resources that match.
func (m mount) otherMarkers(match func(*marker) bool) ([]*marker, error) {
	files, err := os.ReadDir(markerDir(m.r))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var markers []*marker
	own := m.markerFile()
	for _, entry := range files {
		file := filepath.Join(markerDir(m.r), entry.Name())
		if file == own || filepath.Ext(file) != ".json" {
			continue
		}
		k, err := readMarker(file)
		if err != nil {
			return nil, err
		}
		if k != nil && match(k) {
			markers = append(markers, k)
		}
	}
	return markers, nil
}

// holdersOf returns the markers that other resources have on a mount.
func (m mount) holdersOf(info *mountinfo.Info) ([]*marker, error) {
	return m.otherMarkers(func(k *marker) bool { return k.in(table{info}) != nil })
}

// diskHolder returns another resource that has the same disk mounted, if there is one.
func (m mount) diskHolder(t table, w want) (*marker, error) {
	holders, err := m.otherMarkers(func(k *marker) bool { return k.Kind == kindDisk && k.Number == w.Number && k.in(t) != nil })
	if len(holders) == 0 {
		return nil, err
	}
	return holders[0], nil
}

// Package backup reads and writes a cluster's configuration as files: all of it as
// an archive, and the allow list as text.
package backup

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

const (
	// MaxSize bounds an archive in bytes, packed or not.
	MaxSize = 64 << 20

	manifestFile  = "backup.json"
	allowListFile = "allowed-nodes"
)

// Backup is what operators have told a cluster. It has nothing of who runs what.
type Backup struct {
	Format    int                           `json:"format"`
	ClusterID string                        `json:"cluster_id"`
	Nodes     map[string]cluster.NodeIntent `json:"nodes"`
	Intents   map[spec.Path]cluster.Intent  `json:"services"`
	Tokens    []*cluster.APIToken           `json:"tokens,omitempty"`
	// Values have their data in files of their own, from which age too can decrypt a secret.
	Values []cluster.Value `json:"values,omitempty"`

	Allowed  []*cluster.Allowed         `json:"-"`
	Settings cluster.Text               `json:"-"`
	Files    map[spec.Path]cluster.Text `json:"-"`
}

// Take copies the configuration out of a view.
func Take(v *view.View) Backup {
	b := Backup{
		Format: cluster.Format, ClusterID: v.Facts().ClusterID, Allowed: v.Allowed(), Settings: v.SettingsText(),
		Nodes: map[string]cluster.NodeIntent{}, Intents: map[spec.Path]cluster.Intent{}, Files: map[spec.Path]cluster.Text{},
	}
	b.Tokens = v.APITokens()
	for _, allowed := range b.Allowed {
		b.Nodes[allowed.Node] = v.NodeIntent(allowed.Node)
	}
	for _, value := range v.Values() {
		b.Values = append(b.Values, *value)
	}
	for _, path := range v.Paths() {
		if service := v.Service(path); !service.Intent.Deleting {
			was := service.Intent
			b.Files[path], b.Intents[path] = service.Text, cluster.Intent{
				ID: was.ID, Home: was.Home, Revision: was.Revision, Frozen: was.Frozen,
				Stopped: was.Stopped, StandbyStopped: was.StandbyStopped, StoppedResources: was.StoppedResources,
			}
		}
	}
	return b
}

// FileName is a service's place in the archive, from which `apply` would take it too.
func FileName(path spec.Path) string {
	if path.Name() == string(path) {
		return "services/" + string(path) + ".conf"
	}
	return "services/namespaces/" + string(path) + ".conf"
}

func valueFileName(value cluster.Value) string {
	if value.Secret() {
		return string(value.Name) + ".age"
	}
	return string(value.Name)
}

// Pack returns a gzipped tar archive.
func (b Backup) Pack(now time.Time) ([]byte, error) {
	listed := b
	listed.Values = slices.Clone(b.Values)
	for i := range listed.Values {
		listed.Values[i].Data = nil
	}
	manifest, err := json.MarshalIndent(listed, "", "  ")
	if err != nil {
		return nil, err
	}
	files := map[string]string{
		manifestFile: string(manifest) + "\n", allowListFile: FormatAllowList(b.Allowed), spec.ClusterFileName: string(b.Settings),
	}
	for path, text := range b.Files {
		files[FileName(path)] = string(text)
	}
	for _, value := range b.Values {
		files[valueFileName(value)] = string(value.Data)
	}
	var plain, packed bytes.Buffer
	archive := tar.NewWriter(&plain)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(files[name])), ModTime: now}); err != nil {
			return nil, err
		}
		if _, err := io.WriteString(archive, files[name]); err != nil {
			return nil, err
		}
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	if plain.Len() > MaxSize {
		return nil, errTooLarge
	}
	zipper := gzip.NewWriter(&packed)
	_, err = plain.WriteTo(zipper)
	err = errors.Join(err, zipper.Close())
	return packed.Bytes(), err
}

var errTooLarge = fmt.Errorf("a backup may hold %d MiB at most", MaxSize>>20)

// Unpack undoes [Backup.Pack].
func Unpack(packed []byte) (Backup, error) {
	var b Backup
	files, err := readArchive(packed)
	switch {
	case errors.Is(err, errTooLarge):
		return b, err
	case err != nil:
		return b, fmt.Errorf("it is damaged, or not from `holdfast cluster backup`: %w", err)
	case files[manifestFile] == nil:
		return b, fmt.Errorf("it has no %s, so it is not from `holdfast cluster backup`", manifestFile)
	}
	if err := json.Unmarshal(files[manifestFile], &b); err != nil {
		return b, fmt.Errorf("%s: %w", manifestFile, err)
	}
	if b.Format > cluster.Format {
		return b, errors.New("it was written by a later release of holdfast")
	}
	if slices.ContainsFunc(b.Tokens, func(t *cluster.APIToken) bool { return t == nil || spec.CheckName(t.Name) != nil }) {
		return b, fmt.Errorf("%s has a token without a valid name", manifestFile)
	}
	list, err := ParseAllowList(allowListFile, files[allowListFile])
	if err != nil {
		return b, err
	}
	for _, entry := range list {
		b.Allowed = append(b.Allowed, &entry)
	}
	b.Settings, b.Files = cluster.Text(files[spec.ClusterFileName]), map[spec.Path]cluster.Text{}
	for path := range b.Intents {
		if parsed, err := spec.ParsePath(string(path)); err != nil || parsed != path {
			return b, fmt.Errorf("%s: %q is not a service", manifestFile, path)
		}
		text, found := files[FileName(path)]
		if !found {
			return b, fmt.Errorf("%s is missing from it", FileName(path))
		}
		b.Files[path] = cluster.Text(text)
	}
	for i, value := range b.Values {
		data, found := files[valueFileName(value)]
		if !found || value.Name == "" {
			return b, fmt.Errorf("%s is missing from it", valueFileName(value))
		}
		b.Values[i].Data = data
	}
	return b, nil
}

func readArchive(packed []byte) (map[string][]byte, error) {
	zipped, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	// Only its end has the checksum.
	plain, err := io.ReadAll(io.LimitReader(zipped, MaxSize+1))
	if len(plain) > MaxSize || len(packed) > MaxSize {
		return nil, errTooLarge
	}
	files, left := map[string][]byte{}, int64(MaxSize)
	for archive := tar.NewReader(bytes.NewReader(plain)); err == nil; {
		var header *tar.Header
		if header, err = archive.Next(); errors.Is(err, io.EOF) {
			return files, nil
		} else if err != nil {
			break
		}
		if left -= header.Size; left < 0 { // a sparse file is larger than its place
			return nil, errTooLarge
		}
		files[filepath.Clean(header.Name)], err = io.ReadAll(archive)
	}
	return nil, err
}

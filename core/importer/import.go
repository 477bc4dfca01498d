// Package importer holds what the translations of other cluster managers' files
// share: a tree that knows which of its parts were read, the services being
// made, the report, and the files that come of them.
package importer

import (
	"fmt"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// The limits on the input, and on what its references expand to.
const (
	MaxSize  = 64 << 20
	MaxDepth = 64
	// MaxParts bounds the memory that a file of tiny elements can take.
	MaxParts    = 2_000_000
	maxNodes    = 256
	maxServices = 10_000
)

// Import is a translation under way.
type Import struct {
	// Format is the name of the cluster manager that the files are from.
	Format string
	// ClusterName is as the input has it.
	ClusterName string

	services []*Service
	// cluster are the sections of cluster.conf.
	cluster []*Section
	// fenced are the nodes that have a fence device.
	fenced map[string]bool
	// isPair is set for a cluster of two nodes.
	isPair bool
	// reserving is set if the nodes were fenced by SCSI reservations, perhaps of the reservedDevices.
	reserving       bool
	reservedDevices Catalog[bool]

	// values are the files of secrets and config values.
	values []File
	notes  []Note
	names  names
	spent  int
	err    error
}

// New begins a translation.
func New(format string) *Import {
	return &Import{Format: format, fenced: map[string]bool{}, names: names{"service/cluster": 1}}
}

// Refuse ends the import, unless an earlier fault has.
func (im *Import) Refuse(at Place, format string, args ...any) {
	im.Fail(at.Errorf(format, args...))
}

// Fail is like Refuse, for an error that names its file and line already.
func (im *Import) Fail(err error) {
	if im.err == nil {
		im.err = err
	}
}

// Err is why the import was refused, or nil.
func (im *Import) Err() error { return im.err }

// Spend counts bytes that references or variables bring in, and reports whether the import goes on.
func (im *Import) Spend(at Place, size int) bool {
	const leastCost = 32
	if im.spent += max(size, leastCost); im.spent > MaxSize && im.err == nil {
		im.Refuse(at, "with its references and variables expanded, the input passes the limit of %d MiB", MaxSize>>20)
	}
	return im.err == nil
}

// NodeName spells a node's name as holdfast does, or refuses the import.
func (im *Import) NodeName(at Place, written string) string {
	name := strings.ToLower(written)
	if err := spec.CheckName(name); err != nil {
		im.Refuse(at, "the node's name %v", err)
	}
	return name
}

// AllowsNodes refuses the import if so many nodes pass the limit, and reports whether they are within it.
func (im *Import) AllowsNodes(at Place, count int) bool {
	if count > maxNodes {
		im.Refuse(at, "there are more than the limit of %d nodes", maxNodes)
	}
	return count <= maxNodes
}

// ClusterSection adds [KIND#NAME] to cluster.conf, under a name that is valid and free.
func (im *Import) ClusterSection(at Place, kind, name string) *Section {
	s := &Section{im: im, At: at, Group: kind, Index: im.names.take(kind, name)}
	im.cluster = append(im.cluster, s)
	return s
}

// names counts the uses of each KIND/NAME.
type names map[string]int

func (taken names) take(kind, written string) string {
	stem := slug(written, kind)
	name := stem
	for taken[kind+"/"+name] > 0 {
		taken[kind+"/"+stem]++
		name = fmt.Sprintf("%s-%d", stem, taken[kind+"/"+stem])
	}
	taken[kind+"/"+name] = 1
	return name
}

// slug makes a name that is safe as a file's, a service's or a section's.
func slug(written, fallback string) string {
	const maxLength = 56 // leaves room for a number
	words := strings.FieldsFunc(strings.ToLower(written), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '_' && r != '.'
	})
	name := strings.Trim(strings.Join(words, "-"), "-_.")
	if name = strings.TrimRight(name[:min(len(name), maxLength)], "-_."); name == "" {
		return fallback
	}
	return name
}

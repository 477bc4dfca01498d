package cluster

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

// Value is one key of a secret or of a config map.
type Value struct {
	Name valuefile.Name `json:"name"`
	// Revision and SetAt stay as they are when a secret is encrypted for other nodes.
	Revision uint64    `json:"revision"`
	SetBy    string    `json:"set_by"`
	SetAt    time.Time `json:"set_at"`
	// Readers is the [Readers.Digest] of those for whom a secret is encrypted.
	Readers string `json:"readers,omitempty"`
	// Data is in the format of age, for a secret.
	Data []byte `json:"data,omitempty"`
}

func (*Value) record() {}

// Secret reports whether the data is ciphertext.
func (v *Value) Secret() bool { return v.Name.Kind() == valuefile.Secret }

// SameAs reports whether two records have one content, whomever they are encrypted for.
func (v *Value) SameAs(other *Value) bool {
	return v == other || other != nil && v.Name == other.Name && v.Revision == other.Revision && v.SetAt.Equal(other.SetAt)
}

// Readers are the public keys for which secrets are encrypted, sorted.
type Readers []string

// ReadersOf leaves out the nodes that are revoked.
func ReadersOf(list []*Allowed) Readers {
	var keys Readers
	for _, allowed := range list {
		if allowed.Key != "" {
			keys = append(keys, allowed.Key)
		}
	}
	slices.Sort(keys)
	return keys
}

// Digest tells one set of readers from another.
func (r Readers) Digest() string {
	sum := sha256.Sum256([]byte(strings.Join(r, "\n")))
	return hex.EncodeToString(sum[:16])
}

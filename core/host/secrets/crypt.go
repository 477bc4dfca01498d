// Package secrets encrypts the cluster's secrets for its nodes, and keeps them and its config values in files on a tmpfs.
package secrets

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"filippo.io/age"
	"filippo.io/age/agessh"
	"golang.org/x/crypto/ssh"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/peer"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

// maxReaders is how many age accepts when it decrypts.
const maxReaders = 1024

var (
	// ErrNotAReader tells of a secret that none of the keys at hand can decrypt.
	ErrNotAReader = errors.New("it is not encrypted for this node")
	// ErrDamaged tells of one that no key can.
	ErrDamaged = errors.New("its ciphertext is damaged")
)

// Keys are private keys that may decrypt secrets.
type Keys []age.Identity

// NodeKeys returns the node's own key.
func NodeKeys(key *peer.Key) (Keys, error) {
	identity, err := agessh.NewEd25519Identity(key.Private())
	return Keys{identity}, err
}

// With adds the keys in a file: a node.key, an SSH key without a passphrase, or identities of age.
func (k Keys) With(file []byte) (Keys, error) {
	if identity, err := agessh.ParseIdentity(file); err == nil {
		return append(slices.Clip(k), identity), nil
	}
	identities, err := age.ParseIdentities(bytes.NewReader(file))
	if err != nil { // its text may quote the file
		return nil, errors.New("it is no private key: give a file from `holdfast secret keygen`, a node.key, or an SSH key without a passphrase")
	}
	return slices.Concat(k, identities), nil
}

// Open returns the content of a value of either kind.
func (k Keys) Open(value *cluster.Value) ([]byte, error) {
	if !value.Secret() {
		return value.Data, nil
	}
	plain, err := age.Decrypt(bytes.NewReader(value.Data), k...)
	if _, strange := errors.AsType[*age.NoIdentityMatchError](err); strange {
		return nil, ErrNotAReader
	}
	var content []byte
	if err == nil {
		content, err = io.ReadAll(io.LimitReader(plain, valuefile.MaxSize+1))
	}
	if err != nil || len(content) > valuefile.MaxSize {
		return nil, ErrDamaged
	}
	return content, nil
}

// Encrypter encrypts for one set of readers.
type Encrypter struct {
	digest     string
	recipients []age.Recipient
}

// NewEncrypter passes over a key that no node can have, such as one that was mistyped in `node allow`.
func NewEncrypter(readers cluster.Readers) *Encrypter {
	e := &Encrypter{digest: readers.Digest()}
	for _, key := range readers {
		_ = e.Add(key)
	}
	return e
}

// Add takes a further reader: a node's key, an SSH key or a recipient of age.
func (e *Encrypter) Add(key string) error {
	recipient, err := parseRecipient(strings.TrimSpace(key))
	if err == nil {
		_, err = recipient.Wrap(make([]byte, 16)) // some keys that parse are of no use
	}
	if err != nil { // it is not quoted, as it may be the private half
		return errors.New("it is no public key: give what `holdfast secret keygen` or `holdfast node key` printed, or the line of an SSH key")
	}
	e.recipients = append(e.recipients, recipient)
	return nil
}

func parseRecipient(key string) (age.Recipient, error) {
	if public, err := peer.ParsePublic(key); err == nil {
		return nodeRecipient(public)
	}
	if strings.HasPrefix(key, "ssh-") {
		return agessh.ParseRecipient(key)
	}
	return age.ParseX25519Recipient(key)
}

func nodeRecipient(key ed25519.PublicKey) (age.Recipient, error) {
	public, err := ssh.NewPublicKey(key)
	if err != nil {
		return nil, err
	}
	return agessh.NewEd25519Recipient(public)
}

// Fill returns the record with this content, which is encrypted if it is a secret's.
func (e *Encrypter) Fill(value cluster.Value, content []byte) (*cluster.Value, error) {
	if value.Data = content; !value.Secret() {
		return &value, nil
	}
	if len(e.recipients) > maxReaders {
		return nil, fmt.Errorf("a secret can be encrypted for %d nodes at most", maxReaders)
	}
	var sealed bytes.Buffer
	plain, err := age.Encrypt(&sealed, e.recipients...)
	if err != nil {
		return nil, err
	}
	_, err = plain.Write(content)
	err = errors.Join(err, plain.Close())
	value.Data, value.Readers = sealed.Bytes(), e.digest
	return &value, err
}

// Reencrypt returns a value as it is for the encrypter's readers.
func (e *Encrypter) Reencrypt(value *cluster.Value, keys Keys) (*cluster.Value, error) {
	content, err := keys.Open(value)
	if err != nil {
		return nil, err
	}
	return e.Fill(*value, content)
}

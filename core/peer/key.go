// Package peer is the channel between agents: gRPC over mutual TLS, with each
// end known by the public key that the allow list holds for it.
package peer

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/sdk/durable"
)

const (
	keyFile      = "node.key"
	publicPrefix = "ed25519:"
)

// Key is a node's private key.
type Key struct{ private ed25519.PrivateKey }

// LoadKey reads the key in a state directory, creating both if need be.
func LoadKey(stateDir string) (*Key, error) {
	path := filepath.Join(stateDir, keyFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = createKey(path); err == nil || errors.Is(err, fs.ErrExist) {
			text, err = os.ReadFile(path)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the node's key: %w", err)
	}
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, fmt.Errorf("%s is not a PEM file; remove it to make a new key, and allow that", path)
	}
	parsed, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	private, ok := parsed.(ed25519.PrivateKey)
	if err != nil || !ok {
		return nil, fmt.Errorf("%s holds no Ed25519 key; remove it to make a new key, and allow that", path)
	}
	return &Key{private}, nil
}

// createKey links a whole file into place, so that of two racing processes one key wins.
func createKey(path string) error {
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	der, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".key")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if err := errors.Join(pem.Encode(draft, &pem.Block{Type: "PRIVATE KEY", Bytes: der}), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(path))
}

// Public is the key as the allow list holds it.
func (k *Key) Public() string { return publicText(k.private.Public().(ed25519.PublicKey)) }

// Private is for decrypting secrets.
func (k *Key) Private() ed25519.PrivateKey { return k.private }

func publicText(key ed25519.PublicKey) string {
	return publicPrefix + base64.RawURLEncoding.EncodeToString(key)
}

// CheckPublic returns a pasted public key in its normal form.
func CheckPublic(text string) (string, error) {
	encoded, found := strings.CutPrefix(strings.TrimSpace(text), publicPrefix)
	key, err := base64.RawURLEncoding.DecodeString(encoded)
	if !found || err != nil || len(key) != ed25519.PublicKeySize {
		return "", errors.New("that is not a node's key: run `holdfast node key` on the node, and copy the whole line")
	}
	return publicText(key), nil
}

// tlsConfig accepts a peer by its key alone. Names and dates in certificates are
// not looked at, so no clock and no expiry can part two nodes.
func (k *Key) tlsConfig(accept func(key string) error) (*tls.Config, error) {
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, k.private.Public(), k.private)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		CurvePreferences:       []tls.CurveID{tls.X25519},
		Certificates:           []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: k.private}},
		ClientAuth:             tls.RequireAnyClientCert,
		InsecureSkipVerify:     true, // VerifyConnection takes its place
		SessionTicketsDisabled: true,
		VerifyConnection:       func(state tls.ConnectionState) error { return accept(keyOf(state)) },
	}, nil
}

func keyOf(state tls.ConnectionState) string {
	if len(state.PeerCertificates) > 0 {
		if key, ok := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey); ok {
			return publicText(key)
		}
	}
	return ""
}

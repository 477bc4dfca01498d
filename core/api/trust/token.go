package trust

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

const tokenPrefix = "hf1"

// Token is a caller's credential. It names the cluster's authority, so that its holder needs nothing else to know the nodes.
type Token struct {
	Name   string
	Pin    Pin
	secret string
}

// NewToken makes a random one.
func NewToken(name string, pin Pin) Token { return Token{Name: name, Pin: pin, secret: rand.Text()} }

// ParseToken undoes [Token.Text]. Its error quotes nothing.
func ParseToken(text string) (Token, error) {
	const secretLength = 26 // of rand.Text, at least
	parts := strings.SplitN(strings.TrimSpace(text), "_", 4)
	if len(parts) < 4 || parts[0] != tokenPrefix || len(parts[1]) != 2*pinBytes || len(parts[2]) < secretLength ||
		spec.CheckName(parts[3]) != nil {
		return Token{}, errors.New("that is not a whole token; `holdfast token create` prints one")
	}
	return Token{Pin: Pin(parts[1]), secret: parts[2], Name: parts[3]}, nil
}

// Text is the token as its holder has it.
func (t Token) Text() string {
	return strings.Join([]string{tokenPrefix, string(t.Pin), t.secret, t.Name}, "_")
}

// Hash is what the cluster keeps. A fast one will do, as the secret is random.
func (t Token) Hash() string {
	sum := sha256.Sum256([]byte(t.Text()))
	return hex.EncodeToString(sum[:])
}

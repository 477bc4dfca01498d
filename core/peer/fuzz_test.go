package peer

import (
	"crypto/ed25519"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzAPublicKeyHasOneSpelling(f *testing.F) {
	f.Add(" " + publicText(make([]byte, ed25519.PublicKeySize)) + "\n")
	f.Fuzz(func(t *testing.T, text string) {
		if key, err := ParsePublic(text); err == nil {
			require.Len(t, key, ed25519.PublicKeySize)
			spelled, err := CheckPublic(text)
			require.NoError(t, err)
			require.Equal(t, publicText(key), spelled)
		}
	})
}

package managed

import (
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/peer"
)

func newKey(t *testing.T) *peer.Key {
	key, err := peer.LoadKey(t.TempDir())
	require.NoError(t, err)
	return key
}

func TestOnlyAListedKeyIsTrusted(t *testing.T) {
	own, member, stranger := newKey(t), newKey(t), newKey(t)
	bundle, err := trust(own, []Party{{Key: own.Public()}, {Key: member.Public()}})
	require.NoError(t, err)
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(bundle))
	verify := func(key *peer.Key, at time.Time) error {
		text, err := identity(key, nil, time.Now())
		require.NoError(t, err)
		pair, err := tls.X509KeyPair(text, text)
		require.NoError(t, err)
		_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: serverName, CurrentTime: at})
		return err
	}
	require.NoError(t, verify(member, time.Now()))
	require.NoError(t, verify(member, time.Unix(60, 0)), "on a node that booted without a clock")
	require.Error(t, verify(stranger, time.Now()))
}

func TestACertificateIsRenewedHalfWay(t *testing.T) {
	key, now := newKey(t), time.Now()
	first, err := identity(key, []byte("damaged"), now)
	require.NoError(t, err)
	kept := func(key *peer.Key, after time.Duration) bool {
		text, err := identity(key, first, now.Add(after))
		require.NoError(t, err)
		return string(text) == string(first)
	}
	require.True(t, kept(key, certificateLife/2-time.Hour))
	require.False(t, kept(key, certificateLife/2+time.Hour))
	require.False(t, kept(newKey(t), 0))
}

// Package trust has what the two ends of the network API know each other by: the cluster's certificate authority, and tokens.
package trust

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"net"
	"time"
)

const (
	day = 24 * time.Hour
	// CertificateLife is how long a node's certificate lasts.
	CertificateLife = 90 * day
	authorityLife   = 30 * 365 * day
	// clockSkew is how far a client's clock may be behind.
	clockSkew = 7 * day
)

// Pin is the fingerprint of an authority's public key.
type Pin string

const pinBytes = 16

// PinOf is the pin of a certificate's key.
func PinOf(certificate *x509.Certificate) Pin {
	sum := sha256.Sum256(certificate.RawSubjectPublicKeyInfo)
	return Pin(hex.EncodeToString(sum[:pinBytes]))
}

// Authority signs the certificates of all nodes of a cluster.
type Authority struct{ pair tls.Certificate }

// newKey is of P-256, as browsers take no Ed25519.
func newKey() (*ecdsa.PrivateKey, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

// NewAuthority returns the certificate and the private key of a new authority, in PEM.
func NewAuthority(now time.Time) ([]byte, error) {
	key, err := newKey()
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "holdfast API " + rand.Text()[:8]}, // a trust store tells authorities apart by name
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(authorityLife),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	return append(encode("CERTIFICATE", certificate), encode("PRIVATE KEY", private)...), err
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

// ParseAuthority reads what [NewAuthority] returns.
func ParseAuthority(text []byte) (*Authority, error) {
	pair, err := tls.X509KeyPair(text, text)
	if err != nil {
		return nil, err
	}
	return &Authority{pair}, nil
}

// Pin is what tokens name the authority by.
func (a *Authority) Pin() Pin { return PinOf(a.pair.Leaf) }

// Certificate is the authority's own, in PEM.
func (a *Authority) Certificate() string { return string(encode("CERTIFICATE", a.pair.Leaf.Raw)) }

// Issue makes a certificate for a node. Its chain has the authority's too, for clients that know only the pin.
func (a *Authority) Issue(names []string, address net.IP, now time.Time) (*tls.Certificate, error) {
	key, err := newKey()
	if err != nil {
		return nil, err
	}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: names[0]}, DNSNames: names, IPAddresses: []net.IP{address},
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(CertificateLife),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, a.pair.Leaf, key.Public(), a.pair.PrivateKey)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: append([][]byte{der}, a.pair.Certificate...), PrivateKey: key}, nil
}

// Verify checks a node's chain. One from the pinned authority is good at any address, as that signs for nothing but the
// cluster's nodes. Any other must be for the host, and lead to one of the roots, which are the system's if nil.
func Verify(chain []*x509.Certificate, pin Pin, roots *x509.CertPool, host string) error {
	options := x509.VerifyOptions{DNSName: host, Roots: roots, Intermediates: x509.NewCertPool()}
	for _, certificate := range chain[1:] {
		if PinOf(certificate) == pin {
			options.DNSName, options.Roots = "", x509.NewCertPool()
			options.Roots.AddCert(certificate)
			break
		}
		options.Intermediates.AddCert(certificate)
	}
	_, err := chain[0].Verify(options)
	return err
}

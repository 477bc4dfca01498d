package managed

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"math/big"
	"time"

	"github.com/holdfast-ha/holdfast/core/peer"
)

const (
	datacenter = "dc1"
	// serverName is what Consul looks for in a server's certificate. Any node may become one.
	serverName = "server." + datacenter + ".consul"

	certificateLife = 365 * 24 * time.Hour
	// renewBefore leaves half a year for clocks that differ, or an agent that is stopped.
	renewBefore = certificateLife / 2
)

// Certificates are valid from long ago, for a node that boots without a clock.
var longAgo, never = time.Unix(0, 0), time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC)

func authority(key string) *x509.Certificate {
	return &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: key}, NotBefore: longAgo, NotAfter: never,
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
}

// trust makes a root certificate of each party's key. Nothing checks who signed a
// root, so the public keys are all that it takes.
func trust(own *peer.Key, parties []Party) ([]byte, error) {
	var bundle []byte
	for _, party := range parties {
		public, err := peer.ParsePublic(party.Key)
		if err != nil {
			return nil, fmt.Errorf("the key of %s: %w", party.Name, err)
		}
		der, err := x509.CreateCertificate(rand.Reader, authority(party.Key), authority(party.Key), public, own.Signer())
		if err != nil {
			return nil, err
		}
		bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return bundle, nil
}

// identity returns Consul's certificate and key: those given, unless they are due.
func identity(own *peer.Key, current []byte, now time.Time) ([]byte, error) {
	if pair, err := tls.X509KeyPair(current, current); err == nil &&
		pair.Leaf.Issuer.CommonName == own.Public() && pair.Leaf.NotAfter.Sub(now) > renewBefore {
		return current, nil
	}
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: serverName}, DNSNames: []string{serverName}, NotBefore: longAgo, NotAfter: now.Add(certificateLife),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, authority(own.Public()), private.Public(), own.Signer())
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalECPrivateKey(private)
	return append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: key})...), err
}

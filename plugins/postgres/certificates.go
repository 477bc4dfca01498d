package postgres

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

const (
	// identityFile has the node's key, which never leaves it, and its certificate.
	identityFile = "identity.pem"
	// authoritiesFile has what the server accepts of clients, and upstreamFile what a replica accepts of its primary.
	authoritiesFile = "authorities.pem"
	upstreamFile    = "upstream.pem"

	factPort        = "port"
	factCertificate = "certificate"
	// These two are there if the server shows a certificate of the user's.
	factAuthority  = "server_authority"
	factServerName = "server_name"
)

var identityName = lazyregexp.New(`^holdfast-[a-z0-9]+$`)

func (s *server) makeIdentity() error {
	if exists(s.inHome(identityFile)) {
		return nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	name := "holdfast-" + strings.ToLower(rand.Text())
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, BasicConstraintsValid: true,
		// It is trusted for as long as its node is a member, whatever the clocks say.
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	content := encode(certificate) + string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))
	_, err = s.writeHome(file{name: identityFile, content: []byte(content), private: true, durable: true})
	return err
}

func encode(certificate []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))
}

// decode skips whatever is no certificate, such as a key.
func decode(content []byte) (all []*x509.Certificate) {
	for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			all = append(all, certificate)
		}
	}
	return all
}

func readCertificates(path string) ([]*x509.Certificate, error) {
	content, err := os.ReadFile(path)
	all := decode(content)
	if err == nil && len(all) == 0 {
		err = fmt.Errorf("%s holds no certificate", path)
	}
	return all, err
}

// peer is another node that may replicate from this one.
type peer struct {
	Address     string `json:"address"`
	Name        string `json:"name"`
	Certificate []byte `json:"certificate"`
}

func peerOf(m sdk.Member) (peer, bool) {
	found := decode([]byte(m.Facts[factCertificate]))
	if len(found) == 0 || !identityName.MatchString(found[0].Subject.CommonName) {
		return peer{}, false
	}
	return peer{Address: m.Address, Name: found[0].Subject.CommonName, Certificate: found[0].Raw}, true
}

func peersIn(t sdk.Topology, self string) (peers []peer) {
	for _, m := range t.Members {
		if p, ok := peerOf(m); ok && m.Node != self {
			peers = append(peers, p)
		}
	}
	return peers
}

func (s *server) authorities(r run, chosen settings) (file, error) {
	trusted, err := readCertificates(s.inHome(identityFile)) // the file must not be empty
	if path := chosen["ssl_ca_file"]; path != "" {
		users, _ := readCertificates(beside(s.data, path)) // without it, fewer clients are let in
		trusted = append(trusted, users...)
	}
	var content string
	for _, certificate := range trusted {
		content += encode(certificate.Raw)
	}
	for _, p := range r.Peers {
		content += encode(p.Certificate)
	}
	return file{name: authoritiesFile, content: []byte(content)}, err
}

// usersCertificate is the path of the certificate that the user has the server show, if there is one.
func (s *server) usersCertificate(chosen settings) string {
	if path := chosen["ssl_cert_file"]; path != "" {
		return beside(s.data, path)
	}
	if exists(s.inData("server.crt")) {
		return s.inData("server.crt")
	}
	return ""
}

// serverIdentity returns what replicas are to check the user's certificate by, or nothing if there is none.
func (s *server) serverIdentity(chosen settings) (authority, name string, err error) {
	path := s.usersCertificate(chosen)
	if path == "" {
		return "", "", nil
	}
	chain, err := readCertificates(path)
	if err != nil {
		return "", "", fmt.Errorf("ssl_cert_file: %w", err)
	}
	leaf := chain[0]
	if ca := chosen["ssl_ca_file"]; ca != "" {
		more, err := readCertificates(beside(s.data, ca))
		if err != nil {
			return "", "", fmt.Errorf("ssl_ca_file: %w", err)
		}
		chain = append(chain, more...)
	}
	// Where the files have no root, Verify takes the system's.
	options := x509.VerifyOptions{Intermediates: x509.NewCertPool(), CurrentTime: leaf.NotBefore}
	own := options
	own.Roots = x509.NewCertPool()
	for _, certificate := range chain {
		if options.Intermediates.AddCert(certificate); slices.Equal(certificate.RawIssuer, certificate.RawSubject) {
			own.Roots.AddCert(certificate)
		}
	}
	paths, err := leaf.Verify(own)
	if err != nil {
		if paths, err = leaf.Verify(options); err != nil {
			return "", "", fmt.Errorf("replicas could not check %s: %w; name its authority in ssl_ca_file", path, err)
		}
	}
	for _, certificate := range paths[0][min(1, len(paths[0])-1):] {
		authority += encode(certificate.Raw)
	}
	names := slices.Clone(leaf.DNSNames)
	for _, address := range leaf.IPAddresses {
		names = append(names, address.String())
	}
	return authority, strings.Replace(cmp.Or(append(names, leaf.Subject.CommonName)...), "*", "holdfast", 1), nil
}

// facts are what the other nodes need, to follow this one or to let it follow them.
func (s *server) facts() map[string]string {
	own, err := readCertificates(s.inHome(identityFile))
	if err != nil {
		return nil // it is made by the first start
	}
	facts := map[string]string{factPort: s.String("port"), factCertificate: encode(own[0].Raw)}
	if authority, name, _ := s.serverIdentity(s.chosen()); authority != "" {
		facts[factAuthority], facts[factServerName] = authority, name
	}
	return facts
}

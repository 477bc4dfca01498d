package server

import (
	"crypto/tls"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-ha/holdfast/core/api/trust"
)

// certificateSource gives the certificate for a handshake.
type certificateSource func(*tls.ClientHelloInfo) (*tls.Certificate, error)

// calledAs is how a client has reached the node. The name is empty unless it is one of the node's with a domain.
type calledAs struct {
	address netip.Addr
	name    string
}

// issuedCertificates has the cluster's authority sign one for each address at which the node is called, floating ones included.
func (a *api) issuedCertificates() certificateSource {
	const maxAddresses = 4096
	names := []string{a.Node, "localhost"}
	if host, err := os.Hostname(); err == nil && !slices.Contains(names, strings.ToLower(host)) {
		names = append(names, strings.ToLower(host))
	}
	var mu sync.Mutex
	var issuer *trust.Authority
	var since time.Time
	issued := map[calledAs]*tls.Certificate{}
	return func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		state, err := a.Agent.State(hello.Context())
		if err != nil {
			return nil, err
		}
		authority, err := a.authorityIn(state.View)
		if err != nil { // a load balancer's check is still to be answered
			if authority, err = temporaryAuthority(); err != nil {
				return nil, err
			}
		}
		mu.Lock()
		defer mu.Unlock()
		now := time.Now().Round(0) // certificates go by the wall clock, which may be set
		if authority != issuer || now.Before(since) || now.Sub(since) > trust.CertificateLife/3 || len(issued) > maxAddresses {
			issuer, since = authority, now
			clear(issued)
		}
		called, hosts := calledAs{address: hello.Conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()}, names
		asked := strings.ToLower(hello.ServerName)
		if short, _, hasDomain := strings.Cut(asked, "."); hasDomain && slices.Contains(names, short) {
			called.name, hosts = asked, append(slices.Clip(names), asked)
		}
		if issued[called] == nil {
			issued[called], err = authority.Issue(hosts, called.address.AsSlice(), now)
		}
		return issued[called], err
	}
}

// ownCertificate reads the user's files again now and then, so that a renewal needs no restart.
func (a *api) ownCertificate(certFile, keyFile string) (certificateSource, error) {
	const rereadInterval = 10 * time.Second
	current, err := tls.LoadX509KeyPair(certFile, keyFile)
	var mu sync.Mutex
	readAt := time.Now()
	reread := func() {
		renewed, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			a.Log.Warn("cannot read --api-cert and --api-key again; the certificate in use stays", "error", err)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		current = renewed
	}
	return func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		mu.Lock()
		due := time.Since(readAt) > rereadInterval
		if due {
			readAt = time.Now()
		}
		mu.Unlock()
		if due {
			reread()
		}
		mu.Lock()
		defer mu.Unlock()
		return new(current), nil
	}, err
}

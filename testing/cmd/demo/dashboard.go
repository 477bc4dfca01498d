package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	apiPort = "7443"
	// listenerVariable holds the descriptor of a listener on the machine's own loopback.
	listenerVariable = "HOLDFAST_DEMO_LISTENER"
	// nodeTimeout is how soon a node that is off or cut off is passed over.
	nodeTimeout = 2 * time.Second
	// Not every browser takes a cookie with this prefix over plain HTTP, even from loopback.
	secureCookie, plainCookie = "__Host-holdfast", "holdfast-demo"
)

// listenOnMachine listens where the machine's browser can reach it. The lab runs in a copy of this program
// that has a network of its own, so the first process opens the socket, and the copies inherit it.
func listenOnMachine() error {
	if os.Getenv(listenerVariable) != "" {
		return nil
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	if err := unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}); err != nil {
		return err
	}
	return errors.Join(unix.Listen(fd, unix.SOMAXCONN), os.Setenv(listenerVariable, strconv.Itoa(fd)))
}

// inheritedListener takes that socket, so that the nodes do not inherit it too.
func inheritedListener() (net.Listener, error) {
	fd, err := strconv.Atoi(os.Getenv(listenerVariable))
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "listener")
	defer file.Close()
	return net.FileListener(file)
}

// serveDashboard passes the browser's requests to any node that answers. It speaks plain HTTP to the browser,
// which trusts loopback and would warn of the cluster's certificate.
func (d demo) serveDashboard(listener net.Listener) {
	token, authority := d.Holdfast("token", "create", "demo", "--role", "root"), x509.NewCertPool()
	authority.AppendCertsFromPEM([]byte(d.Holdfast("cluster", "ca")))
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "https", "cluster"
			replaceIn(r.Out.Header["Cookie"], plainCookie, secureCookie)
		},
		ModifyResponse: func(r *http.Response) error {
			replaceIn(r.Header["Set-Cookie"], secureCookie, plainCookie)
			return nil
		},
		Transport: &http.Transport{
			DialTLSContext:    func(ctx context.Context, _, _ string) (net.Conn, error) { return d.dialAnyNode(ctx, authority) },
			ForceAttemptHTTP2: true, HTTP2: &http.HTTP2Config{SendPingTimeout: nodeTimeout, PingTimeout: nodeTimeout},
		},
		ErrorLog: log.New(io.Discard, "", 0), // lost nodes are what the demo is about
	}
	go func() { _ = (&http.Server{Handler: proxy, ReadHeaderTimeout: time.Minute}).Serve(listener) }()
	say("The dashboard, for a browser on this machine:\n  address  http://%s/\n  token    %s", listener.Addr(), token)
}

func replaceIn(values []string, from, to string) {
	for i := range values {
		values[i] = strings.ReplaceAll(values[i], from, to)
	}
}

func (d demo) dialAnyNode(ctx context.Context, authority *x509.CertPool) (_ net.Conn, err error) {
	for _, n := range d.Nodes() {
		var conn net.Conn
		limited, cancel := context.WithTimeout(ctx, nodeTimeout)
		conn, err = d.Client().Dial(limited, "tcp", net.JoinHostPort(n.IP, apiPort))
		if cancel(); err == nil {
			return tls.Client(conn, &tls.Config{RootCAs: authority, ServerName: n.IP, NextProtos: []string{"h2"}}), nil
		}
	}
	return nil, err
}

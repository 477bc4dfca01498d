package app

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

// probes is the prefix of a pair of keywords, _tcp and _http.
type probes string

const (
	readiness probes = "ready"
	health    probes = "health"
)

func (p probes) tcp() string  { return string(p) + "_tcp" }
func (p probes) http() string { return string(p) + "_http" }

func (p probes) set(r sdk.Resource) bool { return r.Has(p.tcp()) || r.Has(p.http()) }

// try runs each probe that is set, once.
func (p probes) try(ctx context.Context, r sdk.Resource) error {
	for _, probe := range []struct {
		keyword string
		run     func(context.Context, sdk.Resource, string) error
	}{{p.tcp(), connect}, {p.http(), get}} {
		if !r.Has(probe.keyword) {
			continue
		}
		limited, cancel := context.WithTimeout(ctx, r.Duration("probe_timeout"))
		err := probe.run(limited, r, r.String(probe.keyword))
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("%s: timed out", probe.keyword)
		} else if err != nil {
			return fmt.Errorf("%s: %w", probe.keyword, err)
		}
	}
	return nil
}

func tcpAddress(target string) string {
	if !strings.Contains(target, ":") {
		return "localhost:" + target
	}
	return target
}

func connect(ctx context.Context, r sdk.Resource, target string) error {
	connection, err := program.Dialer(r)(ctx, "tcp", tcpAddress(target))
	if err != nil {
		return err
	}
	return connection.Close()
}

// get uses no proxy and follows no redirect: it asks the app and nobody else.
func get(ctx context.Context, r sdk.Resource, target string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return errors.New("not a URL")
	}
	if account := request.URL.User; account != nil {
		password, _ := account.Password()
		request.SetBasicAuth(account.Username(), password)
	}
	transport := &http.Transport{
		DialContext:       program.Dialer(r),
		DisableKeepAlives: true,
		TLSClientConfig:   &tls.Config{InsecureSkipVerify: !r.Bool("probe_verify_tls")},
	}
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(request) // unlike a client's, its errors omit the URL
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode < http.StatusOK || response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("answered with status %d", response.StatusCode)
	}
	return nil
}

func validateProbes(v *sdk.Validation, r sdk.Resource) {
	for _, p := range []probes{readiness, health} {
		if r.Has(p.tcp()) {
			_, port, _ := net.SplitHostPort(tcpAddress(r.String(p.tcp())))
			if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
				v.Errorf(p.tcp(), "%q is not PORT or HOST:PORT, with a port from 1 to 65535", r.String(p.tcp()))
			}
		}
		if r.Has(p.http()) {
			target, err := url.Parse(r.String(p.http()))
			if err != nil || target.Hostname() == "" || target.Scheme != "http" && target.Scheme != "https" {
				v.Errorf(p.http(), "is not a URL such as http://localhost:8080/") // it may hold a password
			}
		}
	}
	if (readiness.set(r) || health.set(r)) && r.Duration("probe_timeout") <= 0 {
		v.Errorf("probe_timeout", "must be more than 0")
	}
	if health.set(r) && r.Duration("health_interval") < minHealthInterval {
		v.Errorf("health_interval", "must be at least %s", minHealthInterval)
	}
	if health.set(r) && r.Int("health_failures") < 1 {
		v.Errorf("health_failures", "must be at least 1")
	}
}

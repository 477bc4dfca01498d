package app

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
)

// flaky is a server that fails as many requests as its counter says.
func flaky(t *testing.T) (*httptest.Server, *atomic.Int64) {
	failures := new(atomic.Int64)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if failures.Add(-1) >= 0 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(server.Close)
	return server, failures
}

func TestStartWaitsForReadiness(t *testing.T) {
	server, failures := flaky(t)
	failures.Store(5)
	address := server.Listener.Addr().String()
	s := newSubject(t, anyRoot(t), typeSimple, values{"start": "sleep 600", "ready_tcp": address, "ready_http": server.URL})
	require.NoError(t, s.start())
	assert.EqualValues(t, -1, failures.Load())
	require.NoError(t, s.stop())

	server.Close()
	s.r.Keywords["start"] = "true; exit 4"
	require.EqualError(t, s.start(), "the app ended before it was ready: exited with status 4")

	s.r.Keywords["start"], s.r.Keywords["ready_timeout"] = "sleep 600", "500ms"
	s.r.Keywords["ready_tcp"], s.r.Keywords["ready_http"] = "", "http://me:hunter2@"+address+"/?key=hunter2"
	err := s.start()
	require.ErrorContains(t, err, "timed out after 500ms: ready_http")
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestHealthIsPushed(t *testing.T) {
	server, failures := flaky(t)
	s := newSubject(t, anyRoot(t), typeSimple, values{"start": "sleep 600", "health_http": server.URL, "health_interval": "10ms"})
	require.NoError(t, s.start())
	failures.Store(2)
	assert.Equal(t, sdk.Up, s.status().State, "two failures are tolerated")

	pushed := s.watch()
	failures.Store(1 << 40)
	assert.Equal(t, "health_http: answered with status 503", pushed(sdk.Warn).Detail)
	failures.Store(0)
	pushed(sdk.Up)

	previous, closed := s.r, httptest.NewServer(nil)
	closed.Close()
	s.r = resource(t, typeSimple, values{"start": "sleep 600", "health_tcp": closed.Listener.Addr().String(), "health_interval": "10ms"})
	s.r.Places = previous.Places
	require.NoError(t, s.driver.Reload(s.call(), previous, s.r, grant()))
	assert.Contains(t, pushed(sdk.Warn).Detail, "connection refused")
}

func TestProbesVerifyCertificatesUnlessTold(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	r := resource(t, typeSimple, values{"health_http": server.URL, "probe_timeout": "30s"})
	require.ErrorContains(t, health.try(t.Context(), r), "certificate")
	r.Keywords["probe_verify_tls"] = "false"
	require.NoError(t, health.try(t.Context(), r))
}

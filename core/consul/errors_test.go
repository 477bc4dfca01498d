package consul

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAFailedRequestSaysItsCauseInPlainWords(t *testing.T) {
	nudge := func(ctx context.Context, server *httptest.Server) error {
		client, err := New(&api.Config{Address: server.URL}, DefaultPrefix)
		require.NoError(t, err)
		client.Advice = "look"
		return client.Nudge(ctx)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "No cluster leader", http.StatusInternalServerError)
	}))
	assert.Equal(t, ErrNoQuorum+"; look", nudge(t.Context(), server))

	late, cancel := context.WithDeadline(t.Context(), time.Unix(0, 0))
	defer cancel()
	assert.Equal(t, ErrNoQuorum+"; look", nudge(late, server))

	server.Close()
	assert.EqualError(t, nudge(t.Context(), server), "it is not running at "+server.Listener.Addr().String()+"; look")
}

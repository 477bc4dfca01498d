package server

import (
	"context"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/api/client"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

// closingAgent names its caller, and has the server closed as it answers.
type closingAgent struct {
	Agent
	close func()
}

func (a closingAgent) Recover(_ context.Context, _ []string, by string) (string, error) {
	a.close()
	return by, nil
}

func TestTheSocketIsItsOwnersInADirectoryOfAnyLength(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("long", 50))
	require.NoError(t, os.Mkdir(dir, 0o700))
	_, err := client.Dial(t.Context(), dir)
	require.ErrorIs(t, err, fs.ErrNotExist)
	me, err := user.Current()
	require.NoError(t, err)

	for range 2 { // the second run finds the socket of the first
		servers, closed := make(chan *Server, 1), make(chan struct{})
		server, err := Listen(Config{StateDir: dir, Log: hclog.NewNullLogger(), Agent: closingAgent{close: func() {
			go func() {
				(<-servers).Close()
				close(closed)
			}()
		}}})
		require.NoError(t, err)
		servers <- server
		socket, err := os.Stat(filepath.Join(dir, client.SocketName))
		require.NoError(t, err)
		require.Equal(t, fs.ModeSocket|0o600, socket.Mode())

		conn, err := client.Dial(t.Context(), dir)
		require.NoError(t, err)
		answer, err := agentv1.NewAgentServiceClient(conn).Recover(t.Context(), &agentv1.RecoverRequest{})
		require.NoError(t, err)
		require.Equal(t, me.Username, answer.GetSummary())
		<-closed
		conn.Close()
		_, err = client.Dial(t.Context(), dir)
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
	}
}

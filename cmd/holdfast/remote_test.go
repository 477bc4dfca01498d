package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/urfave/cli/v2"
)

// callWith runs an action as a command with these flags and arguments would.
func callWith(t *testing.T, flags []cli.Flag, args []string, action func(*call) error) error {
	app := &cli.App{Flags: flags, Action: offline(atLeast(0), action)}
	return app.RunContext(t.Context(), append([]string{"holdfast"}, args...))
}

func TestVariablesWinOverTheContextInUse(t *testing.T) {
	for _, name := range []string{stateDirVariable, addressVariable, contextVariable, tokenVariable, caVariable} {
		t.Setenv(name, "")
		require.NoError(t, os.Unsetenv(name))
	}
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	file, err := contextsFile()
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o700))
	require.NoError(t, os.WriteFile(file,
		[]byte(`{"current": "prod", "contexts": {"prod": {"addresses": ["n1"], "token_file": "root.token", "ca_file": "old.pem"}}}`), 0o600))
	endpointOf := func(args ...string) (e endpoint) {
		require.NoError(t, callWith(t, commonFlags(), args, func(c *call) (err error) {
			e, err = c.endpoint()
			return err
		}))
		return e
	}
	saved := endpoint{Addresses: []string{"n1"}, TokenFile: "root.token", CAFile: "old.pem"}
	assert.Equal(t, saved, endpointOf())
	t.Setenv(tokenVariable, "another")
	t.Setenv(caVariable, "new.pem")
	assert.Equal(t, endpoint{Addresses: []string{"n1"}, CAFile: "new.pem"}, endpointOf())
	assert.Equal(t, saved, endpointOf("--context", "prod"))
	assert.Equal(t, "ann.token", endpointOf("--token-file", "ann.token").TokenFile)
}

package setup

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSettingsComeBack(t *testing.T) {
	dir := t.TempDir()
	loaded, err := Load(dir)
	require.NoError(t, err)
	require.Zero(t, loaded)

	node := Node{
		Format: 1, Name: "n1", Listen: netip.MustParseAddrPort("[fd00::1]:7420"), Witness: true,
		Consul: Consul{Addresses: []string{"a:1", "b:1"}},
	}
	require.NoError(t, node.Save(dir))
	loaded, err = Load(dir)
	require.NoError(t, err)
	require.Equal(t, node, loaded)

	for text, cause := range map[string]string{`{"format": 2}`: "later release", `{"listen": "n1"}`: "node.json cannot be read"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, FileName), []byte(text), 0o600))
		_, err = Load(dir)
		assert.ErrorContains(t, err, cause)
	}
}

func TestBadWaysToConsulAreRefusedWithoutShowingASecret(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	require.NoError(t, os.WriteFile(file, []byte("SecretID: hush\n"), 0o600))
	for cause, consul := range map[string]Consul{
		"secret id, and nothing else": {TokenFile: file},
		"no such file":                {TokenFile: file + "-missing"},
		"the TLS files for Consul":    {CAFile: file},
		"cannot be one of several":    {Addresses: []string{"a:8500", "unix:///run/consul.sock"}},
	} {
		_, err := consul.Config()
		require.ErrorContains(t, err, cause)
		assert.NotContains(t, err.Error(), "hush")
	}
}

package fs

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

func TestCredentialsMayNameASecret(t *testing.T) {
	shared := t.TempDir()
	file := filepath.Join(valuefile.Dir(shared), "secrets", "nas", "login")
	options := func(written string) ([]string, error) {
		m := mountWith("cifs", "//nas/a", "ro,credentials="+written)
		m.r.Places.SharedRunDir = shared
		return m.optionsWithSecrets()
	}
	_, err := options("nas/login")
	require.True(t, sdk.IsCondition(err), err)
	require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o700))
	require.NoError(t, os.WriteFile(file, []byte("password=x\n"), 0o600))
	for written, want := range map[string]string{"nas/login": file, "/etc/holdfast/secrets/nas/login": file, "/root/login": "/root/login"} {
		got, err := options(written)
		require.NoError(t, err)
		assert.Equal(t, []string{"ro", "credentials=" + want}, got)
	}
}

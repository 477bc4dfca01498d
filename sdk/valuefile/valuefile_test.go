package valuefile

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestANameStandsForOneFile(t *testing.T) {
	for text, file := range map[string]string{
		"db/password":         "/etc/holdfast/secrets/db/password",
		"test:db/config.json": "/etc/holdfast/namespaces/test/secrets/db/config.json",
	} {
		name, err := Secret.Parse(text)
		require.NoError(t, err)
		assert.Equal(t, file, name.OwnFile())
		assert.Equal(t, text, name.String())
		assert.Equal(t, Secret, name.Kind())
	}
}

func TestABadNameIsRefusedUnquoted(t *testing.T) {
	for _, text := range []string{
		"", "db", "db/", "a/b/c", "../db", "db/..", "/etc/holdfast/secrets/a/b", ":a/b", "..:a/b", "a/..:a/b", "db/password=hunter2", "db/a b",
	} {
		_, err := Secret.Parse(text)
		assert.Equal(t, errName, err, text)
	}
	assert.Error(t, new(Name).UnmarshalText([]byte("secrets/../../passwd")))
}

func TestTheClustersValueIsReadWhereTheNodeHasNoFile(t *testing.T) {
	const name Name = "namespaces/valuefile-test/secrets/db/password"
	shared := t.TempDir()
	_, err := Read(shared, name.OwnFile())
	require.ErrorContains(t, err, "run `holdfast secret set valuefile-test:db/password`")

	kept := filepath.Join(Dir(shared), string(name))
	require.NoError(t, os.MkdirAll(filepath.Dir(kept), 0o700))
	require.NoError(t, os.WriteFile(kept, []byte("\ufeffhunter2\r\n"), 0o600))
	value, err := Read(shared, name.OwnFile())
	require.NoError(t, err)
	assert.Equal(t, "hunter2", value)
}

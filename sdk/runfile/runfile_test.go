package runfile

import (
	"io"
	"io/fs"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAReaderKeepsTheFileThatItOpened(t *testing.T) {
	path := t.TempDir() + "/record"
	require.NoError(t, Write(path, []byte("old")))
	reader, err := os.Open(path)
	require.NoError(t, err)
	defer reader.Close()
	require.NoError(t, Write(path, []byte("new")))

	old, err := io.ReadAll(reader)
	require.NoError(t, err)
	require.Equal(t, "old", string(old))
	current, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "new", string(current))
}

func TestAFailedWriteLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	require.ErrorIs(t, Write(dir+"/gone/record", nil), fs.ErrNotExist)
	require.NoError(t, os.Mkdir(dir+"/taken", 0o700))
	require.Error(t, Write(dir+"/taken", nil))
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, entries, 1)
}

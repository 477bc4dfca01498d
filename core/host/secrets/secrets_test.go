package secrets

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/peer"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

const password valuefile.Name = "namespaces/secrets-test/secrets/db/password"

type testNode struct {
	stateDir, public string
	keys             Keys
}

func newNode(t *testing.T) testNode {
	dir := t.TempDir()
	key, err := peer.LoadKey(dir)
	require.NoError(t, err)
	keys, err := NodeKeys(key)
	require.NoError(t, err)
	return testNode{dir, key.Public(), keys}
}

func encrypted(t *testing.T, revision uint64, content string, readers ...string) *cluster.Value {
	value, err := NewEncrypter(readers).Fill(cluster.Value{Name: password, Revision: revision}, []byte(content))
	require.NoError(t, err)
	require.NotContains(t, string(value.Data), content)
	return value
}

func TestOnlyItsReadersOpenASecret(t *testing.T) {
	n1, n2 := newNode(t), newNode(t)
	const noPoint, lowOrder = "ed25519:AgAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA", "ed25519:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
	value := encrypted(t, 1, "hunter2", noPoint, lowOrder, n1.public)
	content, err := n1.keys.Open(value)
	require.NoError(t, err)
	assert.Equal(t, "hunter2", string(content))
	_, err = n2.keys.Open(value)
	assert.ErrorIs(t, err, ErrNotAReader)

	file, err := os.ReadFile(filepath.Join(n1.stateDir, "node.key"))
	require.NoError(t, err)
	keys, err := n2.keys.With(file)
	require.NoError(t, err)
	_, err = keys.Open(value)
	assert.NoError(t, err)

	value.Data[len(value.Data)-1]++
	_, err = n1.keys.Open(value)
	assert.ErrorIs(t, err, ErrDamaged)
}

func TestAKeyInTheWrongPlaceIsNotQuoted(t *testing.T) {
	identity, err := age.GenerateX25519Identity()
	require.NoError(t, err)
	err = NewEncrypter(nil).Add(identity.String())
	require.ErrorContains(t, err, "no public key")
	assert.NotContains(t, err.Error(), identity.String())
	_, err = Keys{}.With([]byte(identity.String() + "x"))
	require.ErrorContains(t, err, "no private key")
	assert.NotContains(t, err.Error(), identity.String())
}

func TestAFileIsCurrentOrAbsentAndNeverOnADisk(t *testing.T) {
	n1, n2, shared := newNode(t), newNode(t), filepath.Join(t.TempDir(), "shared")
	files := NewFiles(shared, n1.keys)
	t.Cleanup(func() { assert.NoError(t, files.Close()) })
	after := func(values ...*cluster.Value) string {
		files.Want(values)
		files.Sync()
		content, err := valuefile.Read(shared, password.OwnFile())
		if err != nil {
			require.ErrorAs(t, err, new(valuefile.MissingError))
		}
		return content
	}
	first := encrypted(t, 1, "hunter2", n1.public)
	require.Equal(t, "hunter2", after(first))
	dir, err := filepath.EvalSymlinks(valuefile.Dir(shared))
	require.NoError(t, err)
	assert.True(t, inMemory(dir) && private(dir))

	require.NoError(t, os.RemoveAll(dir))
	assert.Equal(t, "hunter2", after(first), "it is put back")
	assert.Equal(t, "hunter2", after(encrypted(t, 1, "hunter2", n2.public)), "a revoked node keeps what it had")
	assert.Empty(t, after(encrypted(t, 2, "swordfish", n2.public)), "but does not go on with that after a change")
	assert.ErrorIs(t, files.Faults()[password], ErrNotAReader)
	assert.Equal(t, "swordfish", after(encrypted(t, 2, "swordfish", n1.public)))
	assert.Empty(t, files.Faults())

	files = NewFiles(shared, n1.keys)
	assert.Empty(t, after(), "a later agent removes what was deleted meanwhile")
	assert.NotEmpty(t, after(encrypted(t, 1, strings.Repeat("long", valuefile.MaxSize/4), n1.public)))
	dir, err = filepath.EvalSymlinks(valuefile.Dir(shared))
	require.NoError(t, err)
	require.NoError(t, files.Close())
	assert.NoDirExists(t, dir)
}

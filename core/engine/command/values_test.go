package command

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

func (b *bench) secret(revision uint64) *cluster.Value {
	return &cluster.Value{Name: "secrets/db/password", Revision: revision, Readers: cluster.ReadersOf(b.Allowed()).Digest()}
}

func TestASecretIsStoredOnlyForThePresentReaders(t *testing.T) {
	b := newBench(t)
	first, late := b.secret(1), b.secret(2)
	b.do(SetValue(first, nil))
	_, err := SetValue(b.secret(1), nil)(b.View)
	require.ErrorIs(t, err, ErrOutdated)
	b.do(Revoke("n2", "n1", "ann"))
	_, err = SetValue(late, first)(b.View)
	require.ErrorIs(t, err, ErrOtherReaders)

	again, second := b.secret(1), b.secret(2)
	b.do(SetValue(second, first))
	b.do(Reencrypted([]*cluster.Value{again}))
	assert.Equal(t, []*cluster.Value{second}, b.Values(), "an old value came back")
	b.do(DeleteValue(second.Name, "ann"))
	b.do(Reencrypted([]*cluster.Value{second}))
	assert.Empty(t, b.Values())
}

func TestTheUsersOfValuesAreFoundThroughScopesAndReferences(t *testing.T) {
	b := newBench(t)
	b.do(b.applying("", "[store#a]\nrepository = /a\npassword_file = vault/{nodename}"))
	b.do(b.applying("test/svc/web", plainFile+"comment = not/this\n[app#1]\nsecrets_environment@n2 = A={name}/key\n"+
		"configs_environment = B=web/level\n[container#1]\nregistry_creds = hub\n"+
		"[fs#1]\nmnt_opt = ro,credentials=/etc/holdfast/secrets/smb/login"))
	web := []view.ValueUser{{Service: "test/svc/web"}}
	assert.Equal(t, map[valuefile.Name][]view.ValueUser{
		"secrets/vault/n1": {{}}, "secrets/vault/n2": {{}}, "secrets/smb/login": web, "namespaces/test/secrets/web/key": web,
		"namespaces/test/configs/web/level": web, "namespaces/test/secrets/hub/config.json": web,
	}, b.ValueUsers())
}

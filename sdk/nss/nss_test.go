package nss

import (
	"os"
	"os/user"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

const (
	passwd = "ann:x:7001:7000::/home/ann:/bin/sh\n"
	group  = "staffers:x:7000:\ndba:x:7005:ann,nobody\n"
)

func TestUsersAndGroupsComeFromAnyModule(t *testing.T) {
	sandbox.ExtraUsers(t, passwd, group)
	var f Finder
	for _, key := range []string{"ann", "7001"} {
		ann, err := f.User(key)
		require.NoError(t, err)
		assert.Equal(t, &user.User{Username: "ann", Uid: "7001", Gid: "7000", HomeDir: "/home/ann"}, ann)
	}
	for _, name := range []string{"ann", "nobody"} {
		member, err := f.User(name)
		require.NoError(t, err)
		gids, err := f.Groups(member)
		require.NoError(t, err)
		assert.Contains(t, gids, uint32(7005), name)
	}
	gid, err := f.GroupID("dba")
	require.NoError(t, err)
	assert.EqualValues(t, 7005, gid)

	for _, name := range []string{"bob", "--help", ""} {
		_, err = f.User(name)
		require.ErrorIs(t, err, user.UnknownUserError(name))
		_, err = f.GroupID(name)
		require.ErrorIs(t, err, user.UnknownGroupError(name))
	}
}

func TestTheLastAnswerOutlastsAnOutageOnlyIfAskedTo(t *testing.T) {
	dir := sandbox.ExtraUsers(t, passwd, group)
	remembering, forgetting := Finder{Remembers: true}, Finder{}
	for _, f := range []*Finder{&remembering, &forgetting} {
		_, err := f.User("ann")
		require.NoError(t, err)
	}
	require.NoError(t, os.Remove(dir+"/passwd"))
	require.Eventually(t, func() bool {
		_, err := forgetting.User("ann")
		return err != nil
	}, 30*time.Second, 50*time.Millisecond)
	_, err := remembering.User("ann")
	require.NoError(t, err)

	require.NoError(t, unix.Mkfifo(dir+"/passwd", 0o644)) // the module hangs at it, as at a dead server
	_, err = remembering.User("bob")
	require.ErrorContains(t, err, "gave no answer in 5s")
	_, err = remembering.User("ann")
	require.NoError(t, err)
}

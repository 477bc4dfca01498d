package storage

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func sh(t *testing.T, script string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), "sh", "-ec", script).CombinedOutput()
	require.NoError(t, err, "%s: %s", script, output)
	return strings.TrimSpace(string(output))
}

func identify(t *testing.T, name string) []sdk.Claim {
	t.Helper()
	identities, err := Identify(t.Context(), []string{name})
	require.NoError(t, err)
	require.NotEmpty(t, identities, name)
	return identities
}

// fromAfar leaves only what holds on another kernel too.
func fromAfar(t *testing.T, name string) (identities []sdk.Claim) {
	t.Helper()
	boot := sh(t, "head -c 13 /proc/sys/kernel/random/boot_id")
	for _, identity := range identify(t, name) {
		identities = append(identities, sdk.Claim(strings.ReplaceAll(string(identity), boot, "elsewhere")))
	}
	return identities
}

// requireSame holds for two services on one node, and on two.
func requireSame(t *testing.T, a, b string) {
	t.Helper()
	for _, pair := range [][2]string{{a, b}, {b, a}} {
		wanted := identify(t, pair[0])
		assert.NotEmpty(t, cluster.Clash(wanted, identify(t, pair[1]), true), "%v on one node", pair)
		assert.NotEmpty(t, cluster.Clash(wanted, fromAfar(t, pair[1]), false), "%v on two nodes", pair)
	}
}

func requireApart(t *testing.T, a, b string) {
	t.Helper()
	assert.Empty(t, cluster.Clash(identify(t, a), identify(t, b), true), "%s and %s on one node", a, b)
	assert.Empty(t, cluster.Clash(identify(t, a), fromAfar(t, b), false), "%s and %s on two nodes", a, b)
}

func attach(t *testing.T, image string) string {
	loop, err := sandbox.AttachLoop(image)
	require.NoError(t, err)
	t.Cleanup(func() { _ = loop.Close() })
	return loop.Path()
}

func TestLoopDevicesOnOneImageAreOneDisk(t *testing.T) {
	sandbox.NeedRoot(t, "loop devices")
	dir := t.TempDir()
	sh(t, "cd "+dir+"; truncate -s 8M a b; ln a hard; ln -s a soft")
	first, second := attach(t, dir+"/a"), attach(t, dir+"/hard")
	requireSame(t, first, second)
	requireSame(t, first, dir+"/soft")
	requireSame(t, first, attach(t, second))
	requireApart(t, first, attach(t, dir+"/b"))

	sh(t, "mkfs.ext4 -q -L identity-test "+second)
	assert.Contains(t, identify(t, first), sdk.DeviceClaim("UUID="+sh(t, "blkid -p -s UUID -o value "+second)),
		"as the slots of earlier releases have it")
}

func TestWhatIsNoDiskHasNoIdentity(t *testing.T) {
	identities, err := Identify(t.Context(), []string{"/dev/null", t.TempDir(), "/no/such/disk", "/" + strings.Repeat("x", 300)})
	require.NoError(t, err)
	assert.Empty(t, identities)
}

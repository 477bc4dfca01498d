package sandbox

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// ExtraUsers gives the sandbox users and groups that only a module of the name service knows, as LDAP's are.
// It returns the directory of the module's files, passwd and group.
func ExtraUsers(t testing.TB, passwd, group string) string {
	t.Helper()
	const dir = "/var/lib/extrausers"
	if _, err := os.Stat(dir); err != nil {
		Lack(t, "libnss-extrausers, which `make test` installs")
	}
	if os.Getenv(stageVariable) != stageInside {
		t.Fatal("ExtraUsers works only in a sandbox")
	}
	own := t.TempDir()
	for name, text := range map[string]string{
		"passwd": passwd, "group": group, "nsswitch.conf": "passwd: files extrausers\ngroup: files extrausers\n",
	} {
		if err := os.WriteFile(filepath.Join(own, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for source, target := range map[string]string{own: dir, own + "/nsswitch.conf": "/etc/nsswitch.conf"} {
		if err := unix.Mount(source, target, "", unix.MS_BIND, ""); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = unix.Unmount(target, unix.MNT_DETACH) })
	}
	return own
}

// Package guest boots Debian's kernel in QEMU, for tests that need a kernel of
// their own: a watchdog, a reboot or crash, LVM, the NFS server, cgroup v2.
//
//	g := guest.Boot(t, guest.Config{})
//	g.Sh("echo kept >" + guest.Persistent + "/file; sync")
//	g.Start("sh", "-c", "echo c >/proc/sysrq-trigger")
//	require.Equal(t, []guest.Cause{guest.Crash}, g.WaitResets(1))
//
// A guest sees the host's files, and so its programs, under an overlay that each
// boot starts afresh. It may not notice changes to a file that it has looked at,
// except in [Guest.Dir]. Kernel modules load on demand, and there is no udev.
// /dev/watchdog is an emulated i6300esb, unless [Config] names another model.
//
// After a reset the guest boots again by itself, but starts no programs.
// [Inside] runs a test's own code in a guest.
//
// The processor is emulated, so programs are many times slower than on the host.
// scripts/fetch-guest-kernel.sh provides the kernel; `make test` runs it.
package guest

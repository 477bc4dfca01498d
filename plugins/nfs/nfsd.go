package nfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/plugins/internal/sharing"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/thread"
	"github.com/holdfast-ha/holdfast/sdk/tool"
)

// nfsdDir holds the controls of the kernel's server.
const nfsdDir = "/proc/fs/nfsd"

func serverRuns() (bool, error) {
	threads, err := os.ReadFile(filepath.Join(nfsdDir, "threads"))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil && strings.TrimSpace(string(threads)) != "0", err
}

func control(file, text string) error {
	control, err := os.OpenFile(filepath.Join(nfsdDir, file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer control.Close()
	_, err = control.WriteString(text + "\n")
	return err
}

// checkServer fails unless the node's server is in the hands that the export needs.
func (k kernelExport) checkServer() error {
	running, err := serverRuns()
	if err != nil {
		return err
	}
	owners, _ := os.ReadDir(filepath.Dir(k.server.Path())) // missing until a service has run one
	for _, owner := range owners {
		if owner.Name() != filepath.Base(k.server.Path()) {
			return fmt.Errorf("the kernel's NFS server on this node is that of the service %s: keep the two apart, or use type = ganesha",
				owner.Name())
		}
	}
	switch {
	case k.ownsServer() && running && len(owners) == 0:
		return errors.New("with state_dir the service runs the kernel's NFS server itself, but the node's is running: disable nfs-server.service")
	case !k.ownsServer() && !running:
		return errors.New("the kernel's NFS server is not running: start nfs-server.service, or set state_dir")
	}
	return nil
}

func (k kernelExport) startServer(ctx context.Context) error {
	if err := k.server.Join(""); err != nil {
		return err
	}
	record, err := k.server.Record()
	if err != nil {
		return err
	}
	if running, err := serverRuns(); err != nil || running && record.Runs() {
		return err
	}
	if err := stopThreads(); err != nil {
		return err
	}
	return k.server.Launch(ctx, func() error { return k.launch(ctx) })
}

func (k kernelExport) launch(ctx context.Context) error {
	state, err := k.server.MakeStateDir()
	if err != nil {
		return err
	}
	// Like nfsd's own, this mount is the node's and stays.
	pipes := filepath.Join(k.r.Places.SharedRunDir, "rpc_pipefs")
	if err := errors.Join(mountControls(ctx, "rpc_pipefs", pipes), mountControls(ctx, "nfsd", nfsdDir)); err != nil {
		return err
	}
	if err := k.server.Spawn(ctx, nil, "nfsdcld", "--foreground", "--storagedir", state, "--pipefsdir", pipes); err != nil {
		return err
	}
	var versions []string
	for _, version := range []string{"3", "4"} {
		if !k.offers(version) {
			versions = append(versions, "--no-nfs-version", version)
		}
	}
	if err := k.server.Spawn(ctx, nil, append([]string{"rpc.mountd", "--foreground"}, versions...)...); err != nil {
		return err
	}
	// The kernel waits only briefly for nfsdcld, and then goes on without any records.
	if err := k.server.Await(ctx, func(context.Context) error { return k.checkHelpers() }); err != nil {
		return err
	}
	return underHostName(k.scope(), func() error {
		_, err := tool.CombinedOutput(ctx, append([]string{
			"rpc.nfsd", "--lease-time", strconv.Itoa(k.leaseSeconds()), "--grace-time", strconv.Itoa(k.graceSeconds()),
		}, versions...)...)
		return err
	})
}

// checkHelpers passes once each daemon has opened what it waits on.
func (k kernelExport) checkHelpers() error {
	record, err := k.server.Record()
	if err != nil {
		return err
	}
	for name, awaited := range map[string]string{"nfsdcld": "inotify", "rpc.mountd": "nfsd.fh/channel"} {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", record.Daemons[name].Pid))
		if !slices.ContainsFunc(descriptors, func(descriptor string) bool {
			file, _ := os.Readlink(descriptor)
			return strings.HasSuffix(file, awaited)
		}) {
			return fmt.Errorf("%s is still starting", name)
		}
	}
	return nil
}

func mountControls(ctx context.Context, fsType, dir string) error {
	if mounted, _ := mountinfo.Mounted(dir); mounted {
		return nil
	}
	if fsType == "nfsd" {
		_, _ = tool.CombinedOutput(ctx, "modprobe", "nfsd") // it brings the directory; the mount tells if it failed
	} else if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := unix.Mount(fsType, dir, fsType, 0, ""); err != nil {
		return fmt.Errorf("mounting the kernel's %s: %w", fsType, err)
	}
	return nil
}

// underHostName gives the programs that act starts another host name. The
// kernel takes its server's scope from that of whoever starts it.
func underHostName(name string, act func() error) error {
	return thread.OnSpare(func() error {
		if err := unix.Unshare(unix.CLONE_NEWUTS); err != nil {
			return err
		}
		if err := unix.Sethostname([]byte(name)); err != nil {
			return err
		}
		return act()
	})
}

func stopThreads() error {
	if running, err := serverRuns(); !running {
		return err
	}
	if err := control("threads", "0"); err != nil {
		return fmt.Errorf("stopping the kernel's NFS server: %w", err)
	}
	return nil
}

// leaveServer stops the service's own server along with its last export.
func (k kernelExport) leaveServer(ctx context.Context) error {
	record, err := k.server.Record()
	switch {
	case err != nil:
		return err
	case record.Missing && k.ownsServer():
		// Without the record, the server is the service's if the export or the helpers were.
		if pids, err := procgroup.Open(record.Group).Pids(); err != nil || len(pids) == 0 && !k.r.Started {
			return err
		}
	case !record.Has(k.r):
		return nil
	case record.HasOthers(k.r):
		return k.server.Leave()
	}
	if err := stopThreads(); err != nil {
		return err
	}
	return k.server.End(ctx, 0)
}

// releaseFileSystem makes the server let go of a file system of the service's
// once nothing on it is exported. Its clients' open files would keep it busy.
func (k kernelExport) releaseFileSystem(ctx context.Context, path string) error {
	if running, err := serverRuns(); !running || sharing.MountOf(k.r, k.path).Point == "" {
		return err
	}
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return err
	}
	table, err := readTable()
	if err != nil {
		return err
	}
	own := mountHolding(mounts, path)
	if own.Mountpoint == "/" || slices.ContainsFunc(table, func(e entry) bool {
		other := mountHolding(mounts, e.path)
		return other.Major == own.Major && other.Minor == own.Minor
	}) {
		return nil
	}
	// This ends NFSv3 locks and, from Linux 6.9, NFSv4 state. It fails on some paths, such as those with spaces.
	if err := control("unlock_filesystem", own.Mountpoint); err != nil {
		sdk.Logger(ctx).Warn("the server did not release its locks", "error", err)
	}
	if err := expireClientsOf(ctx, own); err != nil {
		return err
	}
	_, err = tool.CombinedOutput(ctx, "exportfs", "-f")
	return err
}

func mountHolding(mounts []*mountinfo.Info, path string) *mountinfo.Info {
	holder := &mountinfo.Info{Mountpoint: "/"}
	for _, m := range mounts {
		if sharing.Within(path, m.Mountpoint) && len(m.Mountpoint) >= len(holder.Mountpoint) {
			holder = m
		}
	}
	return holder
}

// expireClientsOf is the only way that older kernels have to close an NFSv4 client's files.
func expireClientsOf(ctx context.Context, m *mountinfo.Info) error {
	clients, _ := os.ReadDir(filepath.Join(nfsdDir, "clients")) // missing without NFSv4
	for _, client := range clients {
		states, _ := os.ReadFile(filepath.Join(nfsdDir, "clients", client.Name(), "states")) // it may have left
		if !strings.Contains(string(states), fmt.Sprintf(`superblock: "%02x:%02x:`, m.Major, m.Minor)) {
			continue
		}
		sdk.Logger(ctx).Info("expiring a client that has files open", "client", client.Name(), "mount", m.Mountpoint)
		err := control(filepath.Join("clients", client.Name(), "ctl"), "expire")
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENXIO) {
			return err
		}
	}
	return nil
}

package nfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/plugins/internal/sharing"
	"github.com/holdfast-ha/holdfast/sdk"
)

func hasAddress(matches func(netip.Addr) bool) bool {
	local, _ := net.InterfaceAddrs() // either answer is safe to act on
	return slices.ContainsFunc(local, func(a net.Addr) bool {
		prefix, err := netip.ParsePrefix(a.String())
		return err == nil && matches(prefix.Addr())
	})
}

func isLocal(addr netip.Addr) bool {
	return addr.IsUnspecified() || hasAddress(func(a netip.Addr) bool { return a == addr })
}

// ignoresBindAddress spots the case in which Ganesha 4 reads an IPv4 address into an IPv6 socket's, as zeros.
func ignoresBindAddress() bool {
	_, err := os.Stat("/proc/net/if_inet6")
	return err == nil && !hasAddress(func(a netip.Addr) bool { return a.Is6() && !a.IsLoopback() })
}

// An export starts before its address, and Ganesha cannot ask to bind one that is
// absent. So the node allows that to everyone while Ganesha starts. A file names
// the setting meanwhile, in case the driver is killed.

func loosenedFile(r sdk.Resource) string {
	return filepath.Join(r.Places.SharedRunDir, "nonlocal-bind")
}

func withNonlocalBind(ctx context.Context, r sdk.Resource, addr netip.Addr, bind func() error) error {
	setting := "/proc/sys/net/ipv6/ip_nonlocal_bind"
	if addr.Is4() {
		setting = "/proc/sys/net/ipv4/ip_nonlocal_bind"
	}
	return sharing.InTurn(ctx, loosenedFile(r), func() error {
		if err := tighten(r); err != nil {
			return err
		}
		if value, err := os.ReadFile(setting); err != nil {
			return err
		} else if strings.TrimSpace(string(value)) != "0" {
			return bind()
		}
		if err := sharing.Write(loosenedFile(r), setting); err != nil {
			return err
		}
		err := os.WriteFile(setting, []byte("1"), 0)
		if err == nil {
			err = bind()
		}
		return errors.Join(err, tighten(r))
	})
}

func restoreNonlocalBind(ctx context.Context, r sdk.Resource) error {
	return sharing.InTurn(ctx, loosenedFile(r), func() error { return tighten(r) })
}

func tighten(r sdk.Resource) error {
	setting, err := os.ReadFile(loosenedFile(r))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := os.WriteFile(string(setting), []byte("0"), 0); err != nil {
		return err
	}
	return os.Remove(loosenedFile(r))
}

// checkPorts names the usual causes of a failed start, which Ganesha's log hides well.
func (g ganeshaExport) checkPorts(ctx context.Context, addr netip.Addr) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", netip.AddrPortFrom(addr, nfsPort).String())
	if err != nil {
		return fmt.Errorf("%w: does another NFS server run on this node?", err)
	}
	if err := listener.Close(); err != nil || !g.offers("3") {
		return err
	}
	rpcbind, err := new(net.Dialer).DialContext(ctx, "unix", "/run/rpcbind.sock")
	if err != nil {
		return fmt.Errorf("NFSv3 needs the node's rpcbind: %w", err)
	}
	return rpcbind.Close()
}

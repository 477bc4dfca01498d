// Package sharing is what the drivers of file shares have in common: the
// service's addresses and mounts, and one server behind several resources.
package sharing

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
	"syscall"
	"unicode"
	"unicode/utf8"

	"github.com/moby/sys/mountinfo"

	"github.com/holdfast-ha/holdfast/sdk"
)

// Within reports whether path is dir or lies beneath it. Both are clean.
func Within(path, dir string) bool {
	return path == dir || dir == "/" || strings.HasPrefix(path, dir+"/")
}

// CheckPath refuses what is not an absolute path on one line, or holds a barred character.
func CheckPath(path, barred string) error {
	if !filepath.IsAbs(path) {
		return fmt.Errorf("%q is not an absolute path", path)
	}
	return CheckText(path, barred)
}

// CheckText refuses control characters and the barred ones.
func CheckText(text, barred string) error {
	const limit = 1000
	if len(text) > limit {
		return fmt.Errorf("is longer than %d bytes", limit)
	}
	for _, c := range text {
		if unicode.IsControl(c) || c == utf8.RuneError || strings.ContainsRune(barred, c) {
			return fmt.Errorf("%q holds %q, which the server would not read as text", text, c)
		}
	}
	return nil
}

// Fellows lists the service's other shares of the same type.
func Fellows(r sdk.Resource) []sdk.Resource {
	return slices.DeleteFunc(slices.Clone(r.Siblings), func(s sdk.Resource) bool {
		return s.Group() != r.Group() || s.Type != r.Type || s.ID == r.ID
	})
}

// CheckAgreement refuses keywords of the server that its shares set differently.
func CheckAgreement(v *sdk.Validation, r sdk.Resource, keywords ...string) {
	for _, name := range keywords {
		for _, fellow := range Fellows(r) {
			if fellow.ID < r.ID && fellow.String(name) != r.String(name) {
				v.Errorf(name, "differs from that of [%s], which has the same server: set it alike in both, or once in [DEFAULT]", fellow.ID)
				break
			}
		}
	}
}

// AddressNames lists the service's addresses as written, which may be DNS names.
func AddressNames(r sdk.Resource) []string {
	var names []string
	for _, s := range r.Siblings {
		if s.Group() == "ip" && s.Has("name") {
			names = append(names, s.String("name"))
		}
	}
	return names
}

// Lookup returns the addresses of a name or literal, IPv4 first.
func Lookup(ctx context.Context, name string) ([]netip.Addr, error) {
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", strings.Trim(name, "[]"))
	for i := range addresses {
		addresses[i] = addresses[i].Unmap()
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses), err
}

// Mount is a file system that the service mounts.
type Mount struct {
	Point string
	// Moves says that the next owner finds the same files there.
	Moves    bool
	bind     bool
	readOnly bool
}

func mounts(r sdk.Resource) []Mount {
	var all []Mount
	for _, s := range r.Siblings {
		if s.Group() != "fs" || !s.Has("mnt") {
			continue
		}
		options := strings.Split(strings.ReplaceAll(s.String("mnt_opt"), " ", ""), ",")
		m := Mount{
			Point: filepath.Clean(s.String("mnt")), Moves: s.Type != "tmpfs",
			bind: s.Type == "bind" || slices.Contains(options, "bind"), readOnly: slices.Contains(options, "ro"),
		}
		if m.bind {
			m.Moves = slices.ContainsFunc(r.Siblings, func(base sdk.Resource) bool {
				return base.ID != s.ID && base.Group() == "fs" && base.Has("mnt") && base.Type != "tmpfs" &&
					Within(filepath.Clean(s.String("dev")), filepath.Clean(base.String("mnt")))
			})
		}
		all = append(all, m)
	}
	return all
}

// MountOf returns the service's mount that holds a path, or the zero value.
func MountOf(r sdk.Resource, path string) (holder Mount) {
	for _, m := range mounts(r) {
		if Within(filepath.Clean(path), m.Point) && len(m.Point) > len(holder.Point) {
			holder = m
		}
	}
	return holder
}

// checkMounted keeps a server off the empty directory beneath a mount.
func checkMounted(r sdk.Resource, path string) error {
	point := MountOf(r, path).Point
	if point == "" {
		return nil
	}
	mounted, err := mountinfo.Mounted(point)
	if err == nil && !mounted || errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is not mounted", point)
	}
	return err
}

// CheckDirectory fails unless a path is ready to be shared.
func CheckDirectory(r sdk.Resource, path string) error {
	if err := checkMounted(r, path); err != nil {
		return err
	}
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s does not exist: a resource of type fs.directory can make it", path)
	} else if err == nil && !info.IsDir() {
		return fmt.Errorf("%s is not a directory", path)
	}
	return err
}

// StateName is the directory, at the top of a service's disk, that holds its servers' state.
const StateName = ".holdfast"

// StateDir is where the server keeps what must outlive it, and whether that
// follows the service. Away from the node, one that does not may have no name.
func (s Server) StateDir() (dir string, moves bool) {
	if s.r.Has("state_dir") {
		dir = filepath.Clean(s.r.String("state_dir"))
		return dir, MountOf(s.r, dir).Moves
	}
	for _, m := range mounts(s.r) {
		if m.Moves && !m.bind && !m.readOnly {
			return filepath.Join(m.Point, StateName, s.kind+"-"+shortName(s.r.Service)), true
		}
	}
	if s.r.Places.StateDir == "" {
		return "", false
	}
	return filepath.Join(filepath.Dir(s.r.Places.StateDir), "@"+s.kind), false
}

// MakeStateDir makes [Server.StateDir]. Clients may write beside it, so it is
// refused if one of them could have put it there.
func (s Server) MakeStateDir() (string, error) {
	dir, _ := s.StateDir()
	if err := checkMounted(s.r, dir); err != nil {
		return "", err
	}
	guarded := []string{dir}
	if parent := filepath.Dir(dir); filepath.Base(parent) == StateName {
		guarded = []string{parent, dir}
	}
	for _, path := range guarded {
		if err := os.MkdirAll(path, 0o700); err != nil {
			return "", err
		}
		info, err := os.Lstat(path)
		if err != nil {
			return "", err
		}
		if !info.IsDir() || info.Mode()&0o022 != 0 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
			return "", fmt.Errorf("%s holds the server's state, so it must be a directory that only root can write, and no link", path)
		}
	}
	return dir, nil
}

package storage

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

func within(path, dir string) bool {
	return path == dir || dir == "/" || strings.HasPrefix(path, dir+"/")
}

// holding returns the mount that a resolved path leads to, passing over covered ones.
func (m *machine) holding(path string) *mountinfo.Info {
	onPath := slices.DeleteFunc(slices.Clone(m.mounts), func(mount *mountinfo.Info) bool { return !within(path, mount.Mountpoint) })
	slices.SortStableFunc(onPath, func(a, b *mountinfo.Info) int { return len(a.Mountpoint) - len(b.Mountpoint) })
	if len(onPath) == 0 {
		return &mountinfo.Info{Mountpoint: "/", Root: "/"} // in a chroot
	}
	for current := onPath[0]; ; {
		i := slices.IndexFunc(onPath, func(mount *mountinfo.Info) bool { return mount.Parent == current.ID && mount != current })
		if i < 0 {
			return current
		}
		current = onPath[i]
	}
}

// resolve follows symbolic links, and lists them. The path's tail may be missing.
func resolve(path string) (resolved string, links []string, err error) {
	const mostLinks = 40
	resolved = "/"
	for rest := strings.Split(path, "/"); len(rest) > 0; {
		next := filepath.Join(resolved, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(next)
		switch {
		case errors.Is(err, unix.EINVAL), absent(err):
			resolved = next
			continue
		case err != nil:
			return "", nil, err
		case len(links) == mostLinks:
			return next, links, nil // it leads nowhere
		case filepath.IsAbs(target):
			resolved = "/"
		}
		links, rest = append(links, next), append(strings.Split(target, "/"), rest...)
	}
	return resolved, links, nil
}

var (
	remoteSource  = lazyregexp.New(`^(?:([^/=\s]+):|//([^/]+))(/.*)$`)
	serverAddress = lazyregexp.New(`(?:^|,)addr=([^,]+)`)
	// clusterTypes are mounted by several nodes, from one device.
	clusterTypes = []string{"gfs", "gfs2", "ocfs2"}
)

func tree(scope, path string) sdk.Claim {
	return sdk.Claim(cluster.Tree + scope + strings.TrimSuffix(filepath.Clean(path), "/"))
}

// onAnyServer is the identity of a path on a file server, whatever the server is called.
func onAnyServer(path string) sdk.Claim { return tree("remote", path) }

// place is where a resolved path lies.
type place struct {
	*mountinfo.Info
	// inner is the path within its file system, or on its server.
	inner, server string
}

func (m *machine) placeOf(path string) place {
	p := place{Info: m.holding(path)}
	p.inner = filepath.Join(p.Root, strings.TrimPrefix(path, p.Mountpoint))
	if source := remoteSource.FindStringSubmatch(p.Source); source != nil {
		p.server = source[1] + source[2]
		if address := serverAddress.FindStringSubmatch(p.VFSOptions); address != nil {
			p.server = address[1]
		}
		// NFS lists as a bind mount's source the directory that it shows.
		p.inner = filepath.Join(source[3], p.inner)
	}
	return p
}

// at gives the identities of a resolved path's place, whether or not anything is there.
func (m *machine) at(path string) ([]sdk.Claim, error) {
	p := m.placeOf(path)
	if p.server != "" {
		return []sdk.Claim{tree(p.server, p.inner)}, nil
	}
	identities := []sdk.Claim{tree(fmt.Sprintf("%s:%d:%d", m.boot, p.Major, p.Minor), p.inner)}
	if !slices.Contains(clusterTypes, p.FSType) {
		return identities, nil
	}
	devices, err := m.identify(p.Source)
	for _, device := range devices {
		identities = append(identities, tree(strings.ReplaceAll(string(device), "/", ":"), p.inner))
	}
	return identities, err
}

// born is a file's inode and time of birth, which are the same on any node that
// reaches it. It is empty if the file is missing, or its file system keeps no such time.
func born(path string) sdk.Claim {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT, unix.STATX_INO|unix.STATX_BTIME, &stat)
	if err != nil || stat.Mask&unix.STATX_BTIME == 0 || stat.Btime.Nsec == 0 {
		return ""
	}
	return sdk.Claim(fmt.Sprintf("%sinode-%d-born-%d.%09d", cluster.Tree, stat.Ino, stat.Btime.Sec, stat.Btime.Nsec))
}

// file gives the identities of the file or directory that a path leads to.
func (m *machine) file(path string) ([]sdk.Claim, error) {
	path, _, err := resolve(path)
	if err != nil {
		return nil, err
	}
	identities, err := m.at(path)
	if identity := born(path); identity != "" {
		identities = append(identities, identity)
	}
	return identities, err
}

// needs gives the identities of a path as part of all that it cannot do without:
// the directories above it, the links on its way, and the disks beneath them.
func (m *machine) needs(path string) (identities []sdk.Claim, err error) {
	resolved, links, err := resolve(path)
	if err != nil {
		return nil, err
	}
	for _, path := range append(links, resolved) {
		found, err := m.at(path)
		if err != nil {
			return nil, err
		}
		identities = append(identities, found...)
		p := m.placeOf(path)
		if p.server != "" {
			identities = append(identities, onAnyServer(p.inner))
		} else if strings.HasPrefix(p.Source, "/dev/") && p.FSType != "devtmpfs" {
			if found, err = m.identify(p.Source); err != nil {
				return nil, err
			}
			identities = append(identities, parts(found, "files")...)
		}
		for above := path; above != "/"; above = filepath.Dir(above) {
			if identity := born(above); identity != "" {
				identities = append(identities, identity)
			}
		}
	}
	return identities, nil
}

package program

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"
	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/prelude"
)

const maxAccountFile = 4 << 20

// Entrance is the way into a running container, for the resources that set `encap`.
// Their commands stay in their own process groups, so that the guard, the caps and
// a later driver reach them as they do any other.
type Entrance struct {
	// Process is one whose namespaces are the container's.
	Process procgroup.Process `json:"process"`
	Env     []string          `json:"env,omitempty"`
}

func entranceFile(r sdk.Resource, containerID string) string {
	return filepath.Join(r.Places.SharedRunDir, "entrances", url.PathEscape(r.Service+"/"+containerID)+".json")
}

// ShowEntrance is called by a container's driver before its start returns. The
// entrance closes by itself when its process ends.
func ShowEntrance(container sdk.Resource, entrance Entrance) error {
	file := entranceFile(container, container.ID)
	text, err := json.Marshal(entrance)
	if shown, _ := os.ReadFile(file); err != nil || bytes.Equal(shown, text) {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(file, text, 0o600, renameio.WithTempDir(filepath.Dir(file)))
}

// Containers returns the services of the node's running containers, by the process of each one's entrance.
func Containers(places sdk.Places) map[int]string {
	dir, services := filepath.Join(places.SharedRunDir, "entrances"), map[int]string{}
	files, _ := os.ReadDir(dir) // there may be none
	for _, file := range files {
		var entrance Entrance
		text, _ := os.ReadFile(filepath.Join(dir, file.Name()))
		name, _ := url.PathUnescape(file.Name())
		if json.Unmarshal(text, &entrance) != nil {
			continue
		}
		if alive, _ := entrance.Process.Alive(); alive {
			services[entrance.Process.Pid] = filepath.Dir(name)
		}
	}
	return services
}

type goneError string

func (e goneError) Error() string { return "its container, " + string(e) + ", is not running" }

func findEntrance(r sdk.Resource) (entrance Entrance, err error) {
	text, err := os.ReadFile(entranceFile(r, r.Container))
	if errors.Is(err, fs.ErrNotExist) {
		return entrance, goneError(r.Container)
	}
	if err := errors.Join(err, json.Unmarshal(text, &entrance)); err != nil {
		return entrance, fmt.Errorf("finding %s: %w", r.Container, err)
	}
	// A first process that is ending gives up its namespaces, and then waits for all others.
	_, err = os.Stat(fmt.Sprintf("/proc/%d/ns/mnt", entrance.Process.Pid))
	alive, failure := entrance.Process.Alive()
	if failure == nil && (!alive || errors.Is(err, fs.ErrNotExist)) {
		return entrance, goneError(r.Container)
	}
	return entrance, failure
}

// ContainerGone reports whether a resource runs in a container that surely does not run.
func ContainerGone(r sdk.Resource) bool {
	if r.Container == "" {
		return false
	}
	_, err := findEntrance(r)
	return errors.Is(err, goneError(r.Container))
}

// Stranded is the status of a resource whose container is gone. Its processes
// outlive only a container that shares its pid namespace.
func Stranded(r sdk.Resource) (sdk.Status, error) {
	status := sdk.Status{State: sdk.Down, Detail: goneError(r.Container).Error()}
	pids, err := procgroup.Open(r.Places.ProcessGroup).Pids()
	if len(pids) > 0 {
		status.State = sdk.Warn
	}
	return status, err
}

func (e Entrance) target() *prelude.Target {
	return &prelude.Target{Pid: e.Process.Pid, Started: e.Process.Started}
}

// read trusts nothing of the file: a link stays within the container, and a device is not opened.
func (e Entrance) read(path string) (io.Reader, error) {
	root, err := os.OpenFile(fmt.Sprintf("/proc/%d/root", e.Process.Pid), unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	fd, err := unix.Openat2(int(root.Fd()), path, &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS,
	})
	if errors.Is(err, unix.ENOENT) {
		return strings.NewReader(""), nil
	} else if err != nil {
		return nil, fmt.Errorf("opening the container's %s: %w", path, err)
	}
	defer unix.Close(fd)
	handle := "/proc/self/fd/" + strconv.Itoa(fd)
	if info, err := os.Stat(handle); err != nil || !info.Mode().IsRegular() {
		return nil, errors.Join(fmt.Errorf("the container's %s is not a regular file", path), err)
	}
	file, err := os.Open(handle)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxAccountFile))
	return bytes.NewReader(text), err
}

// account is by the container's own files, and root unless the resource names another.
func (e Entrance) account(r sdk.Resource, found *faults) account {
	name := cmp.Or(r.String("user"), "root")
	wanted := cmp.Or(r.String("user"), "0")
	if r.Has("group") {
		wanted += ":" + r.String("group")
	}
	users, err := e.read("/etc/passwd")
	groups, failure := e.read("/etc/group")
	var entry *user.ExecUser
	if err = cmp.Or(err, failure); err == nil {
		entry, err = user.GetExecUser(wanted, &user.ExecUser{Home: "/", Gid: -1}, users, groups)
	}
	if err == nil && entry.Gid < 0 {
		if entry.Gid = 0; entry.Uid != 0 {
			err = fmt.Errorf("%s is not in /etc/passwd, so set group too", name)
		}
	}
	if err != nil {
		found.addf("user", "in %s: %w", r.Container, err)
		return account{}
	}
	credential := &syscall.Credential{Uid: uint32(entry.Uid), Gid: uint32(entry.Gid)}
	for _, gid := range entry.Sgids {
		credential.Groups = append(credential.Groups, uint32(gid))
	}
	variables := slices.DeleteFunc(slices.Clone(e.Env), func(variable string) bool { return strings.HasPrefix(variable, "HOME=") })
	return account{name: name, home: entry.Home, credential: credential, variables: variables}
}

// Dialer connects from the network in which the resource's commands run. Names are the node's to resolve.
func Dialer(r sdk.Resource) func(ctx context.Context, network, address string) (net.Conn, error) {
	if r.Container == "" {
		return new(net.Dialer).DialContext
	}
	return func(ctx context.Context, network, address string) (connection net.Conn, _ error) {
		entrance, err := findEntrance(r)
		if err != nil {
			return nil, err
		}
		err = entrance.target().InNetwork(func() (err error) {
			// A race of address families would make its sockets on other threads.
			connection, err = (&net.Dialer{FallbackDelay: -1}).DialContext(ctx, network, address)
			return err
		})
		return connection, err
	}
}

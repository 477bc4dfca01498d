package delegate

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/runfile"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

// A daemon that an admin restarts by hand leaves the resource's process group. Its replacement is
// known by what the processes in the group looked like while they ran.

// portrait is what one process looks like.
type portrait struct {
	Process procgroup.Process `json:"process"`
	Program string            `json:"program"`
	User    uint32            `json:"user"`
	Dir     string            `json:"dir"`
	Args    []string          `json:"args"`
}

func portraitOf(pid int) (p portrait, readable bool) {
	dir := fmt.Sprintf("/proc/%d/", pid)
	name, err := os.ReadFile(dir + "comm")
	if err != nil {
		return p, false
	}
	info, err := os.Stat(dir)
	if err != nil {
		return p, false
	}
	owner := info.Sys().(*syscall.Stat_t)
	line, _ := os.ReadFile(dir + "cmdline") // it may have ended
	p.Program, p.User, p.Dir = strings.TrimSpace(string(name)), owner.Uid, readLinkAs(owner, dir+"cwd")
	// A daemon that rewrites its title puts spaces between the words.
	if words := strings.FieldsFunc(string(line), func(c rune) bool { return c == 0 || c == ' ' }); len(words) > 0 {
		p.Args = words[1:]
	}
	return p, len(line) > 0
}

// readLinkAs reads a link in /proc as its owner if need be, since root in a container lacks CAP_SYS_PTRACE. It gives "" if that fails too.
func readLinkAs(owner *syscall.Stat_t, link string) string {
	target, err := os.Readlink(link)
	if !errors.Is(err, fs.ErrPermission) {
		return target
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	gid, _ := unix.SetfsgidRetGid(int(owner.Gid)) // a refusal shows in the reading
	uid, _ := unix.SetfsuidRetUid(int(owner.Uid))
	target, _ = os.Readlink(link)
	_, _ = unix.Setfsuid(uid), unix.Setfsgid(gid)
	return target
}

func (p portrait) sameDir(other portrait) bool {
	return p.Dir == other.Dir && p.Dir != "/" && p.Dir != ""
}

func (p portrait) sharesPath(other portrait) bool {
	return slices.ContainsFunc(p.Args, func(arg string) bool { return strings.Contains(arg, "/") && slices.Contains(other.Args, arg) })
}

// equals is enough to take a process for the same daemon, and resembles to make that possible.
func (p portrait) equals(other portrait) bool {
	// Without an absolute path among them, the arguments of a program that has a directory mean something else in another.
	sameWork := slices.Equal(p.Args, other.Args) && (p.Dir == other.Dir || p.Dir == "/" || slices.ContainsFunc(p.Args, filepath.IsAbs))
	return p.Program == other.Program && p.User == other.User && (sameWork || p.sameDir(other) && p.sharesPath(other))
}

func (p portrait) resembles(other portrait) bool {
	return p.Program == other.Program && (slices.Equal(p.Args, other.Args) || p.sameDir(other) || p.sharesPath(other))
}

func portraitsPath(r sdk.Resource) string { return filepath.Join(r.Places.RunDir, "daemons.json") }

// RememberDaemons notes what the resource's processes look like, for [Reclaim]. It is for a watch, and looks
// several times, as a launcher takes a while to become its daemon.
func RememberDaemons(ctx context.Context, r sdk.Resource) {
	const first, last, most = 20 * time.Millisecond, time.Minute, 4
	var earlier []procgroup.Process
	var written []byte
	for pause := first; r.Container == "" && pause < last && sleep.For(ctx, pause) == nil; pause *= 4 {
		members, _ := procgroup.Open(r.Places.ProcessGroup).ByAge() // the next look may do better
		members = members[:min(len(members), most)]
		var portraits []portrait
		for i, member := range members {
			// The oldest may be a wrapper, whose daemon is a child that lasts.
			p, readable := portraitOf(member.Pid)
			if readable && (i == 0 || slices.Contains(earlier, member)) &&
				!slices.ContainsFunc(portraits, func(older portrait) bool { return older.Program == p.Program }) {
				p.Process = member
				portraits = append(portraits, p)
			}
		}
		if content, err := json.Marshal(portraits); err == nil && portraits != nil && !bytes.Equal(content, written) && ctx.Err() == nil {
			if runfile.Write(portraitsPath(r), content) == nil { // without it, only a check finds a replacement
				written = content
			}
		}
		earlier = members
	}
}

// ForgetDaemons is for the end of a stop.
func ForgetDaemons(r sdk.Resource) error { return os.RemoveAll(portraitsPath(r)) }

// Replacement is what [Reclaim] found.
type Replacement struct {
	// Ended is set if the resource had a daemon, and that has ended.
	Ended bool
	// Process took its place, and is now in the resource's process group. It is zero if none did.
	Process procgroup.Process
}

// Reclaim moves the replacement of the resource's daemon into its process group. An error names a process that
// may be one, and has been left where it is.
func Reclaim(r sdk.Resource) (found Replacement, err error) {
	content, err := os.ReadFile(portraitsPath(r))
	if errors.Is(err, fs.ErrNotExist) {
		return found, nil
	}
	var known []portrait
	if err != nil || json.Unmarshal(content, &known) != nil || len(known) == 0 {
		return found, err
	}
	known = slices.DeleteFunc(known, func(p portrait) bool {
		alive, _ := p.Process.Alive()
		return alive
	})
	if found.Ended = len(known) > 0; !found.Ended {
		return found, nil
	}
	// No process of any service is a replacement.
	services := procgroup.Open(filepath.Dir(r.Places.ServiceGroup()))
	search := func(like func(portrait, portrait) bool) ([]procgroup.Process, error) {
		return services.Outsiders(known[0].Process, func(pid int) bool {
			p, readable := portraitOf(pid)
			return readable && slices.ContainsFunc(known, func(old portrait) bool { return like(old, p) })
		})
	}
	same, err := search(portrait.equals)
	if err != nil {
		return found, err
	}
	if len(same) == 1 {
		if err := absorb(r, same[0]); err != nil {
			return found, fmt.Errorf("%s was started by hand, and cannot be adopted: %w", nameProcesses([]int{same[0].Pid}), err)
		}
		found.Process = same[0]
		return found, nil
	}
	similar, err := search(portrait.resembles)
	if err != nil || len(similar) == 0 {
		return found, err
	}
	var pids []int
	for _, process := range similar {
		pids = append(pids, process.Pid)
	}
	return found, fmt.Errorf("its program has ended, and holdfast cannot tell whether %s took its place", nameProcesses(pids))
}

// unitGroup matches the cgroup of a systemd service.
var unitGroup = lazyregexp.New(`(?m)/([^/\n]+\.service)$`)

func absorb(r sdk.Resource, process procgroup.Process) error {
	groups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", process.Pid)) // Absorb notices if it has ended
	// systemd would start it again after a stop. Without pam_systemd, a login is part of sshd's unit.
	if unit := unitGroup.Compiled().FindSubmatch(groups); unit != nil && !strings.HasPrefix(string(unit[1]), "ssh") {
		return fmt.Errorf("it belongs to the unit %s", unit[1])
	}
	return procgroup.Open(r.Places.ProcessGroup).Absorb(process)
}

// Adopt is [sdk.Adopter.Adopt] for a [Script]. A daemon that cannot be moved is still stopped by the script.
func Adopt(ctx context.Context, m Manager, r sdk.Resource) (sdk.Adoption, error) {
	found, doubt := Reclaim(r)
	if found.Process.Pid != 0 {
		return sdk.Adopted, nil
	}
	if members, err := procgroup.Open(r.Places.ProcessGroup).Pids(); err != nil || !found.Ended || len(members) > 0 && doubt == nil {
		return sdk.NothingToAdopt, errors.Join(err, doubt)
	}
	if status, err := m.Status(ctx, r, false); err == nil && status.State == sdk.Up {
		return sdk.Unconfined, nil
	}
	return sdk.NothingToAdopt, doubt
}

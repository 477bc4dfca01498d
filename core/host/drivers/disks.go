package drivers

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/holdfast-ha/holdfast/core/host/storage"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/tether"
)

// A program can have a daemon mount a disk, such as systemd, udisks or the automounter, and no tether sees that. So a disk
// also counts as a service's if it was mounted while that ran, is nobody else's, and the service's programs name it or use it.
// That is only an inference, so such a disk is not taken from anybody else: the stop waits until they are done with it.

// disk is a block device that is mounted.
type disk struct {
	points   []string
	writable bool
	// since is when it was first seen. It is 0 if there is nothing to infer: it is the node's, a resource's or a command's.
	since boottime.Time
	users *diskUsers
}

// watcher is a service's latest [port.CallAwaitMounts].
type watcher struct {
	instance *spec.Instance
	ended    func() error
}

func isDisk(m *mountinfo.Info) bool {
	return (m.Major != 0 || m.FSType == "btrfs") && filepath.IsAbs(m.Source) && m.FSType != "gfs2" && m.FSType != "ocfs2"
}

// disksFile lets a restarted agent tell what was mounted while the services ran.
func (h *Host) disksFile() string { return beneath(h.config.RunDir, "disks.json") }

func timesOf(disks map[string]disk) map[string]boottime.Time {
	times := map[string]boottime.Time{}
	for device, d := range disks {
		times[device] = d.since
	}
	return times
}

func (h *Host) saveDisks(disks map[string]disk) {
	if file := h.disksFile(); file != "" && disks != nil {
		text, _ := json.Marshal(timesOf(disks)) // plain numbers
		_ = os.WriteFile(file, text, 0o600)     // only the next agent would miss it
	}
}

// readDisks returns the present ones by device. earlier is nil at first.
func (h *Host) readDisks(earlier map[string]disk) (map[string]disk, error) {
	table, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return !isDisk(m), false })
	if err != nil {
		return earlier, err
	}
	known, now := timesOf(earlier), boottime.Now()
	if earlier == nil {
		now = h.created // before the services that this agent starts, and after those that it adopts
		if text, _ := os.ReadFile(h.disksFile()); json.Unmarshal(text, &known) != nil {
			now = 0
		}
	}
	disks := map[string]disk{}
	for _, m := range table {
		d := disks[m.Source]
		d.points, d.writable = append(d.points, m.Mountpoint), d.writable || strings.HasPrefix(m.VFSOptions, "rw")
		disks[m.Source] = d
	}
	for device, d := range disks {
		var seen bool
		if d.since, seen = known[device]; !seen && now != 0 && !leadsTo(h.knownPoints(), d.points) {
			d.since = now
		}
		if d.users = earlier[device].users; d.users == nil {
			d.users = &diskUsers{changed: h.outdateMounts}
		}
		disks[device] = d
	}
	for device, d := range earlier {
		if disks[device].users == nil {
			d.users.close()
		}
	}
	return disks, nil
}

// withCommanded notes whose the tether's mounts are, so that this outlasts the tether.
func withCommanded(disks map[string]disk, mounts []tether.Mount) map[string]disk {
	disks = maps.Clone(disks)
	for _, mount := range mounts {
		if d, mounted := disks[mount.Disk]; mounted {
			d.since = 0
			disks[mount.Disk] = d
		}
	}
	return disks
}

func (d disk) holds(path string) bool {
	return slices.ContainsFunc(d.points, func(point string) bool { return strings.HasPrefix(path+"/", point+"/") })
}

// knownPoints are where the node mounts its own disks, and where a resource of any service would mount one.
func (h *Host) knownPoints() []string {
	fstab, _ := os.ReadFile(h.fstab) // a node may have none
	named := append(pointsOfNode(string(fstab)), "/")
	for resources := range h.withStorage.values {
		for i := range resources {
			if r := &resources[i]; r.Storage() && !r.Contained && cmp.Or(r.String("mnt"), r.DataDir) != "" {
				named = append(named, filepath.Clean(cmp.Or(r.String("mnt"), r.DataDir)))
			}
		}
	}
	return named
}

// pointsOfNode lists where an fstab has local file systems mounted at boot or on demand.
func pointsOfNode(fstab string) (points []string) {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\134`, `\`)
	for line := range strings.Lines(fstab) {
		fields := append(strings.Fields(line), "", "", "", "")
		source, point, options := fields[0], fields[1], strings.Split(fields[3], ",")
		remote := strings.Contains(source, ":/") || strings.HasPrefix(source, "//")
		if !strings.HasPrefix(source, "#") && !remote && filepath.IsAbs(point) &&
			(!slices.Contains(options, "noauto") || slices.Contains(options, "x-systemd.automount")) {
			points = append(points, filepath.Clean(unescape.Replace(point)))
		}
	}
	return points
}

// leadsTo reports whether any of the names is that of one of the points.
func leadsTo(named, points []string) bool {
	if slices.ContainsFunc(named, func(name string) bool { return slices.Contains(points, name) }) {
		return true
	}
	// A name may lead there by a symbolic link, and another into a dead file system.
	answers, limit := make(chan string, len(named)), time.After(mountPause)
	for _, name := range named {
		go func() {
			resolved, _ := filepath.EvalSymlinks(name)
			answers <- resolved
		}()
	}
	for range named {
		select {
		case resolved := <-answers:
			if slices.Contains(points, resolved) {
				return true
			}
		case <-limit:
			return false
		}
	}
	return false
}

// programsOf are the resources whose programs could ask for a mount. A sync only copies what others have mounted.
func programsOf(instance *spec.Instance) *spec.Instance {
	return &spec.Instance{Resources: slices.DeleteFunc(slices.Clone(instance.Resources), func(r spec.Resource) bool {
		return r.Standby || r.Disabled || r.Syncs() || r.Storage() || r.Stage == sdk.StageAddress
	})}
}

// mountedFor lists the disks that a daemon has mounted for a service since its start began.
func (h *Host) mountedFor(instance *spec.Instance, state *mountState, began boottime.Time) (devices []string) {
	if instance == nil || !state.answered || instance.ProofChosen && instance.Proof == spec.ProofLease {
		return nil
	}
	programs := sync.OnceValue(func() *spec.Instance { return programsOf(instance) })
	groups := sync.OnceValue(func() []int { return h.processGroupsOf(programs()) })
	for device, d := range state.disks {
		if d.since != 0 && d.since >= began && d.writable && d.serves(device, programs(), groups()) {
			devices = append(devices, device)
		}
	}
	return devices
}

// serves reports whether programs, which run in these POSIX process groups, name the disk or have used it.
func (d disk) serves(device string, programs *spec.Instance, groups []int) bool {
	return slices.ContainsFunc(storage.NamesIn(programs), func(name string) bool {
		if strings.HasPrefix(name, "/dev/") {
			name, _ = filepath.EvalSymlinks(name)
			resolved, _ := filepath.EvalSymlinks(device)
			return name != "" && name == resolved
		}
		return d.holds(name)
	}) || len(programs.Resources) > 0 && d.users.among(d, groups)
}

// otherUser says who still needs the disk of a service whose resources have stopped, if anybody is known to, and what to do.
func (h *Host) otherUser(stopped *spec.Instance, device string, d disk) string {
	for other := range h.watchers.values {
		if serviceOf(other.instance) == serviceOf(stopped) {
			continue
		}
		groups := h.processGroupsOf(programsOf(other.instance))
		if running := other.ended() == nil || len(groups) > 0; running && d.serves(device, other.instance, groups) {
			return fmt.Sprintf("the service %s uses it: run `holdfast stop %[1]s`, or move that too", serviceOf(other.instance))
		}
	}
	// The kernel refuses to unmount a point that is in use, but would let the others go.
	if len(d.points) > 1 && len(presentUsers(d)) > 0 {
		return outsider(d.points[0])
	}
	return ""
}

func outsider(point string) string {
	return "something outside the service uses it: end what `fuser -vm " + point + "` shows"
}

func serviceOf(instance *spec.Instance) spec.Path {
	if instance == nil || len(instance.Resources) == 0 {
		return ""
	}
	return spec.Path(instance.Resources[0].Service)
}

// processGroupsOf returns the POSIX process groups of the resources.
func (h *Host) processGroupsOf(programs *spec.Instance) (groups []int) {
	for i := range programs.Resources {
		pids, _ := procgroup.Open(h.complete(nil, &programs.Resources[i]).Places.ProcessGroup).Pids() // as many as can be found
		for _, pid := range pids {
			groups = append(groups, processGroupOf(pid))
		}
	}
	return groups
}

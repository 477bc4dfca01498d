package drivers

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/holdfast-ha/holdfast/core/host/storage"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
)

// A program can have a daemon mount a disk, such as systemd, udisks or the automounter, and no tether sees that. So a disk
// also counts as a service's if it was mounted while that ran, is nobody else's, and the service's programs name it or use it.

// disk is a block device that is mounted for writing.
type disk struct {
	points []string
	// since is when it was first seen. It is 0 if that was before any service or it is a resource's, and onDemand for autofs.
	since boottime.Time
	users *diskUsers
}

// onDemand is later than any start, which may itself have set the mount off.
const onDemand = boottime.Time(math.MaxInt64)

func isDisk(m *mountinfo.Info) bool {
	return (m.Major != 0 || m.FSType == "btrfs") && filepath.IsAbs(m.Source) && strings.HasPrefix(m.VFSOptions, "rw") &&
		m.FSType != "gfs2" && m.FSType != "ocfs2"
}

// readDisks returns the present ones by device. earlier is nil at first.
func (h *Host) readDisks(earlier map[string]disk) (map[string]disk, error) {
	table, err := mountinfo.GetMounts(nil)
	if err != nil {
		return earlier, err
	}
	// The file lets a restarted agent tell what was mounted while the services ran.
	file, known, now := beneath(h.config.RunDir, "disks.json"), map[string]boottime.Time{}, boottime.Now()
	for device, d := range earlier {
		known[device] = d.since
	}
	if earlier == nil {
		if text, _ := os.ReadFile(file); json.Unmarshal(text, &known) != nil {
			now = 0
		}
	}
	disks, times, automounters := map[string]disk{}, map[string]boottime.Time{}, map[int]bool{}
	for _, m := range table {
		automounters[m.ID] = m.FSType == "autofs"
	}
	for _, m := range slices.DeleteFunc(table, func(m *mountinfo.Info) bool { return !isDisk(m) }) {
		d, seen := disks[m.Source]
		if !seen {
			switch d.since, seen = known[m.Source]; {
			case seen, h.isResourcePoint(m.Mountpoint):
			case automounters[m.Parent]:
				d.since = onDemand
			default:
				d.since = now
			}
			if d.users = earlier[m.Source].users; d.users == nil {
				d.users = &diskUsers{changed: h.outdateMounts}
			}
		}
		d.points = append(d.points, m.Mountpoint)
		disks[m.Source], times[m.Source] = d, d.since
	}
	for device, d := range earlier {
		if disks[device].users == nil {
			d.users.close()
		}
	}
	if file != "" && (earlier == nil || !maps.Equal(times, known)) {
		text, _ := json.Marshal(times)      // plain numbers
		_ = os.WriteFile(file, text, 0o600) // only the next agent would miss it
	}
	return disks, nil
}

func (d disk) holds(path string) bool {
	return slices.ContainsFunc(d.points, func(point string) bool { return strings.HasPrefix(path+"/", point+"/") })
}

// isResourcePoint reports whether a resource of any service would mount something at a point.
func (h *Host) isResourcePoint(point string) bool {
	var named []string
	for resources := range h.withStorage.values {
		for i := range resources {
			if r := &resources[i]; r.Storage() && !r.Contained && cmp.Or(r.String("mnt"), r.DataDir) != "" {
				named = append(named, filepath.Clean(cmp.Or(r.String("mnt"), r.DataDir)))
			}
		}
	}
	if len(named) == 0 || slices.Contains(named, point) {
		return len(named) > 0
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
			if resolved == point {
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

// mountedFor lists the disks that a daemon has mounted for a service, which has been running since began or longer.
func (h *Host) mountedFor(instance *spec.Instance, state *mountState, began boottime.Time) (devices []string) {
	if instance == nil || !state.answered || instance.ProofChosen && instance.Proof == spec.ProofLease {
		return nil
	}
	var programs *spec.Instance
	var groups []int
	for device, d := range state.disks {
		if d.since == 0 || slices.Contains(disksOf(state.mounts), device) {
			continue
		}
		if programs == nil {
			programs = programsOf(instance)
			groups, began = h.processGroupsOf(programs, began)
		}
		if d.since < began {
			continue
		}
		named := slices.ContainsFunc(storage.NamesIn(programs), func(name string) bool {
			if strings.HasPrefix(name, "/dev/") {
				name, _ = filepath.EvalSymlinks(name)
				resolved, _ := filepath.EvalSymlinks(device)
				return name != "" && name == resolved
			}
			return d.holds(name)
		})
		if named || len(programs.Resources) > 0 && d.users.among(d, groups) {
			devices = append(devices, device)
		}
	}
	return devices
}

// processGroupsOf returns the POSIX process groups of the resources, and the earliest of began and their processes' starts.
func (h *Host) processGroupsOf(programs *spec.Instance, began boottime.Time) (groups []int, _ boottime.Time) {
	const clockTick = 10 * time.Millisecond
	for i := range programs.Resources {
		pids, _ := procgroup.Open(h.complete(nil, &programs.Resources[i]).Places.ProcessGroup).Pids() // as many as can be found
		for _, pid := range pids {
			if process, err := procgroup.Identify(pid); err == nil {
				began, groups = min(began, boottime.Time(process.Started+1)*boottime.Time(clockTick)), append(groups, processGroupOf(pid))
			}
		}
	}
	return groups, began
}

package caps

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/config/cpulist"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

var controllerOf = map[spec.CapName]controller{
	spec.CapCPUs: cpuset, spec.CapMems: cpuset,
	spec.CapCPUShares: cpu, spec.CapCPUQuota: cpu, spec.CapCPUBurst: cpu,
	spec.CapMemLimit: memory, spec.CapMemHigh: memory, spec.CapVmemLimit: memory,
	spec.CapSwappiness: memory, spec.CapOOMControl: memory,
	spec.CapPidsMax: pids, spec.CapBlkioWeight: blkio,
}

// setting is a cap as one control file takes it.
type setting struct {
	level       string
	name        spec.CapName
	file, value string
}

// warner is told of a cap that does not hold as it is written.
type warner func(level string, name spec.CapName, problem string)

// settings translates the controller's caps, parents first.
func (h hierarchy) settings(all levels, warn warner) []setting {
	var settings []setting
	resolved := levels{}
	for _, level := range all.downwards() {
		above := resolved[path.Dir(level)]
		if level == top {
			above = h.bounds()
		}
		caps := h.resolve(all[level], above, func(name spec.CapName, problem string) { warn(level, name, problem) })
		resolved[level] = caps
		// Backwards, a quota comes before its burst.
		for _, name := range slices.Backward(slices.Sorted(maps.Keys(caps))) {
			_, asked := all[level][name]
			if controllerOf[name] != h.controller || !h.v1 && h.controller == cpuset && !asked {
				continue
			}
			files := v2Files(name, caps)
			if h.v1 {
				files = v1Files(name, caps)
			}
			// Every level has the same files, and the service's is sure to exist.
			maps.DeleteFunc(files, func(file, _ string) bool { return !exists(h.dir, file) })
			if len(files) == 0 {
				warn(level, name, "has no effect: "+h.lack())
			}
			for file, value := range files {
				settings = append(settings, setting{level, name, file, value})
			}
		}
	}
	return settings
}

func (h hierarchy) lack() string {
	if h.v1 {
		return "this node's cgroup v1 has no such setting"
	}
	return "this node's cgroup v2 has no such setting"
}

// bounds is what the service's group gets from above.
func (h hierarchy) bounds() spec.Caps {
	root, suffix := filepath.Dir(h.dir), ".effective"
	if h.v1 {
		suffix = ""
	}
	switch {
	case h.controller == cpuset:
		return spec.Caps{spec.CapCPUs: {List: read(root, "cpuset.cpus"+suffix)}, spec.CapMems: {List: read(root, "cpuset.mems"+suffix)}}
	case h.controller == memory && h.v1:
		swappiness, _ := strconv.ParseInt(read(root, "memory.swappiness"), 10, 64)
		return spec.Caps{spec.CapSwappiness: {Number: swappiness}, spec.CapOOMControl: {}}
	}
	return nil
}

// resolve fits a level's caps to each other and to those above, as the kernel demands.
func (h hierarchy) resolve(own, above spec.Caps, warn func(spec.CapName, string)) spec.Caps {
	caps := spec.Caps{}
	maps.Copy(caps, own)
	switch h.controller {
	case cpuset:
		for _, name := range []spec.CapName{spec.CapCPUs, spec.CapMems} {
			caps[name] = above[name]
			if asked, set := own.Limit(name); set {
				if caps[name] = narrow(asked, above[name]); caps[name] != asked {
					warn(name, fmt.Sprintf("is taken as %s, since only %s can be had here", caps[name].List, above[name].List))
				}
			}
		}
	case cpu:
		h.resolveCPUTime(caps, above)
	case memory:
		resolveMemory(caps)
		for _, name := range []spec.CapName{spec.CapSwappiness, spec.CapOOMControl} {
			if _, set := own.Limit(name); !set && h.v1 {
				caps[name] = above[name] // the kernel hands these down only to a new group
			}
		}
	}
	return caps
}

// narrow gives the part of a list that is allowed or, if there is none, all that is.
func narrow(asked, allowed spec.Cap) spec.Cap {
	wanted, _ := cpulist.Parse(asked.List) // the file has been checked
	possible, _ := cpulist.Parse(allowed.List)
	if both := wanted.Within(possible); len(both) > 0 {
		return spec.Cap{List: both.String()}
	}
	return allowed
}

func (h hierarchy) resolveCPUTime(caps, above spec.Caps) {
	for name, value := range caps {
		if value.PerCPU {
			online, _ := cpulist.Parse(read("/sys/devices/system/cpu", "online"))
			caps[name] = spec.Cap{Number: value.Number * int64(max(len(online), 1))}
		}
	}
	quota, rationed := caps.Limit(spec.CapCPUQuota)
	// Version 1 refuses a quota above an ancestor's.
	if most, bounded := above.Limit(ceiling); h.v1 && bounded {
		caps[ceiling], quota.Number = most, min(quota.Number, most.Number)
	}
	if rationed {
		caps[spec.CapCPUQuota], caps[ceiling] = quota, quota
	}
	if burst, set := caps.Limit(spec.CapCPUBurst); set {
		caps[spec.CapCPUBurst] = spec.Cap{Number: min(burst.Number, quota.Number)}
	}
}

// ceiling is no keyword. It hands the least quota so far down the levels.
const ceiling spec.CapName = "ceiling"

// resolveMemory makes pg_vmem_limit by itself a limit on memory too.
func resolveMemory(caps spec.Caps) {
	total, mentioned := caps[spec.CapVmemLimit]
	limit, limited := caps.Limit(spec.CapMemLimit)
	switch {
	case mentioned && !limited:
		caps[spec.CapMemLimit] = total
	case mentioned && !total.Default:
		caps[spec.CapVmemLimit] = spec.Cap{Number: max(total.Number, limit.Number)}
	}
}

func numberOr(value spec.Cap, undone string) string {
	if value.Default {
		return undone
	}
	return strconv.FormatInt(value.Number, 10)
}

// v1Files gives the control files that a cap may have, with their values.
func v1Files(name spec.CapName, caps spec.Caps) map[string]string {
	value := caps[name]
	return map[spec.CapName]map[string]string{
		spec.CapCPUs:        {"cpuset.cpus": value.List},
		spec.CapMems:        {"cpuset.mems": value.List},
		spec.CapCPUShares:   {"cpu.shares": numberOr(value, "1024")},
		spec.CapCPUQuota:    {"cpu.cfs_quota_us": numberOr(value, "-1")},
		spec.CapCPUBurst:    {"cpu.cfs_burst_us": numberOr(value, "0")},
		spec.CapMemLimit:    {"memory.limit_in_bytes": numberOr(value, "-1")},
		spec.CapVmemLimit:   {"memory.memsw.limit_in_bytes": numberOr(value, "-1")},
		spec.CapSwappiness:  {"memory.swappiness": numberOr(value, "60")},
		spec.CapOOMControl:  {"memory.oom_control": numberOr(value, "0")},
		spec.CapPidsMax:     {"pids.max": numberOr(value, "max")},
		spec.CapBlkioWeight: {"blkio.weight": numberOr(value, "500"), "blkio.bfq.weight": numberOr(value, "100")},
	}[name]
}

// v2Files is like v1Files.
func v2Files(name spec.CapName, caps spec.Caps) map[string]string {
	value := caps[name]
	switch name {
	case spec.CapCPUShares:
		value.Number = 1 + (value.Number-2)*9999/262142
	case spec.CapVmemLimit:
		value.Number -= caps[spec.CapMemLimit].Number
	}
	return map[spec.CapName]map[string]string{
		spec.CapCPUs:        {"cpuset.cpus": value.List},
		spec.CapMems:        {"cpuset.mems": value.List},
		spec.CapCPUShares:   {"cpu.weight": numberOr(value, "100")},
		spec.CapCPUQuota:    {"cpu.max": fmt.Sprint(numberOr(value, "max"), " ", spec.CPUPeriod)},
		spec.CapCPUBurst:    {"cpu.max.burst": numberOr(value, "0")},
		spec.CapMemLimit:    {"memory.max": numberOr(value, "max")},
		spec.CapMemHigh:     {"memory.high": numberOr(value, "max")},
		spec.CapVmemLimit:   {"memory.swap.max": numberOr(value, "max")},
		spec.CapPidsMax:     {"pids.max": numberOr(value, "max")},
		spec.CapBlkioWeight: {"io.weight": numberOr(value, "100"), "io.bfq.weight": numberOr(value, "100")},
	}[name]
}

// apply writes to the groups that exist. The kernel checks each value against
// others, so what it refuses is tried again for as long as any other gets through.
func (h hierarchy) apply(settings []setting, warn warner) {
	if h.v1 && h.controller == cpuset {
		// A child's set stays within its parent's, so it moves by way of old and new together.
		for _, s := range settings {
			if old := read(h.group(s.level), s.file); old != s.value {
				_ = write(h.group(s.level), s.file, old+","+s.value) // a failure shows below
			}
		}
	}
	refusals := map[setting]error{}
	for left := -1; left != len(settings); {
		left = len(settings)
		settings = slices.DeleteFunc(slices.Clone(settings), func(s setting) bool {
			refusals[s] = write(h.group(s.level), s.file, s.value)
			return refusals[s] == nil || vanished(refusals[s])
		})
	}
	for _, s := range settings {
		warn(s.level, s.name, "is not in force: "+explain(s, refusals[s]))
	}
}

func vanished(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) }

func explain(s setting, err error) string {
	if errors.Is(err, unix.EBUSY) && controllerOf[s.name] == memory {
		return "more memory than that is in use; it applies from the next start"
	}
	return fmt.Sprintf("the kernel refused %s: %v", s.value, err)
}

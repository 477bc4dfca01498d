package machine

import (
	"math"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// Load is rounded, so that an idle node seldom has a new one to report.
func Load() cluster.Load {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // it fails only for a bad pointer
	text, _ := os.ReadFile("/proc/meminfo")
	kibibytes := map[string]int{}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) >= 2 {
			kibibytes[fields[0]], _ = strconv.Atoi(fields[1])
		}
	}
	percent := func(part, whole string) int { return 100 * kibibytes[part] / max(kibibytes[whole], 1) }
	return cluster.Load{
		Average15:  math.Round(float64(info.Loads[2])/(1<<unix.SI_LOAD_SHIFT)*10) / 10,
		MemoryFree: percent("MemAvailable:", "MemTotal:"),
		SwapFree:   percent("SwapFree:", "SwapTotal:"),
	}
}

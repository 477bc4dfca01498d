package spec

// CapName is a pg_* keyword.
type CapName string

// The caps.
const (
	CapCPUs        CapName = "pg_cpus"
	CapMems        CapName = "pg_mems"
	CapCPUShares   CapName = "pg_cpu_shares"
	CapCPUQuota    CapName = "pg_cpu_quota"
	CapCPUBurst    CapName = "pg_cpu_burst"
	CapMemLimit    CapName = "pg_mem_limit"
	CapMemHigh     CapName = "pg_mem_high"
	CapVmemLimit   CapName = "pg_vmem_limit"
	CapSwappiness  CapName = "pg_mem_swappiness"
	CapOOMControl  CapName = "pg_mem_oom_control"
	CapPidsMax     CapName = "pg_pids_max"
	CapBlkioWeight CapName = "pg_blkio_weight"
)

// CPUPeriod is the time, in microseconds, that a quota or a burst is a part of.
const CPUPeriod = 100_000

// Caps are those that one section sets.
type Caps map[CapName]Cap

// Cap is the value of a pg_* keyword.
type Cap struct {
	// Default undoes the cap.
	Default bool `json:"default,omitempty"`
	// Number is in bytes for memory, and in microseconds of a [CPUPeriod] for processor time.
	Number int64 `json:"number,omitempty"`
	// PerCPU multiplies Number by the node's processors.
	PerCPU bool `json:"per_cpu,omitempty"`
	// List is for package cpulist.
	List string `json:"list,omitempty"`
}

// Limit returns a cap, and whether it is set to something other than default.
func (c Caps) Limit(name CapName) (Cap, bool) {
	value, set := c[name]
	return value, set && !value.Default
}

package spec

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"regexp"
	"strconv"

	"github.com/holdfast-ha/holdfast/core/model/spec/cpulist"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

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

var capParsers = map[CapName]func(string) (Cap, error){
	CapCPUs:        parseCapList,
	CapMems:        parseCapList,
	CapCPUShares:   parseShares,
	CapCPUQuota:    parseQuota,
	CapCPUBurst:    parseCPUTime,
	CapMemLimit:    parseMemory,
	CapMemHigh:     parseMemory,
	CapVmemLimit:   parseMemory,
	CapSwappiness:  wholeCap(0, 200),
	CapOOMControl:  wholeCap(0, 1),
	CapPidsMax:     wholeCap(1, 1<<22),
	CapBlkioWeight: wholeCap(10, 1000),
}

func parseCapList(text string) (Cap, error) {
	list, err := cpulist.Parse(text)
	return Cap{List: list.String()}, err
}

func wholeCap(least, most int64) func(string) (Cap, error) {
	return func(text string) (Cap, error) {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || n < least || n > most {
			return Cap{}, fmt.Errorf("%.40q is not a whole number from %d to %d", text, least, most)
		}
		return Cap{Number: n}, nil
	}
}

func parseShares(text string) (Cap, error) {
	if n, err := keyword.ParseSize(text); err == nil {
		text = strconv.FormatInt(n, 10)
	}
	return wholeCap(2, 1<<18)(text)
}

func parseMemory(text string) (Cap, error) {
	size, err := keyword.ParseSize(text)
	if err == nil && size < 1<<20 {
		err = fmt.Errorf("%d bytes are too few for any program; give at least 1m", size)
	}
	return Cap{Number: size}, err
}

var cpuTimeForm = regexp.MustCompile(`^(\d{1,6}(?:\.\d{1,3})?)\s*(%?)\s*(?:@\s*(all|[1-9]\d{0,3}))?$`)

func parseCPUTime(text string) (Cap, error) {
	form := cpuTimeForm.FindStringSubmatch(text)
	if form == nil {
		return Cap{}, fmt.Errorf("%.40q is not processor time such as 50%%, 10%%@2 or 50%%@all", text)
	}
	percent, _ := strconv.ParseFloat(form[1], 64)
	if form[2] == "" && percent >= 1000 {
		return Cap{}, fmt.Errorf("%s could be microseconds or a percentage; write a percentage, such as 50%%", form[1])
	}
	processors, _ := strconv.ParseInt(form[3], 10, 64)
	return Cap{Number: int64(math.Round(percent*CPUPeriod/100)) * max(processors, 1), PerCPU: form[3] == "all"}, nil
}

func parseQuota(text string) (Cap, error) {
	if text == "-1" {
		return Cap{Default: true}, nil
	}
	quota, err := parseCPUTime(text)
	if err == nil && quota.Number < CPUPeriod/100 {
		err = errors.New("must be at least 1%, the least that the kernel takes")
	}
	return quota, err
}

// caps reads a section's own.
func (e *evaluator) caps(s *section) Caps {
	var caps Caps
	places := map[CapName]place{}
	for _, d := range capKeywords {
		name, v := CapName(d.Name), e.read(s, d.Name).lowered()
		if v.text == "" || v.failed {
			continue
		}
		value := Cap{Default: true}
		if v.text != "default" {
			var err error
			if value, err = capParsers[name](v.text); err != nil {
				e.found.errorf(v.at, "%v", err)
				continue
			}
		}
		if !value.Default && !e.filled(e.file.defaults, "create_pg").bool() {
			e.found.warnf(v.at, "has no effect with create_pg = false")
		}
		if caps == nil {
			caps = Caps{}
		}
		caps[name], places[name] = value, v.at
	}
	e.checkCaps(caps, places)
	return caps
}

func (e *evaluator) checkCaps(caps Caps, places map[CapName]place) {
	memory, limited := caps.Limit(CapMemLimit)
	if total, set := caps.Limit(CapVmemLimit); set && limited && total.Number < memory.Number {
		e.found.errorf(places[CapVmemLimit], "is memory and swap together, so it cannot be less than pg_mem_limit")
	}
	if high, set := caps.Limit(CapMemHigh); set && limited && high.Number >= memory.Number {
		e.found.warnf(places[CapMemHigh], "has no effect unless it is less than pg_mem_limit")
	}
	burst, bursts := caps.Limit(CapCPUBurst)
	switch quota, rationed := caps.Limit(CapCPUQuota); {
	case bursts && !rationed:
		e.found.warnf(places[CapCPUBurst], "has no effect without pg_cpu_quota in the same section")
	case bursts && burst.Number > quota.Number && (burst.PerCPU || !quota.PerCPU):
		e.found.errorf(places[CapCPUBurst], "cannot be more than pg_cpu_quota")
	}
}

// nest gives a resource its caps and its subset's group. A named subset always
// has a group, so that its first cap moves no process.
func (e *evaluator) nest(in *Instance, s *section, r *Resource) {
	r.Caps = e.caps(s)
	if r.Subset != "" {
		r.SubsetGroup = "subset#" + s.group + ":" + url.PathEscape(r.Subset)
	}
	subset := e.subsetOf(s.group, *r)
	if subset == nil {
		return
	}
	if caps := e.caps(subset); caps != nil {
		if in.SubsetCaps == nil {
			in.SubsetCaps = map[string]Caps{}
		}
		r.SubsetGroup, in.SubsetCaps[subset.section] = subset.section, caps
	}
}

package config

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"strconv"

	"github.com/holdfast-ha/holdfast/core/config/cpulist"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

var capParsers = map[spec.CapName]func(string) (spec.Cap, error){
	spec.CapCPUs:        parseCapList,
	spec.CapMems:        parseCapList,
	spec.CapCPUShares:   parseShares,
	spec.CapCPUQuota:    parseQuota,
	spec.CapCPUBurst:    parseCPUTime,
	spec.CapMemLimit:    parseMemory,
	spec.CapMemHigh:     parseMemory,
	spec.CapVmemLimit:   parseMemory,
	spec.CapSwappiness:  wholeCap(0, 200),
	spec.CapOOMControl:  wholeCap(0, 1),
	spec.CapPidsMax:     wholeCap(1, 1<<22),
	spec.CapBlkioWeight: wholeCap(10, 1000),
}

func parseCapList(text string) (spec.Cap, error) {
	list, err := cpulist.Parse(text)
	return spec.Cap{List: list.String()}, err
}

func wholeCap(least, most int64) func(string) (spec.Cap, error) {
	return func(text string) (spec.Cap, error) {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || n < least || n > most {
			return spec.Cap{}, fmt.Errorf("%.40q is not a whole number from %d to %d", text, least, most)
		}
		return spec.Cap{Number: n}, nil
	}
}

func parseShares(text string) (spec.Cap, error) {
	if n, err := keyword.ParseSize(text); err == nil {
		text = strconv.FormatInt(n, 10)
	}
	return wholeCap(2, 1<<18)(text)
}

func parseMemory(text string) (spec.Cap, error) {
	size, err := keyword.ParseSize(text)
	if err == nil && size < 1<<20 {
		err = fmt.Errorf("%d bytes are too few for any program; give at least 1m", size)
	}
	return spec.Cap{Number: size}, err
}

var cpuTimeForm = lazyregexp.New(`^(\d{1,6}(?:\.\d{1,3})?)\s*(%?)\s*(?:@\s*(all|[1-9]\d{0,3}))?$`)

func parseCPUTime(text string) (spec.Cap, error) {
	form := cpuTimeForm.FindStringSubmatch(text)
	if form == nil {
		return spec.Cap{}, fmt.Errorf("%.40q is not processor time such as 50%%, 10%%@2 or 50%%@all", text)
	}
	percent, _ := strconv.ParseFloat(form[1], 64)
	if form[2] == "" && percent >= 1000 {
		return spec.Cap{}, fmt.Errorf("%s could be microseconds or a percentage; write a percentage, such as 50%%", form[1])
	}
	processors, _ := strconv.ParseInt(form[3], 10, 64)
	return spec.Cap{Number: int64(math.Round(percent*spec.CPUPeriod/100)) * max(processors, 1), PerCPU: form[3] == "all"}, nil
}

func parseQuota(text string) (spec.Cap, error) {
	if text == "-1" {
		return spec.Cap{Default: true}, nil
	}
	quota, err := parseCPUTime(text)
	if err == nil && quota.Number < spec.CPUPeriod/100 {
		err = errors.New("must be at least 1%, the least that the kernel takes")
	}
	return quota, err
}

// caps reads a section's own.
func (e *evaluator) caps(s *section) spec.Caps {
	var caps spec.Caps
	places := map[spec.CapName]place{}
	for _, d := range capKeywords {
		name, v := spec.CapName(d.Name), e.read(s, d.Name).lowered()
		if v.text == "" || v.failed {
			continue
		}
		value := spec.Cap{Default: true}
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
			caps = spec.Caps{}
		}
		caps[name], places[name] = value, v.at
	}
	e.checkCaps(caps, places)
	return caps
}

func (e *evaluator) checkCaps(caps spec.Caps, places map[spec.CapName]place) {
	memory, limited := caps.Limit(spec.CapMemLimit)
	if total, set := caps.Limit(spec.CapVmemLimit); set && limited && total.Number < memory.Number {
		e.found.errorf(places[spec.CapVmemLimit], "is memory and swap together, so it cannot be less than pg_mem_limit")
	}
	if high, set := caps.Limit(spec.CapMemHigh); set && limited && high.Number >= memory.Number {
		e.found.warnf(places[spec.CapMemHigh], "has no effect unless it is less than pg_mem_limit")
	}
	burst, bursts := caps.Limit(spec.CapCPUBurst)
	switch quota, rationed := caps.Limit(spec.CapCPUQuota); {
	case bursts && !rationed:
		e.found.warnf(places[spec.CapCPUBurst], "has no effect without pg_cpu_quota in the same section")
	case bursts && burst.Number > quota.Number && (burst.PerCPU || !quota.PerCPU):
		e.found.errorf(places[spec.CapCPUBurst], "cannot be more than pg_cpu_quota")
	}
}

// setCaps gives a resource its caps and its subset's group. A named subset always
// has a group, so that its first cap moves no process.
func (e *evaluator) setCaps(in *spec.Instance, s *section, r *spec.Resource) {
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
			in.SubsetCaps = map[string]spec.Caps{}
		}
		r.SubsetGroup, in.SubsetCaps[subset.section] = subset.section, caps
	}
}

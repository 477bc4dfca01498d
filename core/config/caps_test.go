package config

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func TestCapsBelongToTheirOwnSection(t *testing.T) {
	in := instanceOf(t, `
pg_cpu_quota = 50%@ALL
pg_mem_limit = 1g
pg_mem_limit@n1 = 512m
[subset#app:workers]
pg_cpus = 3, 0-1,2
pg_cpu_quota = 12.5%@2
[app#1]
pg_pids_max = Default
[app#2]
subset = workers
pg_cpu_shares = 1k
pg_cpu_quota = 30
`)
	assert.Equal(t, spec.Caps{spec.CapCPUQuota: {Number: 50_000, PerCPU: true}, spec.CapMemLimit: {Number: 512 << 20}}, in.Caps)
	assert.Equal(t, map[string]spec.Caps{"subset#app:workers": {spec.CapCPUs: {List: "0-3"}, spec.CapCPUQuota: {Number: 25_000}}},
		in.SubsetCaps)
	assert.Equal(t, spec.Caps{spec.CapPidsMax: {Default: true}}, in.Resources[0].Caps)
	assert.Empty(t, in.Resources[0].SubsetGroup)
	assert.Equal(t, spec.Caps{spec.CapCPUShares: {Number: 1024}, spec.CapCPUQuota: {Number: 30_000}}, in.Resources[1].Caps)
	assert.Equal(t, "subset#app:workers", in.Resources[1].SubsetGroup)
}

func TestBadCapsAreNamedWithTheirLine(t *testing.T) {
	for text, problem := range map[string]string{
		"pg_cpus = 2-1":                                 "pg_cpus ... is not a list",
		"pg_mems = 0-99999999":                          "pg_mems ... is not a list",
		"pg_cpu_shares = 1":                             "from 2 to 262144",
		"pg_cpu_quota = half":                           "is not processor time",
		"pg_cpu_quota = 50%@0":                          "is not processor time",
		"pg_cpu_quota = 0.5%":                           "at least 1%",
		"pg_cpu_quota = 50000":                          "microseconds or a percentage",
		"pg_mem_limit = 512":                            "at least 1m",
		"pg_mem_high = lots":                            "is not a size",
		"pg_mem_swappiness = 201":                       "from 0 to 200",
		"pg_mem_oom_control = 2":                        "from 0 to 1",
		"pg_pids_max = 0":                               "from 1 to",
		"pg_blkio_weight = 5":                           "from 10 to 1000",
		"pg_vmem_limit = 1m\npg_mem_limit = 2m":         "cannot be less than pg_mem_limit",
		"pg_cpu_burst = 20%\npg_cpu_quota = 10%":        "cannot be more than pg_cpu_quota",
		"pg_cpu_burst = 20%":                            "warning:  ... without pg_cpu_quota",
		"pg_mem_high = 2m\npg_mem_limit = 2m":           "warning:  ... less than pg_mem_limit",
		"pg_pids_max = 9\n[DEFAULT]\ncreate_pg = false": "warning:  ... with create_pg = false",
	} {
		t.Run(text, func(t *testing.T) {
			assertProblems(t, check(t, ha+"[app#1]\n"+text), "web.conf:5 ... "+problem)
		})
	}
	assertProblems(t, check(t, ha+"[subset#app:a]\npg_cpus = x\n[app#1]\nsubset = a\n[app#2]\nsubset = a"), "web.conf:5 ... is not a list")
}

func TestOnlyAChangeOfGroupRestarts(t *testing.T) {
	change := func(from, to string) spec.Change {
		return instanceOf(t, from).Resources[0].ChangeTo(&instanceOf(t, to).Resources[0])
	}
	const alone, member = "[app#1]\n", "[app#1]\nsubset = a\n"
	assert.Equal(t, spec.Unchanged, change(alone, "pg_cpus = 0\n"+alone+"pg_pids_max = 9"))
	assert.Equal(t, spec.Unchanged, change(alone, alone+"[subset#app]\nparallel = true"))
	assert.Equal(t, spec.Unchanged, change(member, member+"[subset#app:a]\npg_pids_max = 9"))
	assert.Equal(t, spec.Unchanged, change(member, "create_pg = false\n"+member))
	assert.Equal(t, spec.Unchanged, change("[fs#1]\nmnt = /a\n", "[fs#1]\nmnt = /a\nsubset = a"))
	assert.Equal(t, spec.NeedsRestart, change(alone, member))
	assert.Equal(t, spec.NeedsRestart, change(alone, alone+"[subset#app]\npg_pids_max = 9"))
}

func FuzzCaps(f *testing.F) {
	for _, seed := range []string{"0-2,5", "50%@all", "1.5g", "-1", "999999.999%@9999"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for name, parse := range capParsers {
			value, err := parse(text)
			if err != nil {
				continue
			}
			assert.GreaterOrEqual(t, value.Number, int64(0), name)
			if value.List != "" {
				again, _ := parse(value.List)
				assert.Equal(t, value, again, name)
			}
		}
	})
}

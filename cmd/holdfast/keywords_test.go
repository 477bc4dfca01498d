package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/host/drivers"
)

// openSVCKeywords are all that OpenSVC documents for [DEFAULT].
var openSVCKeywords = strings.Fields(`
	app children comment comp_schedule create_pg disable drpnodes encapnodes env flex_max flex_min flex_primary flex_target
	hard_affinity hard_anti_affinity id info_schedule monitor_action monitor_schedule nodes orchestrate parents pg_blkio_weight
	pg_cpu_burst pg_cpu_quota pg_cpu_shares pg_cpus pg_mem_high pg_mem_limit pg_mem_oom_control pg_mem_swappiness pg_mems
	pg_pids_max pg_vmem_limit placement pre_monitor_action priority provision provision_timeout restore_from rollback
	run_schedule shared soft_affinity soft_anti_affinity start_timeout stat_timeout status_schedule status_timeout stonith
	stop_timeout sync_schedule sync_timeout timeout topology type unprovision unprovision_timeout wait_syncs_timeout`)

func TestTheKeywordPageIsCurrent(t *testing.T) {
	sources, err := filepath.Glob("../holdfast-driver-*")
	require.NoError(t, err)
	dir := os.Getenv("HOLDFAST_BIN")
	if dir == "" {
		dir = t.TempDir()
		output, err := exec.CommandContext(t.Context(), "go", append([]string{"build", "-o", dir}, sources...)...).CombinedOutput()
		require.NoError(t, err, string(output))
	}
	host, err := drivers.NewHost(drivers.Config{Dirs: []string{dir}})
	require.NoError(t, err)
	defer host.Close()
	manifests := host.Manifests()
	require.Len(t, manifests, len(sources))
	page, err := os.ReadFile("../../docs/keywords.md")
	require.NoError(t, err)
	assert.Equal(t, keywordPage(config.SectionKinds(), manifests), string(page), "run: make build && bin/holdfast keywords > docs/keywords.md")
}

func TestEveryKeywordOfOpenSVCIsOnThePageAndHasEffect(t *testing.T) {
	page, err := os.ReadFile("../../docs/keywords.md")
	require.NoError(t, err)
	kinds := config.SectionKinds()
	for _, name := range openSVCKeywords {
		kind := kinds[0]
		if name == "type" {
			kind = kinds[1] // as in OpenSVC, it counts only in a resource's section
		}
		assert.True(t, slices.ContainsFunc(kind.Keywords, func(d config.Declaration) bool { return d.Name == name && !d.NoEffect }), name)
		assert.True(t, strings.Contains(string(page), "\n| `"+name+"`"), name)
	}
}

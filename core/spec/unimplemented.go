package spec

import (
	"slices"
	"strings"
)

// unimplemented are the keywords of service files that are declared, but that
// nothing acts on. Each draws a warning until its name leaves this list.
var unimplemented = strings.Fields(`
	run_schedule run_requires blocking_pre_run pre_run blocking_post_run post_run

	sync_schedule sync_timeout wait_syncs_timeout

	provision provision_timeout provision_requires
	blocking_pre_provision pre_provision blocking_post_provision post_provision
	unprovision unprovision_timeout unprovision_requires
	blocking_pre_unprovision pre_unprovision blocking_post_unprovision post_unprovision
	shared restore_from

	create_pg pg_cpus pg_mems pg_cpu_shares pg_cpu_quota pg_cpu_burst pg_mem_limit pg_mem_high
	pg_vmem_limit pg_mem_swappiness pg_mem_oom_control pg_pids_max pg_blkio_weight

	info_schedule comp_schedule encap encapnodes
`)

func markUnimplemented(declarations []Declaration) {
	for i, d := range declarations {
		declarations[i].NoEffect = d.NoEffect || slices.Contains(unimplemented, d.Name)
	}
}

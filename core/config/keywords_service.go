package config

import (
	"fmt"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

var (
	defaultKind = newKind("DEFAULT", false,
		"The service as a whole. It may also hold any keyword of its resources, which they then inherit.",
		placementKeywords, behaviourKeywords, capKeywords, foreignDefaultKeywords)
	resourceKind = newKind("GROUP#INDEX", false, "One resource. Its driver adds keywords to these.",
		resourceKeywords, hookKeywords(), capKeywords, foreignResourceKeywords)
	subsetKind = newKind("subset#GROUP:NAME", false, "The resources of one group that set subset = NAME.",
		[]Declaration{declare("parallel", keyword.Bool, "false", "Start and stop the subset's resources together.")}, capKeywords)
	envKind    = newKind("env", false, "Values of your own, read with {env.KEY}.")
	labelsKind = newKind("labels", false, "Labels of the service, read with {labels.KEY}.")
)

var placementKeywords = []Declaration{
	declare("id", keyword.String, "", "The service's UUID. Without one, the cluster gives it one.").unscopable(),
	declare("app", keyword.String, "default", "A code by which services are grouped and selected.").unscopable(),
	declare("env", keyword.String, "", "A code such as PRD or DEV; by default the node's. "+
		"A PRD node runs other codes only if its allow_envs lists them.").alias("service_type").unscopable(),
	declare("nodes", keyword.List, "", "Selects the nodes that may run the service. By default, the node where it was first applied."),
	declare("drpnodes", keyword.List, "", "Selects the nodes that run the service when none of nodes can."),
	declare("disable", keyword.Bool, "false", "Take no action on the service, and report it as n/a."),
	declare("orchestrate", keyword.String, "no",
		"What the agents do unasked: nothing, start the service after a boot, or keep it running.").oneOf("no", "start", "ha").unscopable(),
	declare("placement", keyword.String, "nodes order", "Ranks the nodes that all other rules leave equal.").
		oneOf("nodes order", "last start", "load avg", "shift", "spread", "score", "install order", "none").unscopable(),
	declare("priority", keyword.Int, "50",
		"When a node has more to do than its max_parallel allows, the smallest number goes first.").unscopable(),
	declare("preferred_owners", keyword.List, "", "Selects the nodes to try first, the best first.").unscopable(),
	declare("domain", keyword.String, "", "A failover domain of cluster.conf.").unscopable(),
	declare("failback", keyword.Bool, "false", "Move back by itself when a better node returns.").unscopable(),
	declare("probes", keyword.List, "",
		"Probes of cluster.conf. The service leaves a node that fails one, and keeps off it, unless no node passes.").unscopable(),
	declare("exclusive", keyword.Bool, "false", "Share a node with no other service.").unscopable(),
	declare("anti_affinity_classes", keyword.List, "",
		"Words of your choice. Services that share one are kept apart where possible.").unscopable(),
	declare("replica_of", keyword.String, "",
		"Run with a healthy replica of this service, or with its primary while there is none.").unscopable(),
	declare("hard_affinity", keyword.List, "", "Run only on a node where all these services are up.").alias("affinity").unscopable(),
	declare("hard_anti_affinity", keyword.List, "",
		"Start only on a node where none of these services is up.").alias("anti_affinity").unscopable(),
	declare("soft_affinity", keyword.List, "", "Prefer the nodes where these services are up.").unscopable(),
	declare("soft_anti_affinity", keyword.List, "", "Prefer the nodes where these services are not up.").unscopable(),
	declare("parents", keyword.List, "", "Services, as SERVICE or SERVICE@NODE, that must be up before this one starts.").unscopable(),
	declare("children", keyword.List, "", "Services, as SERVICE or SERVICE@NODE, that must be down before this one stops.").unscopable(),
	declare("subgroups", keyword.List, "",
		"Services that start first, on the same node, and move with this one. They can have none of their own.").unscopable(),
	declare("topology", keyword.String, "failover",
		"Run on one node at a time, or on flex_target nodes.").oneOf("failover", "flex").alias("cluster_type").unscopable(),
	declare("flex_min", keyword.Int, "1", "The least that flex_target may be, and its default.").alias("flex_min_nodes").unscopable(),
	declare("flex_max", keyword.Int, "{#nodes}",
		"With more instances up, a flex service is in warn. 0 is no limit.").alias("flex_max_nodes").unscopable(),
	declare("flex_target", keyword.Int, "{flex_min}",
		"How many instances of a flex service to run. With fewer up, it is in warn.").unscopable(),
	declare("flex_primary", keyword.List, "",
		"The leading node of a flex service, which @flex_primary matches. By default, the first of nodes."),
	declare("drp_flex_primary", keyword.List, "", "The node that @drp_flex_primary matches. By default, the first of drpnodes."),
}

var behaviourKeywords = []Declaration{
	declare("order", keyword.String, "", "sets raises addresses first; storage-first raises them after disks, "+
		"file systems and NFS exports. By default storage-first if there is an NFS export, else sets.").oneOf(orderSets, orderStorageFirst),
	declare("rollback", keyword.Bool, "true", "After a failed start, stop what it had started."),
	declare("recovery", keyword.String, "none", "Changes the defaults of monitor, restart, monitor_action and failure_limit, "+
		"so that a failed resource is restarted, moves the service, or stops it. "+
		"With orchestrate = ha the default is restart, unless the file sets monitor or restart.").oneOf("none", "restart", "relocate", "disable"),
	declare("monitor_action", keyword.List, "none", "What to do when a monitored resource is past restarting, "+
		"and perhaps what to do if that fails.").oneOf("none", "switch", "freezestop", "reboot", "crash"),
	declare("pre_monitor_action", keyword.Command, "", "A command to run before monitor_action."),
	declare("failure_limit", keyword.Int, "0",
		"More failures than this within failure_window, over all resources, end the restarts in place. Up to 100; 0 is no limit."),
	declare("failure_window", keyword.Duration, "6h", "How long a failure counts towards failure_limit."),
	declare("fencing", keyword.String, "auto",
		"The proof that a lost node is harmless, needed before another takes over. "+
			"auto is lease if the guard can cut every resource and none has a trigger or a stop command, else watchdog. fabric says that a fabric "+
			"device cuts off all the service's storage.").oneOf("auto", "lease", "fabric", "watchdog", "device").unscopable(),
	declare("stonith", keyword.Bool, "false", "The same as fencing = device.").unscopable(),
	declare("on_stop_failure", keyword.String, "", "After a failed stop, block the service or fence the node. "+
		"By default fence where the node has a fence device or a watchdog.").oneOf("block", "fence"),
	declare("timeout", keyword.Duration, "1h", "The limit on an action that has none of its own.").sharedWithDrivers(),
	declare("start_timeout", keyword.Duration, "", "The limit on a start of the whole service.").sharedWithDrivers(),
	declare("stop_timeout", keyword.Duration, "", "The limit on a stop of the whole service.").sharedWithDrivers(),
	declare("status_timeout", keyword.Duration, "1m", "The limit on a check of the whole service.").sharedWithDrivers(),
	declare("stat_timeout", keyword.Duration, "",
		"Inherited by file systems: how long one may take to answer a check.").sharedWithDrivers(),
	declare("status_schedule", keyword.String, "@10m", "When all resources are checked."),
	declare("monitor_schedule", keyword.String, "@1m", "When monitored resources are checked."),

	declare("info_schedule", keyword.String, "@60m", "When facts about the resources are gathered.").alias("resinfo_schedule"),
	declare("run_schedule", keyword.String, "", "The schedule of tasks that have none."),
	declare("sync_schedule", keyword.String, "04:00-06:00", "The schedule of syncs that have none."),
	declare("sync_timeout", keyword.Duration, "", "The limit on a sync."),
	declare("wait_syncs_timeout", keyword.Duration, "10m", "How long a stop waits for running syncs."),
	declare("provision", keyword.Bool, "true", "Allow the service to be provisioned."),
	declare("unprovision", keyword.Bool, "true", "Allow the service to be unprovisioned."),
	declare("provision_timeout", keyword.Duration, "", "The limit on provisioning."),
	declare("unprovision_timeout", keyword.Duration, "", "The limit on unprovisioning."),
	declare("shared", keyword.Bool, "true", "Resources inherit it only if it is written here. Their own default is false."),
	declare("create_pg", keyword.Bool, "true", "Apply the pg_* caps. Processes are kept in groups either way."),
	declare("comp_schedule", keyword.String, "~00:00-06:00", "When each of the service's nodes checks comp_modules."),
	declare("comp_modules", keyword.Words, "",
		"Compliance modules, in order: executables by absolute path, or by name in "+complianceDir+"."),
	declare("comp_timeout", keyword.Duration, "5m", "The limit on one call of a compliance module."),
	declare("encapnodes", keyword.List, "", "The containers in which resources with encap run, each by its hostname, name or id. "+
		"@encapnodes matches those resources.").unscopable(),
	declare("snapshot_pause", keyword.Duration, "30s",
		"How long a snapshot or a sync may freeze the programs at a time. With 0 neither does."),
	declare("snapshot_exclude", keyword.Words, "", "The resources, by id, and the absolute paths that snapshots leave out."),
	declare("restore_from", keyword.String, "",
		"STORE SERVICE SNAPSHOT: the snapshot that fills newly provisioned file systems and directories.").unscopable(),
	declare("type", keyword.String, "", "Resources do not inherit their type.").unscopable().noEffect(),
}

var capKeywords = []Declaration{
	capKeyword("pg_cpus", "The processors to run on, such as 0-2."),
	capKeyword("pg_mems", "The memory nodes to allocate from."),
	capKeyword("pg_cpu_shares", "The weight in a contest for processor time."),
	capKeyword("pg_cpu_quota", "The most processor time, such as 50% or 10%@all."),
	capKeyword("pg_cpu_burst", "The unused quota that may be spent later."),
	capKeyword("pg_mem_limit", "The most memory."),
	capKeyword("pg_mem_high", "The memory above which processes are slowed."),
	capKeyword("pg_vmem_limit", "The most memory and swap together."),
	capKeyword("pg_mem_swappiness", "How readily memory is swapped out."),
	capKeyword("pg_mem_oom_control", "1 turns the out-of-memory killer off."),
	capKeyword("pg_pids_max", "The most processes and threads."),
	capKeyword("pg_blkio_weight", "The weight in a contest for disk time."),
}

// A cap is a string because each may be "default".
func capKeyword(name, help string) Declaration {
	return declare(name, keyword.String, "", help).own()
}

var resourceKeywords = []Declaration{
	declare("type", keyword.String, "", "The kind of resource within its group, which picks the driver.").own(),
	declare("ref", keyword.String, "", "Take over the keywords of [GROUP#NAME] in cluster.conf. Those set here win.").own().unscopable(),
	declare("disable", keyword.Bool, "false", "Take no action on the resource, and report it as n/a."),
	declare("optional", keyword.Bool, "false",
		"A failure of the resource does not fail the service. A value in DEFAULT wins over the resource's.").overriddenByDefault(),
	declare("monitor", keyword.Bool, "false", "Take monitor_action when the resource has failed and its restarts are used up."),
	declare("check_interval", keyword.Duration, "",
		"The time between checks while the resource runs, in place of monitor_schedule and status_schedule. At least 100ms."),
	declare("restart", keyword.Int, "0",
		"How many restarts in place restart_window may hold, up to 100. At least 2 for a standby resource."),
	declare("restart_delay", keyword.Duration, "500ms", "The least time between restarts."),
	declare("restart_window", keyword.Duration, "900s", "How long a restart counts towards restart."),
	declare("standby", keyword.Bool, "false", "Keep the resource up on the service's other nodes too."),
	declare("always_on", keyword.List, "", "The older form of standby: nodes, drpnodes or node names."),
	declare("possible_owners", keyword.List, "", "Selects the only nodes that can run this resource, and so the service.").unscopable(),
	declare("subset", keyword.String, "", "The set, within its group, that the resource starts in."),
	declare("tags", keyword.List, "", "Words to select resources by, with --tag. "+
		"noaction leaves the resource alone and makes it optional; nostatus reports it as n/a; encap is encap = true."),
	declare("shared", keyword.Bool, "false", "Provision the resource once, from the leading node."),
	declare("provision", keyword.Bool, "true", "Include the resource in provisioning."),
	declare("unprovision", keyword.Bool, "true", "Include the resource in unprovisioning."),
	declare("encap", keyword.Bool, "false", "Run the resource inside the container that encapnodes names."),
}

func hookKeywords() []Declaration {
	var declarations []Declaration
	for _, action := range spec.Actions {
		add := func(name string, kind keyword.Kind, help string) {
			declarations = append(declarations, declare(fmt.Sprintf(name, action), kind, "", fmt.Sprintf(help, action)))
		}
		add("%s_requires", keyword.String, "Resources that must be up, or in the statuses given as in ip#1(up,warn), for %s to go ahead.")
		add("blocking_pre_%s", keyword.Command, "A command to run before %s, which fails if the command does.")
		add("pre_%s", keyword.Command, "A command to run before %s. Its failure is only an event.")
		add("blocking_post_%s", keyword.Command, "A command to run after %s, which fails if the command does.")
		add("post_%s", keyword.Command, "A command to run after %s. Its failure is only an event.")
	}
	return declarations
}

const foreignHelp = "Accepted so that OpenSVC's files can be read."

var (
	foreignDefaultKeywords = foreign(`autostart_node cluster constraints disable_rollback docker_daemon_args
		docker_daemon_private docker_data_dir docker_exe dockerd_exe drp_type drpnode flex_cpu_high_threshold
		flex_cpu_low_threshold lock_timeout mode postsnap_trigger presnap_trigger push_schedule scale scaler_slave
		show_disabled slaves svc_env`)
	foreignResourceKeywords = foreign(`promote_rw sync_requires update_requires`)
)

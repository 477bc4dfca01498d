package config

import "github.com/holdfast-ha/holdfast/sdk/keyword"

var (
	clusterKind = newKind("cluster", true, "The cluster as a whole.", []Declaration{
		declare("name", keyword.String, "", "The cluster's name, read with {clustername}.").unscopable(),
	}, foreign("dns drpnodes id nodes quorum secret vip"))

	nodeKind = newKind("node", true, "Settings of every node; KEY@NODE sets one node's.", []Declaration{
		declare("env", keyword.String, "TST", "The node's code, such as PRD or DEV, and the default of its services'."),
		declare("allow_envs", keyword.List, "", "The other codes whose services a PRD node may run."),
		declare("max_parallel", keyword.Int, "10", "How many services the node starts or stops at once."),
	}, foreign("maintenance_grace_period ready_period rejoin_grace_period split_action"))

	nodeLabelsKind = newKind("labels", true, "Labels that selectors match as KEY=VALUE; KEY@NODE sets one node's.")

	domainKind = newKind("domain#NAME", true, "A failover domain, which a service joins with domain = NAME.", []Declaration{
		declare("nodes", keyword.List, "", "The members, each a selector's term with an optional :PRIORITY from 1, "+
			"the best and the default, to 100.").unscopable().required(),
		declare("ordered", keyword.Bool, "false", "Prefer members by priority.").unscopable(),
		declare("restricted", keyword.Bool, "false", "Never run the domain's services on other nodes.").unscopable(),
	})

	fenceKind = newKind("fence#NAME", true, "A fence device. Scopes and references are those of the node to be fenced.", []Declaration{
		declare("agent", keyword.String, "", "The fence agent's name or path, such as fence_ipmilan.").required(),
		declare("nodes", keyword.List, "*", "Selects the nodes that the device can fence.").unscopable(),
		declare("level", keyword.Int, "1", "Levels are tried from the lowest. Every device of a level must succeed."),
		declare("option."+anyKey, keyword.String, "", "An option of the agent, such as option.ip. Passwords, tokens and keys are refused."),
		declare("secret_file."+anyKey, keyword.String, "", "The secret, as OBJECT/KEY, or the file that holds the value of the option KEY."),
		declare("password_file", keyword.String, "", "Short for secret_file.password."),
		declare("fabric", keyword.Bool, "false",
			"The agent cuts the node off from its storage, and leaves it running. Always so for fence_brocade and its like."),
		declare("power_on", keyword.Bool, "false",
			"Switch the node on again once it is known to be off. A fabric device's port stays closed."),
		declare("timeout", keyword.Duration, "60s", "The limit on one call of the agent."),
		declare("check_interval", keyword.Duration, "1h", "The time between tests of the device; 0 is never."),
	})

	stonithKind = newKind("stonith#NODE", true, "A command that fences one node, tried after all its devices.", []Declaration{
		declare("command", keyword.Command, "", "Exit status 0 must mean that the node is off.").alias("cmd").required(),
		declare("timeout", keyword.Duration, "60s", "The limit on the command."),
	})

	clientKind = newKind("client#NAME", true, "An NFS client. In a service, {client#NAME} stands for TARGET(OPTIONS).", []Declaration{
		declare("target", keyword.String, "", "A host, network, wildcard or @netgroup.").required(),
		declare("options", keyword.String, "", "Export options, separated by commas."),
	})

	storeKind = newKind("store#NAME", true, "A restic repository that holds snapshots.", []Declaration{
		declare("repository", keyword.String, "",
			"An absolute path, or one of restic's other locations, such as sftp:HOST:/PATH.").required(),
		declare("password_file", keyword.String, "", "The secret, as OBJECT/KEY, or the file that holds the repository's password.").required(),
		declare("secret_file."+anyKey, keyword.String, "",
			"The secret or the file that holds the value of restic's variable KEY, such as aws_secret_access_key."),
		declare("timeout", keyword.Duration, "24h", "The limit on making a snapshot. provision_timeout limits a restore."),
	})
)

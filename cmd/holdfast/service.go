package main

import (
	"github.com/kballard/go-shellquote"
	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func appFlag() cli.Flag {
	return &cli.StringFlag{Name: "app", Usage: "select the services whose app keyword is `NAME`"}
}

func (c *call) selector() *agentv1.Selector {
	return &agentv1.Selector{Terms: c.Args().Slice(), App: c.String("app")}
}

func serviceCommands() []*cli.Command {
	moving := func(own ...cli.Flag) []cli.Flag {
		return append(own, &cli.StringFlag{Name: "to", Usage: "the `NODE` to run on"},
			&cli.BoolFlag{Name: "force-affinity", Usage: "ignore hard_affinity and hard_anti_affinity"})
	}
	partial := func(own ...cli.Flag) []cli.Flag {
		return append(own,
			&cli.StringSliceFlag{Name: "rid", Usage: "only these resources: `IDS` such as fs#1, globs, or groups such as app"},
			&cli.StringSliceFlag{Name: "subset", Usage: "only the resources of these `SUBSETS`"},
			&cli.StringSliceFlag{Name: "tag", Usage: "only the resources with one of these `TAGS`"})
	}
	acceptLoss := &cli.BoolFlag{
		Name: "accept-data-loss", Usage: "run on the node of --to even if its copy of the data is stale, partial or missing",
	}
	adopt := &cli.BoolFlag{Name: "adopt", Usage: "take over resources that already run outside holdfast"}
	yes := &cli.BoolFlag{Name: "yes", Usage: "destroy the data without asking"}
	oneNode := &cli.StringFlag{Name: "node", Usage: "only the instance on this `NODE`"}
	thaw := serviceCommand("thaw", agentv1.Verb_VERB_THAW, "let the agents act on frozen services again")
	thaw.Aliases = []string{"unfreeze"}
	return []*cli.Command{
		serviceCommand("start", agentv1.Verb_VERB_START, "start services", partial(moving(adopt, acceptLoss)...)...),
		serviceCommand("stop", agentv1.Verb_VERB_STOP, "stop services, and keep them stopped",
			partial(&cli.BoolFlag{Name: "force", Usage: "stop the standby resources too"})...),
		serviceCommand("restart", agentv1.Verb_VERB_RESTART, "restart services where they run", partial(oneNode)...),
		serviceCommand("reload", agentv1.Verb_VERB_RELOAD, "have services' programs read their configuration again", partial(oneNode)...),
		serviceCommand("switch", agentv1.Verb_VERB_SWITCH, "move services to another node", moving(acceptLoss)...),
		serviceCommand("giveback", agentv1.Verb_VERB_GIVEBACK, "move services to the nodes that placement ranks first"),
		serviceCommand("freeze", agentv1.Verb_VERB_FREEZE, "keep the agents from starting, moving or recovering services"),
		thaw,
		serviceCommand("clear", agentv1.Verb_VERB_CLEAR, "forget failures, and try a failed stop again", oneNode,
			&cli.BoolFlag{Name: "assume-stopped", Usage: "give your word that what failed to stop is harmless"}),
		serviceCommand("abort", agentv1.Verb_VERB_ABORT, "take back the command that is under way, unless it is a stop",
			&cli.BoolFlag{Name: "force", Usage: "also kill a start or a stop that hangs, with the resource's processes"}),
		serviceCommand("delete", agentv1.Verb_VERB_DELETE, "stop services and remove their files; their data stays"),
		serviceCommand("provision", agentv1.Verb_VERB_PROVISION,
			"create what services need, such as volumes and file systems, and start them", moving()...),
		serviceCommand("unprovision", agentv1.Verb_VERB_UNPROVISION, "stop services and destroy what provision made, data included", yes),
		serviceCommand("purge", agentv1.Verb_VERB_PURGE, "unprovision services, then delete them", yes),
		serviceCommand("run", agentv1.Verb_VERB_RUN, "run services' tasks now",
			partial(&cli.BoolFlag{Name: "confirm", Usage: "also run the tasks that ask for a confirmation"})...),
		serviceCommand("sync", agentv1.Verb_VERB_SYNC, "run services' syncs now", partial()...),
		snapshotCommand(),
		{Name: "compliance", Usage: "run services' compliance modules on their nodes", Subcommands: []*cli.Command{
			serviceCommand("check", agentv1.Verb_VERB_COMPLIANCE_CHECK, "ask the modules whether each node is as it should be"),
			serviceCommand("fix", agentv1.Verb_VERB_COMPLIANCE_FIX, "have the modules mend what they find"),
		}},
	}
}

func serviceCommand(name string, verb agentv1.Verb, usage string, flags ...cli.Flag) *cli.Command {
	if command.Verb(name).Simulable() {
		flags = append(flags, dryRunFlag())
	}
	return &cli.Command{
		Name: name, Usage: usage, ArgsUsage: "SELECTOR...", Flags: waitFlags(append(flags, appFlag())...),
		Action: offline(atLeast(0), func(c *call) error { return act(c, verb) }),
	}
}

func act(c *call, verb agentv1.Verb) error {
	request := &agentv1.ActRequest{
		Verb: verb, Selector: c.selector(), To: c.String("to"), ForceAffinity: c.Bool("force-affinity"), Adopt: c.Bool("adopt"),
		Resources: list(c.Context, "rid"), Subsets: list(c.Context, "subset"), Tags: list(c.Context, "tag"),
		Node: c.String("node"), Force: c.Bool("force") && verb == agentv1.Verb_VERB_ABORT,
		Standby: c.Bool("force") && verb == agentv1.Verb_VERB_STOP, AssumeStopped: c.Bool("assume-stopped"), NoWait: c.Bool("no-wait"),
		Confirmed: c.Bool("yes") || c.Bool("confirm"), Store: c.String("store"), AcceptDataLoss: c.Bool("accept-data-loss"),
	}
	partial := len(request.GetResources())+len(request.GetSubsets())+len(request.GetTags()) > 0
	switch {
	case c.NArg() == 0 && c.String("app") == "":
		return usageError("name the services, or select them with a glob or --app; '**' selects all")
	case request.GetAcceptDataLoss() && request.GetTo() == "":
		return usageError("--accept-data-loss needs --to NODE, the node whose copy is to be used")
	case partial && (request.GetTo() != "" || request.GetForceAffinity() || request.GetAdopt() || request.GetStandby()):
		return usageError("--to, --force-affinity, --adopt and --force are for whole services, not for --rid, --subset or --tag")
	}
	if err := c.connect(); err != nil {
		return err
	}
	if c.Bool("dry-run") {
		return dryRun(c, &agentv1.SimulateRequest{Act: request})
	}
	if (verb == agentv1.Verb_VERB_UNPROVISION || verb == agentv1.Verb_VERB_PURGE) && !request.GetConfirmed() {
		if err := askBeforeDestroying(c, request); err != nil {
			return err
		}
	}
	selector := c.Args().Slice()
	if app := c.String("app"); app != "" {
		selector = append(selector, "--app", app)
	}
	t := &tracker{call: c}
	switch verb {
	case agentv1.Verb_VERB_CLEAR, agentv1.Verb_VERB_THAW, agentv1.Verb_VERB_ABORT:
	case agentv1.Verb_VERB_STOP: // abort ends requests, and a stop is none
		t.undo = "start " + shellquote.Join(selector...)
	default:
		t.undo = "abort " + shellquote.Join(selector...)
	}
	ctx, cancel := c.untilTimeout()
	defer cancel()
	stream, err := c.agent.Act(ctx, request)
	return t.conclude(track(ctx, t, stream, err))
}

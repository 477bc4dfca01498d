package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/api/report"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func nodeCommand() *cli.Command {
	optional := arity{0, 1}
	acting := func(verb agentv1.NodeVerb) func(*call) error {
		return func(c *call) error { return actOnNode(c, verb) }
	}
	return &cli.Command{Name: "node", Usage: "admit, list, fence and maintain nodes", Subcommands: []*cli.Command{
		{
			Name: "key", Usage: "print this node's public key, making one if need be",
			Flags: commonFlags(), Action: onThisMachine(offline(exactly(0), printKey)),
		},
		{Name: "allow", Usage: "let a node join", ArgsUsage: "NAME KEY", Flags: commonFlags(), Action: online(exactly(2), allowNode)},
		{Name: "list", Usage: "list the allowed nodes", Flags: commonFlags(), Action: online(exactly(0), listNodes)},
		revokeCommand(), removeCommand(), exportCommand(), loadCommand(),
		{
			Name: "confirm-down", Usage: "give your word that a node is off, so that its services may start elsewhere", ArgsUsage: "NAME",
			Flags: commonFlags(), Action: online(exactly(1), acting(agentv1.NodeVerb_NODE_VERB_CONFIRM_DOWN)),
		},
		{
			Name: "fence", Usage: "cut a node's power through its fence devices", ArgsUsage: "NAME",
			Flags:  commonFlags(&cli.BoolFlag{Name: "test", Usage: "only check that each device answers this node"}),
			Action: online(exactly(1), fenceNode),
		},
		{
			Name: "drain", Usage: "move all services off a node, and keep them off until `node undrain`", ArgsUsage: "NAME",
			Flags:  waitFlags(&cli.BoolFlag{Name: "force", Usage: "drain it even if a service would then run nowhere"}, dryRunFlag()),
			Action: online(exactly(1), acting(agentv1.NodeVerb_NODE_VERB_DRAIN)),
		},
		{
			Name: "undrain", Usage: "let a drained node take services again", ArgsUsage: "[NAME]",
			Flags: commonFlags(dryRunFlag()), Action: online(optional, acting(agentv1.NodeVerb_NODE_VERB_UNDRAIN)),
		},
		{
			Name: "freeze", Usage: "have a node keep what it runs, but take and recover nothing", ArgsUsage: "[NAME]",
			Flags: commonFlags(dryRunFlag()), Action: online(optional, acting(agentv1.NodeVerb_NODE_VERB_FREEZE)),
		},
		{
			Name: "thaw", Aliases: []string{"unfreeze"}, Usage: "undo freeze and drain", ArgsUsage: "[NAME]",
			Flags: waitFlags(dryRunFlag()), Action: online(optional, acting(agentv1.NodeVerb_NODE_VERB_THAW)),
		},
		{
			Name: "label", Usage: "set and remove a node's labels", ArgsUsage: "[NAME] KEY=VALUE|KEY-...",
			Flags: commonFlags(), Action: offline(atLeast(1), labelNode),
		},
		{
			Name: "repair-consul", Usage: "have this node's managed Consul fetch its data anew from the other servers",
			Flags: commonFlags(), Action: onOneNode(repairConsul),
		},
		{
			Name: "restart-agent", Usage: "restart this node's agent from its binary, while its services run on",
			Flags: commonFlags(timeoutFlag(2 * time.Minute)), Action: onOneNode(restartAgent),
		},
	}}
}

func allowNode(c *call) error {
	name := strings.ToLower(c.Args().First())
	if _, err := c.agent.AllowNode(c.ctx, &agentv1.AllowNodeRequest{Node: name, Key: c.Args().Get(1)}); err != nil {
		return err
	}
	return c.invite(name)
}

func listNodes(c *call) error {
	answer, err := c.agent.ListNodes(c.ctx, &agentv1.ListNodesRequest{})
	if err == nil {
		_, err = showAnswer(c, answer, renderNodes)
	}
	return err
}

func renderNodes(t *text, list report.Nodes) {
	rows := [][]cell{cells(bold, "NODE", "STATE", "ADDRESS", "VERSION", "KEY", "LABELS")}
	for _, node := range list.Nodes {
		var labels []string
		for _, key := range slices.Sorted(maps.Keys(node.Labels)) {
			labels = append(labels, key+"="+node.Labels[key])
		}
		details := cells(plain, node.Address, node.Version, node.Key, strings.Join(labels, " "))
		rows = append(rows, append([]cell{{text: node.Name}, nodeCell(node)}, details...))
	}
	t.table(rows)
}

func actOnNode(c *call, verb agentv1.NodeVerb) error {
	ofCluster := verb == agentv1.NodeVerb_NODE_VERB_FREEZE_CLUSTER || verb == agentv1.NodeVerb_NODE_VERB_THAW_CLUSTER
	if err := c.needNode(c.Args().First()); err != nil && !ofCluster {
		return err
	}
	if c.Bool("dry-run") {
		return dryRun(c, &agentv1.SimulateRequest{ActOnNode: &agentv1.ActOnNodeRequest{Verb: verb, Node: c.Args().First()}})
	}
	t := &tracker{call: c}
	if verb == agentv1.NodeVerb_NODE_VERB_DRAIN {
		t.undo = "node undrain " + c.Args().First()
	}
	ctx, cancel := c.untilTimeout()
	defer cancel()
	stream, err := c.agent.ActOnNode(ctx, &agentv1.ActOnNodeRequest{
		Verb: verb, Node: c.Args().First(), NoWait: c.Bool("no-wait"), Force: c.Bool("force"),
	})
	return t.conclude(track(ctx, t, stream, err))
}

func fenceNode(c *call) error {
	if !c.Bool("test") {
		return actOnNode(c, agentv1.NodeVerb_NODE_VERB_FENCE)
	}
	answer, err := c.agent.TestFence(c.ctx, &agentv1.TestFenceRequest{Node: c.Args().First()})
	if err != nil {
		return err
	}
	test, err := showAnswer(c, answer, func(t *text, test report.FenceTest) {
		for _, check := range test.Checks {
			if check.Error == "" {
				t.paint(green, "%s: %s passes its test from %s", test.Node, check.Device, check.From)
			} else {
				t.paint(red, "%s: %s fails its test from %s: %s", test.Node, check.Device, check.From, check.Error)
			}
		}
	})
	if slices.ContainsFunc(test.Checks, func(check report.FenceCheck) bool { return check.Error != "" }) {
		return errShown
	}
	return err
}

func labelNode(c *call) error {
	request := &agentv1.LabelNodeRequest{Labels: c.Args().Slice()}
	if first := c.Args().First(); !strings.Contains(first, "=") && !strings.HasSuffix(first, "-") {
		request.Node, request.Labels = first, c.Args().Tail()
	}
	if len(request.GetLabels()) == 0 {
		return usageError("give labels as KEY=VALUE, or KEY- to remove one; `holdfast node list` shows them")
	}
	if err := c.connect(); err != nil {
		return err
	}
	if err := c.needNode(request.GetNode()); err != nil {
		return err
	}
	answer, err := c.agent.LabelNode(c.ctx, request)
	if err != nil {
		return err
	}
	return c.done(answer.GetNode(), "labelled")
}

func restartAgent(c *call) error {
	const reconnectInterval = 50 * time.Millisecond
	ctx, cancel := c.untilTimeout()
	defer cancel()
	ended, err := c.agent.RestartAgent(ctx, &agentv1.RestartAgentRequest{})
	if err != nil {
		return err
	}
	obstacle := "it does not answer"
	for ctx.Err() == nil {
		agent, err := c.askAgent(ctx)
		switch {
		case err != nil || agent.Run == ended.GetRun():
		case agent.Member && agent.Trouble == "":
			return c.done(agent.Node, "the agent has restarted")
		default:
			obstacle = agent.Trouble
		}
		time.Sleep(reconnectInterval)
	}
	return fmt.Errorf("stopped waiting for the new agent to be a member: %s; its log says more", obstacle)
}

// askAgent connects anew, and gets the agent's own condition.
func (c *call) askAgent(ctx context.Context) (report.Agent, error) {
	if err := c.connect(); err != nil {
		return report.Agent{}, err
	}
	status, err := c.fetchStatus(ctx, nil)
	return status.Agent, err
}

func clusterCommand() *cli.Command {
	return &cli.Command{Name: "cluster", Usage: "act on the whole cluster", Subcommands: []*cli.Command{
		initCommand(), joinCommand(), consulCommand(), authorityCommand(), backupCommand(), restoreCommand(), recoverCommand(),
		{
			Name: "freeze", Usage: "freeze every node, those that join later too", Flags: commonFlags(),
			Action: online(exactly(0), func(c *call) error { return actOnNode(c, agentv1.NodeVerb_NODE_VERB_FREEZE_CLUSTER) }),
		},
		{
			Name: "thaw", Aliases: []string{"unfreeze"}, Usage: "undo `cluster freeze`", Flags: waitFlags(),
			Action: online(exactly(0), func(c *call) error { return actOnNode(c, agentv1.NodeVerb_NODE_VERB_THAW_CLUSTER) }),
		},
	}}
}

func recoverCommand() *cli.Command {
	return &cli.Command{
		Name: "recover", Usage: "rebuild the records after Consul was wiped or restored, or has lost most of its servers",
		Flags: commonFlags(&cli.StringSliceFlag{
			Name: "confirm-down", Usage: "give your word that this `NODE`, which does not answer, is off",
		}),
		Action: online(exactly(0), func(c *call) error {
			answer, err := c.agent.Recover(c.ctx, &agentv1.RecoverRequest{ConfirmedDown: list(c.Context, "confirm-down")})
			if err != nil {
				return err
			}
			return c.done("cluster", answer.GetSummary())
		}),
	}
}

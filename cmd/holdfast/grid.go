package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func renderStatus(t *text, status report.Status) {
	renderTrouble(t, status.Agent)
	rows := [][]cell{cells(bold, "SERVICE", "STATUS"), cells(plain, "", "")}
	for _, node := range status.Nodes {
		rows[0], rows[1] = append(rows[0], cell{node.Name, bold}), append(rows[1], nodeCell(node))
	}
	rows[1][0] = cell{"(node)", faint}
	rows = append(rows, probeRows(status.Nodes)...)
	for _, service := range status.Services {
		row := []cell{{text: string(service.Path)}, serviceCell(service)}
		for _, node := range status.Nodes {
			row = append(row, instanceCell(service, node))
		}
		rows = append(rows, row)
	}
	t.table(rows)
	if len(status.Services) == 0 {
		t.gap()
		t.line("There are no services; `holdfast apply FILE` adds one.")
	}
	t.gap()
	renderPair(t, status.Pair, status.Agent)
	if status.Frozen {
		t.paint(yellow, "The cluster is frozen: nothing is started, moved or recovered until `holdfast cluster thaw`.")
	}
	for _, node := range status.Nodes {
		renderNodeNotes(t, node)
	}
	for _, service := range status.Services {
		renderServiceNotes(t, service)
	}
	for _, service := range status.Services {
		renderResources(t, service)
		renderCompliance(t, service)
	}
	t.trim()
}

func renderTrouble(t *text, agent report.Agent) {
	if agent.Trouble == "" {
		return
	}
	t.paint(red, "%s: %s", agent.Node, agent.Trouble)
	if agent.ViewAge == nil {
		t.paint(red, "It has not seen the cluster yet.")
	} else {
		t.paint(red, "This view is %s old.", time.Duration(*agent.ViewAge*float64(time.Second)).Round(time.Second))
	}
	t.gap()
}

func nodeCell(node report.Node) cell {
	c := cell{string(node.State), yellow}
	switch node.State {
	case report.NodeUp:
		c.colour = green
	case report.NodeDown, report.NodeIsolated:
		c.colour = red
	}
	c.flag(node.Frozen, "frozen", yellow)
	c.flag(node.Drained, "drained", yellow)
	c.flag(node.Revoked, "revoked", yellow)
	c.flag(node.Outdated, "outdated", yellow)
	c.flag(node.Witness, "witness", c.colour)
	return c
}

func (c *cell) flag(set bool, word string, colour colour) {
	if set {
		if c.text += ", " + word; c.colour != red {
			c.colour = colour
		}
	}
}

func statusCell(status spec.Status) cell {
	switch status {
	case spec.Up, spec.StandbyUp:
		return cell{string(status), green}
	case spec.Warn, spec.StandbyDown, report.Unknown:
		return cell{string(status), yellow}
	}
	return cell{string(status), faint}
}

func serviceCell(service report.Service) cell {
	c := statusCell(service.Status)
	if service.Status == spec.Down && !service.Stopped {
		c.colour = red
	}
	c.flag(service.Stopped && !service.Deleting, "stopped", c.colour)
	c.flag(service.Deleting, "deleting", yellow)
	c.flag(service.Frozen, "frozen", yellow)
	c.flag(service.Failed != "", "failed", red)
	return c
}

func instanceCell(service report.Service, node report.Node) cell {
	i := slices.IndexFunc(service.Instances, func(in report.Instance) bool { return in.Node == node.Name })
	if i < 0 {
		return cell{"-", faint}
	}
	switch in := service.Instances[i]; {
	case in.Phase == "" && in.Holds && node.State != report.NodeUnknown:
		return cell{"held", red}
	case in.Phase == "":
		return cell{"?", faint}
	case in.Phase == cluster.StartFailed || in.Phase == cluster.StopFailed:
		return cell{string(in.Phase), red}
	case in.Phase == cluster.Starting || in.Phase == cluster.Stopping:
		return cell{string(in.Phase), yellow}
	case in.Unfit != "" && in.Phase == cluster.Idle:
		return cell{"unfit", yellow}
	default:
		if role, shown := roleCell(in); shown {
			return role
		}
		return statusCell(in.Status)
	}
}

// proofWords end the sentence on an eviction.
var proofWords = map[spec.Proof]string{
	"":                 "; nothing shows that it has stopped its services",
	spec.ProofLease:    "; its addresses and programs have ended, but it may still be switched on",
	spec.ProofWatchdog: "; its watchdog has reset it since",
	spec.ProofFabric:   "; it is cut off from its storage",
	spec.ProofDevice:   "; its fence device has switched it off",
	spec.ProofOperator: "; an operator has said that it is off",
}

func renderNodeNotes(t *text, node report.Node) {
	if node.Drained {
		t.line("%s: drained, so it takes no services until `holdfast node undrain %[1]s`", node.Name)
	}
	if d := node.Eviction; d != nil {
		t.paint(yellow, "%s: was evicted from the cluster, as %s%s", node.Name, d.Reason, proofWords[d.Proof])
		if d.FenceError != "" {
			t.paint(red, "%s: fencing failed: %s", node.Name, d.FenceError)
		}
	}
	for _, check := range node.FailingFenceChecks {
		t.paint(red, "%s: %s fails its test from %s: %s", node.Name, check.Device, check.From, check.Error)
	}
	renderProbeNotes(t, node)
	if node.LastReset != "" {
		t.paint(yellow, "%s: was last reset: %s", node.Name, node.LastReset)
	}
}

func renderServiceNotes(t *text, service report.Service) {
	name := service.Path
	if request := service.Request; request != nil {
		to := ""
		if request.To != "" {
			to = " to " + request.To
		}
		t.line("%s: a %s%s is under way, asked for by %s", name, request.Kind, to, request.By)
	}
	renderActions(t, service.Actions)
	if service.Refrozen != "" {
		t.paint(red, "%s: stays frozen, as %s, then run `holdfast thaw %[1]s`", name, service.Refrozen)
	}
	if service.Unreadable != "" {
		t.paint(red, "%s: its file cannot be read: %s", name, service.Unreadable)
	}
	if service.Failed != "" && (service.Wait == nil || !strings.Contains(service.Wait.Reason, service.Failed)) {
		t.paint(red, "%s: failed: %s", name, withRemedy(service.Failed, "holdfast clear "+string(name)))
	}
	if wait := service.Wait; wait != nil {
		reason := "waiting: " + wait.Reason
		if service.Failed != "" && strings.Contains(reason, service.Failed) {
			reason = wait.Reason // it says that it has failed
		}
		t.paint(map[bool]colour{false: yellow, true: red}[wait.Stuck], "%s: %s", name, withRemedy(reason, wait.Remedy))
	}
	if provisioning := service.Provisioning; provisioning != nil {
		t.line("%s: its %s is under way on %s", name, provisioning.Kind, strings.Join(provisioning.Nodes, ", "))
	}
	for _, in := range service.Instances {
		for _, run := range in.Runs {
			if in.Holds && run.Error != "" {
				t.paint(yellow, "%s: the last run of %s on %s failed: %s", name, run.Resource, in.Node, run.Error)
			}
		}
		for _, c := range in.Copies {
			for _, path := range c.SetAside {
				t.paint(yellow, "%s on %s: files of %s that had diverged are set aside in %s; take what you need, then remove it",
					name, in.Node, c.Resource, path)
			}
		}
		for _, fault := range in.Compliance.Faults() {
			t.paint(yellow, "%s on %s: compliance: %s", name, in.Node, fault)
		}
	}
	if len(service.StoppedResources) > 0 {
		t.paint(yellow, "%s: stopped by hand: %s", name, strings.Join(service.StoppedResources, ", "))
	}
	for _, failures := range service.Failures {
		t.paint(yellow, "%s: %s", name, describeFailures(failures))
	}
	renderReplicaNotes(t, service)
	renderInstanceNotes(t, service)
}

// renderInstanceNotes says each cause once, however many nodes have it.
func renderInstanceNotes(t *text, service report.Service) {
	var notes []string
	nodes := map[string][]string{}
	for _, in := range service.Instances {
		for _, note := range []string{in.Error, in.Unfit, in.Obstacle} {
			if note == "" || service.Wait != nil && strings.Contains(service.Wait.Reason, note) {
				continue
			}
			if nodes[note] == nil {
				notes = append(notes, note)
			}
			nodes[note] = append(nodes[note], in.Node)
		}
	}
	for _, note := range notes {
		t.paint(yellow, "%s on %s: %s", service.Path, strings.Join(nodes[note], ", "), note)
	}
}

func renderActions(t *text, actions []report.Action) {
	for _, a := range actions {
		limit := "it has no limit"
		if a.Limit != 0 {
			limit = "its limit is " + time.Duration(a.Limit).Round(time.Second).String()
		}
		t.paint(yellow, "%s: %s on %s has taken %s so far, and %s; if it hangs, run `%s`",
			a.Service, a.What(), a.Node, max(time.Since(a.Began), time.Second).Round(time.Second), limit, a.Remedy)
		if a.Hint != "" {
			t.paint(yellow, "%s: %s", a.Service, a.Hint)
		}
	}
}

func describeFailures(failures report.FailureCount) string {
	note := count(failures.Count, "failure") + " on " + failures.Node
	if failures.RuledOut {
		note += ", which is ruled out"
	}
	if !failures.Expires.IsZero() {
		note += "; forgotten by " + failures.Expires.Local().Format(time.DateTime)
	}
	return note
}

func renderResources(t *text, service report.Service) {
	var rows [][]cell
	for _, in := range service.Instances {
		if len(in.Resources) == 0 {
			continue
		}
		detail := ""
		if in.LastFailure != "" {
			detail = "last failure: " + in.LastFailure
		}
		rows = append(rows, []cell{
			{fmt.Sprintf("%s on %s", service.Path, in.Node), bold}, {text: string(in.Phase)}, statusCell(in.Status), {detail, yellow},
		})
		for i, r := range in.Resources {
			branch, kind := "├─ ", r.Type
			if i == len(in.Resources)-1 {
				branch = "└─ "
			}
			if r.Subset != "" {
				kind += ", subset " + r.Subset
			}
			if r.Container != "" {
				kind += ", in " + r.Container
			}
			if r.Optional {
				kind += ", optional"
			}
			r.Detail = cmp.Or(r.Detail, replicaDetail(in, r.ID))
			rows = append(rows, []cell{{text: branch + r.ID}, {text: kind}, statusCell(r.Status), {text: resourceDetail(r, in.Runs)}})
		}
	}
	t.gap()
	t.table(rows)
}

// renderCompliance is for selected services, which come with their resources.
func renderCompliance(t *text, service report.Service) {
	var rows [][]cell
	for _, in := range service.Instances {
		if len(in.Resources) == 0 || in.Compliance == nil {
			continue
		}
		for _, m := range in.Compliance.Modules {
			shade := cmp.Or(map[cluster.Verdict]colour{cluster.Compliant: green, cluster.Inapplicable: faint}[m.Verdict], yellow)
			rows = append(rows, []cell{
				{text: m.Module}, {text: in.Node}, {m.Summary(), shade}, {text: localTime(in.Compliance.Began)}, {text: m.Detail},
			})
		}
	}
	if len(rows) > 0 {
		t.gap()
		t.table(append([][]cell{cells(bold, "MODULE", "NODE", "COMPLIANCE", "CHECKED")}, rows...))
	}
}

func resourceDetail(r report.Resource, runs []report.Run) string {
	parts := []string{r.Detail}
	for _, run := range runs {
		switch {
		case run.Resource != r.ID || run.Began.IsZero():
		case run.Running:
			parts = append(parts, "running since "+localTime(run.Began))
		default:
			parts = append(parts, fmt.Sprintf("last run %s, %s: %s", localTime(run.Began), run.Took, cmp.Or(run.Error, "ok")))
		}
	}
	return strings.TrimPrefix(strings.Join(parts, "; "), "; ")
}

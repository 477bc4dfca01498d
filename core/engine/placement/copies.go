package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// The rule that this file keeps: a service starts only on a whole copy that is as new as any
// that a node has reported. Only an operator's word, or the loss of an owner that had
// written since its last sync, lets it start on less.

// ruleOutCopy says why a node's copies of the data are not fit to start on.
func (p *planner) ruleOutCopy(svc *Service, node *Node) ruling {
	kept := slices.Contains(svc.Intent.KeptFrom, node.Name)
	if !kept && len(p.newestData(svc)) == 0 || p.slotOn(svc, node) != nil {
		return ruling{}
	}
	request := p.head(svc).placing()
	switch {
	case request != nil && request.AcceptDataLoss && request.To == node.Name:
		return ruling{}
	case kept:
		return ruling{rule: RuleCopy, words: words{" gets no copy of the data until holdfast is upgraded there"}, running: p.sender(svc) != nil}
	case p.awaitedCopies(svc) != nil:
		return ruling{} // no start is made while copies are awaited
	}
	return p.shortfall(svc, node, request != nil && request.Provision)
}

func (p *planner) shortfall(svc *Service, node *Node, provisioning bool) ruling {
	sender := p.sender(svc)
	for _, n := range p.newestData(svc) {
		if (provisioning || len(svc.Slots) == 0) && p.nothingLeft(svc, n.resource, provisioning) {
			continue
		}
		why, passing := p.lack(svc, node, n), false
		if sender != nil && sender != node {
			// A move begins with a last sync, and a flex service's next sync fills a node that lacks data.
			obstacle := p.undelivered(svc, sender, node, n.resource)
			if passing = svc.flex() && obstacle == ""; !svc.flex() || why != "" && obstacle != "" {
				why = obstacle
			}
		}
		if why != "" {
			r := ruling{rule: RuleCopy, passing: passing, words: words{why}, recency: n.copies[node.Name], running: sender != nil && !svc.flex()}
			if n.digests != nil {
				r.advice = p.head(svc).command("start") + " --to NODE"
			}
			return r
		}
	}
	return ruling{}
}

// nothingLeft reports whether no node has data that a new beginning would pass over.
func (p *planner) nothingLeft(svc *Service, resource string, provisioning bool) bool {
	if !provisioning && p.unheardOf(svc) != nil {
		return false
	}
	return !slices.ContainsFunc(p.Nodes, func(node Node) bool {
		c := svc.copyOn(node.Name, resource)
		// What it lies on may be just what is to be provisioned.
		unmade := c != nil && provisioning && c.Version.IsZero() && c.Ahead.IsZero()
		return c != nil && (c.State == sdk.CopyWhole || c.State == sdk.CopyUnreadable && !unmade)
	})
}

// sender is the live node whose syncs would reach the next owner before it starts, or nil.
func (p *planner) sender(svc *Service) *Node {
	for _, slot := range svc.Slots {
		if owner := p.owner(slot); owner != nil && (!svc.flex() || owner.Name == svc.Policy.FlexPrimary) {
			return owner
		}
	}
	return nil
}

// lack continues a sentence that begins with the node's name. It is empty if the copy is fit.
func (p *planner) lack(svc *Service, node *Node, n newest) string {
	c, has := svc.copyOn(node.Name, n.resource), n.copies[node.Name]
	switch {
	case c != nil && c.State == sdk.CopyUnreadable:
		return " cannot read its copy of " + n.resource + ": " + c.Detail
	case c != nil && c.State == sdk.CopyPartial:
		return " has no whole copy of " + n.resource + ": " + c.Detail
	case n.digests[node.Name] != "" && !p.chosen(svc, node):
		return n.doubtOf(node.Name)
	case has.compare(n.recency) >= 0, svc.flex() && (c == nil || has.origin == noHistory):
		return ""
	}
	holder := n.holder.Name
	if !p.live(n.holder) {
		holder += " (down)"
	}
	switch {
	case n.unheard && has.origin != noData:
		return " has a copy of " + n.resource + " from an earlier cluster, and " + holder + " may have a newer one"
	case n.unheard:
		return " has no data of " + n.resource + ", and " + holder + " may have some"
	case has.origin == noData:
		return " lacks the data of " + n.resource + ", which is on " + holder
	case has.origin == noHistory:
		return " has files of " + n.resource + " that no sync brought, and the newest are on " + holder
	case c != nil && !c.Ahead.IsZero():
		return " has a copy of " + n.resource + " from before another node took over, and the newest is on " + holder
	case c == nil || c.Version.Time.IsZero():
		return " has an older copy of " + n.resource + " than " + holder
	}
	return fmt.Sprintf(" lacks what was written to %s after %s UTC, which is on %s", n.resource, c.Version.Time.Format(time.DateTime), holder)
}

// chosen reports whether an operator has picked a node's files, by naming the node or by adopting what runs on them.
func (p *planner) chosen(svc *Service, node *Node) bool {
	request := p.head(svc).placing()
	return request != nil && (request.To == node.Name || request.Adopt)
}

// undelivered says, like lack, why a node would not get what the owner sends.
func (p *planner) undelivered(svc *Service, from, to *Node, resource string) string {
	theirs, ours := svc.copyOn(from.Name, resource), svc.copyOn(to.Name, resource)
	drp := !slices.Contains(svc.Policy.Nodes, to.Name)
	why := Barred(svc.Policy, *from, *to)
	switch {
	case ours != nil && theirs != nil && ours.Shared && theirs.Shared:
		return ""
	case ours == nil:
		why = "it is disabled there"
	case theirs == nil:
		why = "it is disabled on " + from.Name
	case ours.State == sdk.CopyUnreadable:
		why = ours.Detail
	case !ours.Mirror:
		why = "its dst there is not its src"
	case drp && !theirs.ToDRP || !drp && !theirs.ToNodes:
		why = "its target leaves " + to.Name + " out"
	case why == "":
		return ""
	}
	return " gets no copy of " + resource + ", as " + why
}

// Barred says why no data of a service may go from one node to another, if none may.
func Barred(policy *spec.Policy, from, to Node) string {
	production := func(env string) bool { return strings.EqualFold(env, productionEnv) }
	switch {
	case slices.Contains(policy.DisabledOn, to.Name):
		return "the service is disabled on " + to.Name
	case production(from.Env):
		return ""
	case production(cmp.Or(policy.Env, from.Env)):
		return fmt.Sprintf("a PRD service does not sync from %s, whose env is %s", from.Name, from.Env)
	case production(to.Env):
		return fmt.Sprintf("%s, whose env is %s, does not sync to the PRD node %s", from.Name, from.Env, to.Name)
	}
	return ""
}

// awaitedCopies lists the live nodes whose word on their copies is out of date. A copy
// counts only if it was read after the last owner could send no more.
func (p *planner) awaitedCopies(svc *Service) (names []string) {
	if len(p.newestData(svc)) == 0 {
		return nil
	}
	ended := p.Ended(svc)
	for i := range p.Nodes {
		node := &p.Nodes[i]
		if !p.live(node) || node.Witness || position(svc.Policy, node, i) < 0 {
			continue
		}
		report := svc.report(node)
		if report == nil || report.Unfit == "" && (report.Probe != svc.Intent.Probe || len(report.Copies) > 0 && report.CopiesAfter < ended) {
			names = append(names, node.Name)
		}
	}
	return names
}

// Ended is the token of a failover service's last owner once that has stopped or been evicted, and 0 until then.
func (s *Input) Ended(svc *Service) cluster.Token {
	last := svc.lastSlot()
	if last == nil || svc.flex() || last.Held() && s.eviction(last.Owner, last.Epoch) == nil {
		return 0
	}
	return last.Token
}

// Lacking lists the live nodes that an owner's next sync would give their first whole copy
// from it. Of a flex service it also lists those that have missed a sync, as they could not start.
func Lacking(input *Input, svc *Service, owner string, sent cluster.Copy) (lacking []cluster.Peer) {
	p, from := &planner{Input: input}, input.node(owner)
	for i := range p.Nodes {
		node := &p.Nodes[i]
		report := svc.report(node)
		if from == nil || node == from || !p.live(node) || report == nil || report.Unfit != "" || position(svc.Policy, node, i) < 0 {
			continue
		}
		c := report.Copies.Of(sent.Resource)
		if c == nil || c.Shared && sent.Shared || p.undelivered(svc, from, node, sent.Resource) != "" {
			continue
		}
		behind := svc.flex() && c.Version.Position < sent.Version.Position
		if c.State != sdk.CopyWhole || !c.Version.SameOwner(sent.Ahead) || behind {
			lacking = append(lacking, cluster.Peer{Node: node.Name, Since: node.Epoch})
		}
	}
	return lacking
}

// DataLoss says what a service and its subgroups would go without on a node, or nothing.
func DataLoss(input *Input, path spec.Path, name string) string {
	p := newPlanner(input)
	svc, node := p.service(path), p.node(name)
	if svc == nil || svc.Policy == nil || node == nil {
		return ""
	}
	for member := range p.group(svc) {
		r := p.shortfall(member, node, false)
		if !r.applies() {
			r = p.ruleOutReplica(member, node)
		}
		if r.applies() && p.slotOn(member, node) == nil {
			if member != svc {
				r.subgroup = member.Path
			}
			return r.reason(node)
		}
	}
	return ""
}

// replicate has an owner's syncs succeed in a simulation. last is set once its programs have stopped.
func (w *world) replicate(svc *Service, slot *cluster.Slot, last bool) {
	p, from := &planner{Input: w.Input}, w.node(slot.Owner)
	owner := sdk.Version{Cluster: w.Cluster, Token: uint64(slot.Token)}
	if svc.Policy == nil || svc.flex() && svc.Policy.FlexPrimary != from.Name {
		return
	}
	set := func(node, resource string, change func(*sdk.Copy)) {
		report := svc.edit(node)
		report.Copies = slices.Clone(report.Copies)
		change(&report.Copies.Of(resource).Copy)
	}
	for _, sent := range svc.edit(from.Name).Copies {
		version := owner
		version.Position = sent.Version.Position + 1
		set(from.Name, sent.Resource, func(c *sdk.Copy) { c.Ahead = owner })
		for i := range w.Nodes {
			to := &w.Nodes[i]
			report := svc.report(to)
			if to == from || !w.live(to) || report == nil || report.Copies.Of(sent.Resource) == nil || report.Copies.Of(sent.Resource).Shared ||
				p.undelivered(svc, from, to, sent.Resource) != "" {
				continue
			}
			set(to.Name, sent.Resource, func(c *sdk.Copy) { c.State, c.Version, c.Ahead = sent.State, version, sdk.Version{} })
			set(from.Name, sent.Resource, func(c *sdk.Copy) {
				if c.Version = version; last {
					c.Ahead = sdk.Version{}
				}
			})
		}
	}
}

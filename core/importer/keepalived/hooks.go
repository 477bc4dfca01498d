package keepalived

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// hook finds the script of a keyword, or nil.
func (b *builder) hook(block *importer.Node, name string) *importer.Node {
	all := block.All(name)
	if all == nil {
		return nil
	}
	for _, later := range all[1:] {
		b.Dismiss(importer.Unneeded, later, "keepalived ran only the first")
	}
	return all[0]
}

// hookLine joins what a node runs on entering a state.
func (b *builder) hookLine(own *share, state string) string {
	var commands []string
	for _, block := range own.blocks {
		// keepalived would have run notify_backup once it was back, and holdfast runs nothing then.
		hook := b.hook(block, "notify_"+state)
		if state != "master" {
			hook = cmp.Or(hook, b.hook(block, "notify_backup"))
		}
		if hook != nil {
			commands = append(commands, b.hookCommand(own, hook, state))
		}
		if hook := b.hook(block, "notify"); hook != nil {
			kind, told, priority := "INSTANCE", state, b.priorityOf(block)
			if block.Name == "vrrp_sync_group" {
				kind, told, priority = "GROUP", strings.Replace(state, "stop", "backup", 1), 0
			}
			commands = append(commands, b.hookCommand(own, hook, state, kind, block.Arg(0), strings.ToUpper(told), strconv.Itoa(priority)))
		}
	}
	return strings.Join(commands, "; ")
}

func (b *builder) hookCommand(own *share, hook *importer.Node, state string, arguments ...string) string {
	if state == "master" {
		b.service.Note(importer.Differs, hook.Place, "%s becomes post_start, which is waited for, and whose leftover processes are ended; "+
			"what it starts through systemd is not checked, so prefer an [app] section", hook.Name)
	} else {
		b.service.Note(importer.Differs, hook.Place,
			"%s becomes post_stop, which runs on the node that gives the service up, and never on a standby", hook.Name)
	}
	return importer.Quote(b.accountOf(own.view, hook, hook.Arg(1), hook.Arg(2)).wrap(b.words(hook, arguments...))...)
}

// stopLine picks the hooks by the cause of the stop.
func (b *builder) stopLine(own *share) string {
	backup, fault, stop := b.hookLine(own, "backup"), b.hookLine(own, "fault"), b.hookLine(own, "stop")
	cases := ""
	if fault != backup {
		// A tracker with a weight only ever made a backup of its node.
		if cases = "fault"; b.hasFaults {
			cases += "|probe"
		}
		if b.hasFaults && b.hasWeights {
			b.service.Note(importer.Differs, b.service.At, "a move for a tracker with a weight now runs the hooks of FAULT, and not of BACKUP")
		}
		cases += ") " + fault + ";; "
	}
	if stop != backup {
		cases += "stop) " + stop + ";; "
	}
	if cases == "" {
		return backup
	}
	return "case $HOLDFAST_STOP_CAUSE in " + cases + "*) " + cmp.Or(backup, "true") + ";; esac"
}

func (b *builder) addHooks() {
	if len(b.addresses) == 0 {
		return
	}
	first, last := b.addresses[0], b.addresses[len(b.addresses)-1]
	set := func(r *importer.Resource, key string, line func(*share) string) {
		lines := map[*share]string{}
		for _, own := range b.unit {
			lines[own] = line(own)
		}
		if slices.ContainsFunc(b.unit, func(own *share) bool { return lines[own] != "" }) {
			b.unit.setEach(b.service, b.setCommand(r), key, func(own *share) string { return cmp.Or(lines[own], "/bin/true") })
		}
	}
	adding, removing := map[*share]string{}, map[*share]string{}
	for _, own := range b.unit {
		adding[own], removing[own] = b.routeLines(own)
	}
	set(last, "blocking_post_start", func(own *share) string { return adding[own] })
	set(last, "pre_stop", func(own *share) string { return removing[own] })
	set(last, "post_start", func(own *share) string { return b.hookLine(own, "master") })
	set(first, "post_stop", b.stopLine)
}

// chooseFencing lets the lease suffice for routes, which leave nothing harmful on a lost node. What a notify script starts is unknown.
func (b *builder) chooseFencing() {
	s := b.service
	switch {
	case slices.ContainsFunc(s.Resources, func(r *importer.Resource) bool { return r.Has("post_start") || r.Has("post_stop") }):
		s.Note(importer.ToDo, s.At,
			"what its notify scripts start could run on two nodes, so it leaves a lost node only by a fence device or --watchdog; "+
				"if that would do no harm, set fencing = lease")
	case slices.ContainsFunc(s.Resources, func(r *importer.Resource) bool { return r.Has("blocking_post_start") }):
		s.Set("fencing", "lease", "The commands below only set routes. Remove this if you add one that starts or mounts something.")
	}
}

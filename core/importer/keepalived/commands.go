package keepalived

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

// words splits a script's command line. One that needs a shell gets one, as in keepalived 1.
func (b *builder) words(n *importer.Node, text string) []string {
	switch {
	case strings.Contains(text, "/dev/tcp/") || strings.Contains(text, "/dev/udp/"):
		return []string{"/bin/bash", "-c", text}
	case strings.ContainsAny(text, "|&;<>`$"):
		return []string{"/bin/sh", "-c", text}
	}
	words, err := keyword.ParseWords(text)
	if err != nil || len(words) == 0 {
		b.service.Disable(n.Place, "%s names no command, or has an odd quotation mark", n.Label)
		return []string{"/bin/false"}
	}
	return words
}

// asUser wraps a command that is not to run as root.
func asUser(v *view, user, group string, words []string) []string {
	if usual := v.globals.Last("script_user"); user == "" {
		user, group = usual.Arg(0), usual.Arg(1)
	}
	if user == "" || user == "root" {
		return words
	}
	wrapper := []string{"runuser", "-u", user}
	if group != "" {
		wrapper = append(wrapper, "-g", group)
	}
	return slices.Concat(wrapper, []string{"--"}, words)
}

// setCommand sets a keyword to a line for the shell, which goes to a file if it holds a password.
func (b *builder) setCommand(r *importer.Resource) func(key, line string) {
	return func(key, line string) {
		if importer.IsSecret("", line) {
			line = "/bin/sh " + b.Secret(r.At, b.service.Name, key, line)
		}
		r.Set(key, line)
	}
}

// hookLine joins what a node runs on entering a state.
func (b *builder) hookLine(own *share, state string) string {
	var commands []string
	for _, block := range own.blocks {
		hook := block.Last("notify_" + state)
		if state == "backup" {
			// The service's stop stands for all three ways of losing the addresses.
			fault, stop := block.Last("notify_fault"), block.Last("notify_stop")
			hook = cmp.Or(hook, stop, fault)
			for _, other := range []*importer.Node{fault, stop} {
				if other != nil && other.Arg(0) != hook.Arg(0) {
					b.Dismiss(importer.Dropped, other, "a service has one way of stopping, which runs "+hook.Name)
				}
			}
		}
		if hook != nil {
			commands = append(commands, importer.Quote(asUser(own.view, hook.Arg(1), hook.Arg(2), b.words(hook, hook.Arg(0)))...))
			b.noteHook(hook, state)
		}
		if hook := block.Last("notify"); hook != nil {
			kind, priority := "INSTANCE", b.number(block, "priority", defaultPriority)
			if block.Name == "vrrp_sync_group" {
				kind, priority = "GROUP", 0
			}
			arguments := []string{kind, block.Arg(0), strings.ToUpper(state), strconv.Itoa(priority)}
			words := b.words(hook, hook.Arg(0))
			if len(words) == 3 && words[1] == "-c" {
				words[2], arguments = words[2]+" "+importer.Quote(arguments...), nil
			}
			commands = append(commands, importer.Quote(asUser(own.view, hook.Arg(1), hook.Arg(2), append(words, arguments...))...))
			b.noteHook(hook, state)
		}
	}
	return strings.Join(commands, "; ")
}

func (b *builder) noteHook(hook *importer.Node, state string) {
	if state == "master" {
		b.service.Note(importer.Differs, hook.Place, "%s becomes post_start, which is waited for, and whose leftover processes are ended; "+
			"what it starts through systemd is not checked, so prefer an [app] section", hook.Name)
	} else {
		b.service.Note(importer.Differs, hook.Place,
			"%s becomes post_stop, which runs on the node that gives the service up, and not on one that starts as a standby", hook.Name)
	}
}

// routeLine joins the `ip route` commands for a node's virtual_routes.
func (b *builder) routeLine(own *share, verb string) string {
	var commands []string
	for _, in := range own.instances {
		for _, block := range in.All("virtual_routes") {
			for _, line := range block.Children {
				words := []string{"ip", "route", verb}
				for i := range line.Take().Attrs {
					switch word := line.Arg(i); strings.ToLower(word) {
					case "no_track":
					case "gw":
						words = append(words, "via")
					case "or", "track_group", "add", "append", "prepend":
						b.service.Disable(line.Place, "this route has %q, which `ip route` does not know", word)
					default:
						words = append(words, word)
					}
				}
				commands = append(commands, importer.Quote(words...))
			}
			b.service.Note(importer.Differs, block.Place,
				"virtual_routes become `ip route` commands at start and stop, and are not checked in between")
		}
	}
	if verb == "del" {
		return strings.Join(commands, "; ")
	}
	return strings.Join(commands, " && ")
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
			b.setEach(b.setCommand(r), key, func(own *share) string { return cmp.Or(lines[own], "/bin/true") })
		}
	}
	set(last, "blocking_post_start", func(own *share) string { return b.routeLine(own, "replace") })
	set(last, "pre_stop", func(own *share) string { return b.routeLine(own, "del") })
	set(last, "post_start", func(own *share) string { return b.hookLine(own, "master") })
	set(first, "post_stop", func(own *share) string { return b.hookLine(own, "backup") })
}

// chooseFencing lets the lease suffice for routes and checks, which leave nothing harmful on a
// lost node. What a notify script starts is unknown.
func (b *builder) chooseFencing() {
	s := b.service
	switch {
	case slices.ContainsFunc(s.Resources, func(r *importer.Resource) bool { return r.Has("post_start") || r.Has("post_stop") }):
		s.Note(importer.ToDo, s.At,
			"what its notify scripts start could run on two nodes, so it leaves a lost node only by a fence device or --watchdog; "+
				"if that would do no harm, set fencing = lease")
	case slices.ContainsFunc(s.Resources, func(r *importer.Resource) bool { return r.CheckOnly || r.Has("blocking_post_start") }):
		s.Set("fencing", "lease",
			"The commands below only check or set routes. Remove this if you add one that starts or mounts something.")
	}
}

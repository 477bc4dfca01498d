package keepalived

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

var (
	// literalText is what a shell would take as it is.
	literalText = lazyregexp.New(`\\.|'[^']*'|"[^"$` + "`" + `]*"`)
	// shellSyntax makes sense only to a shell, unlike the & in a URL or the $ in a password.
	shellSyntax = lazyregexp.New("[|;<>`]" + `|&&|\s&|\$\(|^\s*\w+=`)
)

// words splits a script's command line, and adds arguments. keepalived 1 gave it to a shell, and keepalived 2 does not.
func (b *builder) words(n *importer.Node, arguments ...string) []string {
	text := n.Arg(0)
	switch bare := literalText.ReplaceAllString(text, "_"); {
	case shellSyntax.MatchString(bare):
		b.Note(importer.Differs, n.Place, "%s runs under a shell, as in keepalived 1; keepalived 2 passed its operators on as arguments", n.Label)
		words := shell(strings.TrimSpace(text + " " + importer.Quote(arguments...)))
		if strings.Contains(text, "/dev/tcp/") || strings.Contains(text, "/dev/udp/") {
			words[0] = "/bin/bash"
		}
		return words
	case strings.ContainsAny(bare, "$*"):
		b.Note(importer.Differs, n.Place, "%s has a $ or a * that stays as it is, as in keepalived 2; keepalived 1 expanded it", n.Label)
	}
	words, err := keyword.ParseWords(text)
	if err != nil || len(words) == 0 {
		b.service.Disable(n.Place, "%s names no command, or has an odd quotation mark", n.Label)
		return []string{"/bin/false"}
	}
	return append(words, arguments...)
}

// account is who runs a script. The zero value is root.
type account struct{ user, group string }

// scriptUser is who keepalived runs scripts as, unless it is told otherwise.
const scriptUser = "keepalived_script"

func (b *builder) accountOf(v *view, script *importer.Node, user, group string) account {
	if usual := v.globals.Last("script_user"); user == "" {
		user, group = usual.Arg(0), usual.Arg(1)
	}
	switch secure := v.globals.Last("enable_script_security"); {
	case user == "" && secure != nil:
		user = scriptUser
	case user == "":
		b.Note(importer.Differs, v.root.Place, "scripts without a user run as root; "+
			"if the nodes have the user %s, keepalived took that, so set script_user to it and import again", scriptUser)
	case user == "root" && secure != nil:
		b.Note(importer.Differs, script.Place, "this script runs as root, and holdfast does not check that only root can change it")
	}
	if user == "root" && (group == "" || group == "root") {
		return account{}
	}
	return account{user, group}
}

// isPlain reports whether the names can stand in a file as they are.
func (a account) isPlain() bool {
	return a.user == "" || importer.Quote(a.user+a.group) == a.user+a.group
}

// wrap makes a command that root runs switch to the account.
func (a account) wrap(words []string) []string {
	if a.user == "" {
		return words
	}
	wrapper := []string{"runuser", "-u", a.user}
	if a.group != "" {
		wrapper = append(wrapper, "-g", a.group)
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

package spec

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// The patterns by which a password is known in a stonith command.
var (
	// secretFlag is a short option that one program takes for a password.
	secretFlag = lazyregexp.New(`ipmitool\s([^;|&]*\s)?-[Pky]\s*\S|sshpass\s+-p|` +
		`fence_\w+\s([^;|&]*\s)?(-p\s*\S|--password[\s=])|curl\s[^;|&]*(-u|--user)[\s=]*\S+:|` +
		`snmp(set|get|walk)\s([^;|&]*\s)?-[cAX]\s*\S|(ipmipower|ipmi-chassis|racadm|redfishtool|ilorest)\s([^;|&]*\s)?-[pk]\s*\S`)
	// With a user's name beside it, -p is a password unless it is a port or a path.
	userFlag     = lazyregexp.New(`\s(-[uUl]|--?user(name)?|--login)[\s=]`)
	passwordFlag = lazyregexp.New(`\s-([pP]|pw)\s+['"]?\d*[^\s\d'"/-]`)
	// namedValue is an option, an assignment, a header, or a field of a URL or of JSON.
	namedValue = lazyregexp.New(`(?:\s--?([\w-]+)\s+|([\w-]+)\\?["']?[=:]\s*)\\?["']?([^\s"'\\&;|]+)`)
	// plainName and plainValue are of settings that are about a secret, and are none.
	plainName  = lazyregexp.New(`(?i)^-*(no|ask)-|[_-](id|name|env|fd|stdin|type)$`)
	plainValue = lazyregexp.New(`(?i)^([/@-]|(yes|no|true|false)$)`)
	// fetchedSecret is one that the shell puts in its place.
	fetchedSecret = lazyregexp.New("(?i)(\\$\\(|`)(cat\\s|<)[^)`]*(passw|secret|token)|\\$\\{?\\w*(passw|secret|token)")

	shellToken = lazyregexp.New(`(?s)(?:\$\([^)]*\)|` + "`[^`]*`" + `|[^\s'"\\;|&()]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+|[;|&()\n]`)
	assignment = lazyregexp.New(`^\w+=`)
)

// Script is the text of a command that a shell runs.
func (d FenceDevice) Script() (text string, isScript bool) {
	if len(d.Command) == 3 && strings.HasSuffix(d.Command[0], "sh") && d.Command[1] == "-c" {
		return d.Command[2], true
	}
	return "", false
}

// commandLines are what the process list would show of the command. A script's own text, its
// variables and what it echoes are not among them.
func (d FenceDevice) commandLines() []string {
	script, isScript := d.Script()
	if !isScript {
		return []string{strings.Join(d.Command, " ")}
	}
	var lines, words []string
	for _, token := range shellToken.Compiled().FindAllString(script+";", -1) {
		switch {
		case strings.ContainsAny(token[:1], ";|&()\n"):
			if len(words) > 0 && !slices.Contains([]string{"echo", "printf", "export"}, words[0]) {
				lines = append(lines, strings.Join(words, " "))
			}
			words = nil
		case len(words) > 0 || !assignment.MatchString(token):
			words = append(words, token)
		}
	}
	return lines
}

// namedSecrets lists the values in a text whose names say that they are secret.
func namedSecrets(text string) (values []string) {
	pattern := namedValue.Compiled()
	// A value may itself be a name with a value, as in -H Token:x, so each search goes on within the last one found.
	for at := pattern.FindStringSubmatchIndex(text); at != nil; at = pattern.FindStringSubmatchIndex(text) {
		name, value := text[max(at[2], at[4]):max(at[3], at[5])], text[at[6]:at[7]]
		secret := IsSecret(name, "") || strings.EqualFold(name, "authorization")
		if secret && !plainName.MatchString(name) && !plainValue.MatchString(value) {
			values = append(values, value)
		}
		text = text[at[6]-1:]
	}
	return values
}

func (d FenceDevice) showsPassword() bool {
	text := strings.Join(d.Command, " ")
	return secretFlag.MatchString(text) || secretURL.MatchString(text) || slices.ContainsFunc(d.commandLines(), func(line string) bool {
		return len(namedSecrets(line)) > 0 || fetchedSecret.MatchString(line) || userFlag.MatchString(line) && passwordFlag.MatchString(line)
	})
}

// SpellsSecret reports whether the command's text has a password in it, though no command line may.
func (d FenceDevice) SpellsSecret() bool {
	return slices.ContainsFunc(namedSecrets(strings.Join(d.Command, " ")), func(value string) bool {
		return !strings.ContainsAny(value[:1], "$`%")
	})
}

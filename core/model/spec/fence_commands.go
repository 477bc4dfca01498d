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

	// leadingWord comes before a program's name.
	leadingWord = lazyregexp.New(`^(if|then|elif|else|while|until|do|!|\{|exec|(.*/)?(env|sudo|timeout|nice|nohup)|-.*|\d+[smh]?|\w+=.*)$`)
	// knownProgram takes no password as a bare argument.
	knownProgram = lazyregexp.New(`^(.*/)?(fence_\w+|ipmi[\w-]+|snmp\w+|ssh|sshpass|curl|wget|virsh|racadm|redfishtool|ilorest|govc|` +
		`qm|aws|az|gcloud|openstack|\w*sh|for|case|test|\[|grep|sed|awk|logger|ping|touch|cat|rm|systemctl)$`)
	// tellingArgument is an option, a path, a URL, an address, a small number, a redirection or what is done to a node.
	tellingArgument = lazyregexp.New(`(?i)^(-|/|\w+://|\d*[<>]|[\d.]+\.\d+$|[\da-f]*:[\da-f]*:[\da-f:]*$|\d{1,3}$|` +
		`(power|(power-?)?(off|on|cycle|down)|reboot|reset|stop|kill|halt|destroy|shutdown|fence|force|hard|now|outlet|port|plug)$)`)
	accountName = lazyregexp.New(`(?i)^(root|admin|administrator|userid|apc|operator|\w*user)$`)
	// passwordSign is in no host's name.
	passwordSign = lazyregexp.New(`[!#%^*+?~]`)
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
func (d FenceDevice) commandLines() (lines [][]string) {
	script, isScript := d.Script()
	if !isScript {
		return [][]string{d.Command}
	}
	var words []string
	for _, token := range shellToken.Compiled().FindAllString(script+";", -1) {
		switch {
		case strings.ContainsAny(token[:1], ";|&()\n"):
			if len(words) > 0 && !slices.Contains([]string{"echo", "printf", "export"}, words[0]) {
				lines = append(lines, words)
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
	return secretFlag.MatchString(text) || secretURL.MatchString(text) || slices.ContainsFunc(d.commandLines(), func(words []string) bool {
		line := strings.Join(words, " ")
		return len(namedSecrets(line)) > 0 || fetchedSecret.MatchString(line) || userFlag.MatchString(line) && passwordFlag.MatchString(line)
	})
}

// SpellsSecret reports whether the command's text has a password in it, though no command line may.
func (d FenceDevice) SpellsSecret() bool {
	return slices.ContainsFunc(namedSecrets(strings.Join(d.Command, " ")), func(value string) bool {
		return !strings.ContainsAny(value[:1], "$`%")
	})
}

// BareArguments looks at the arguments of the site's own programs that neither name the node nor say what they are. Any of them
// may be a password. One likely is if it follows an account's name, or is spelt as no name would be.
func (d FenceDevice) BareArguments(node string) (found, likelyPassword bool) {
	for _, words := range d.commandLines() {
		program := slices.IndexFunc(words, func(word string) bool { return !leadingWord.MatchString(word) })
		if program < 0 || knownProgram.MatchString(words[program]) {
			continue
		}
		for i := program + 1; i < len(words); i++ {
			word, before := strings.Trim(words[i], `'"`), words[i-1]
			named := strings.HasPrefix(before, "--") && !strings.Contains(before, "=")
			if word == "" || named || tellingArgument.MatchString(word) || strings.Contains(strings.ToLower(word), strings.ToLower(node)) {
				continue
			}
			mixed := len(word) >= 8 && word != strings.ToLower(word) && word != strings.ToUpper(word) && strings.ContainsAny(word, "0123456789")
			found = true
			likelyPassword = likelyPassword || mixed || passwordSign.MatchString(word) || i > program+1 && accountName.MatchString(before)
		}
	}
	return found, likelyPassword
}

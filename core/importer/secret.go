package importer

import (
	"path"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

var (
	// secretText is a password under its usual names, or in the option that some program has for it.
	secretText = lazyregexp.New(`(?i)(pass(w(or)?d)?|pwd|secret|token|api[_-]?key)["']?\s*[=:]\s*\S|authorization:` +
		`|(mysql|mariadb).*\s-p\S|(curl|wget).*\s(-u|--user)[\s=]*\S+:|redis-cli.*\s-a|(sshpass|ipmitool).*\s-p|ldap.*\s-w\s*\S` +
		`|snmp.*\s-(?-i:[cAX])\s*\S|\s(-u|--user)[\s=]*\S+%|(sqlplus|rman|dgmgrl)\s.*\b\w+/[^\s/]+(@|\s|$)`)
	// valueName is an option, an assignment or a header, up to its value.
	valueName = lazyregexp.New(`\B--?([\w-]+)\s+|([\w-]+)["']?\s*[=:]\s*`)
	// Beside a user's name, -p is a password unless it is a port or a path.
	userOption     = lazyregexp.New(`\B(-[uU]|--user(name)?)[\s=]`)
	passwordOption = lazyregexp.New(`\B-[pP]\s+['"]?\d*[^\s\d'"/:.-]`)
)

// IsSecret reports whether a setting holds a password, going by its name and its text.
func IsSecret(name, value string) bool {
	if spec.IsSecret(name, value) || secretText.MatchString(value) || userOption.MatchString(value) && passwordOption.MatchString(value) {
		return true
	}
	for _, at := range valueName.Compiled().FindAllStringSubmatchIndex(value, -1) {
		inner, rest := value[max(at[2], at[4]):max(at[3], at[5])], value[at[1]:]
		if rest != "" && rest[0] != '/' && rest[0] != '-' && !strings.HasPrefix(inner, "no-") && spec.IsSecret(inner, "") {
			return true
		}
	}
	return false
}

// Secret puts a value in a file that only its owner can read, and returns the path that stands for it once it is loaded.
func (im *Import) Secret(at Place, owner, key, value string) string {
	return im.value(valuefile.Secret, at, owner, key, value)
}

// ConfigValue is like [Import.Secret], for a config map.
func (im *Import) ConfigValue(at Place, owner, key, value string) string {
	return im.value(valuefile.Config, at, owner, key, value)
}

func (im *Import) value(kind valuefile.Kind, at Place, owner, key, value string) string {
	owner = slug(owner, "secret")
	name := path.Join(owner, im.names.take(string(kind)+"-of-"+owner, key))
	file := File{Path: path.Join("cluster", string(kind), name), Secret: kind == valuefile.Secret, text: value + "\n"}
	if file.Load = kind.Command() + " set " + name; im.Spend(at, len(value)) {
		im.values = append(im.values, file)
	}
	im.Note(ToDo, at, "load a %s: %s < %s", kind.Noun(), file.Load, file.Path)
	return path.Join(valuefile.Root, string(kind), name)
}

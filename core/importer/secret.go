package importer

import (
	"path"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

var secretText = lazyregexp.New(`(?i)(pass(w(or)?d)?|pwd|secret|token|api[_-]?key)["']?\s*[=:]\s*\S|--?pass(w(or)?d)?\s+\S` +
	`|authorization:|(mysql|mariadb).*\s-p\S|(curl|wget).*\s(-u|--user)[\s=]*\S+:` +
	`|redis-cli.*\s-a\s|(sshpass|ipmitool).*\s-p|ldap.*\s-w\s*\S`)

// IsSecret reports whether a setting holds a password, going by its name and its text.
func IsSecret(name, value string) bool {
	return spec.IsSecret(name, value) || secretText.MatchString(value)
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

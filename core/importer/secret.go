package importer

import (
	"path"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

const (
	// secretsDir has the paths that secrets' names stand for. They serve in commands and mount options too.
	secretsDir = "/etc/holdfast/secrets"
	// SecretsDir holds the passwords, under the output directory.
	SecretsDir = "cluster/secrets"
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
	owner = slug(owner, "secret")
	name := path.Join(owner, im.names.take("secret-of-"+owner, key))
	if im.Spend(at, len(value)) {
		im.secrets = append(im.secrets, File{Path: path.Join(SecretsDir, name), Secret: true, text: value + "\n"})
	}
	im.Note(ToDo, at, "load a secret: holdfast secret set %[2]s < %[1]s/%[2]s", SecretsDir, name)
	return path.Join(secretsDir, name)
}

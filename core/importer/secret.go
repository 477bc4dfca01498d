package importer

import (
	"path"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

const (
	// secretsDir is where the files of [SecretsDir] belong on the nodes.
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

// Secret puts a value in a file that only its owner can read, and returns the file's path on a node.
func (im *Import) Secret(at Place, owner, key, value string) string {
	owner = slug(owner, "secret")
	name := path.Join(owner, im.names.take("secret-of-"+owner, key))
	if im.Spend(at, len(value)) {
		im.secrets = append(im.secrets, File{Path: path.Join(SecretsDir, name), Secret: true, text: value + "\n"})
	}
	im.Note(ToDo, at, "copy %s/%s to %s/%[2]s on every node, with its mode of 0600", SecretsDir, name, secretsDir)
	return path.Join(secretsDir, name)
}

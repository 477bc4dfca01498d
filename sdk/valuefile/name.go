// Package valuefile names, finds and reads the files that hold the values of secrets and config maps.
//
// Each name stands for a path under [Root]. A file there is the user's own, and wins. Failing
// that, the value is the cluster's, which the agent keeps in the same layout on a tmpfs.
package valuefile

import (
	"errors"
	"io/fs"
	"path"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// Root is where a node's own files are.
const Root = "/etc/holdfast"

const rootNamespace = "root"

// Kind tells secrets from config maps. It is the name of their directory.
type Kind string

// The kinds.
const (
	Secret Kind = "secrets"
	Config Kind = "configs"
)

// Noun is what messages call a value of the kind.
func (k Kind) Noun() string {
	if k == Config {
		return "config value"
	}
	return "secret"
}

// Command is the one that manages the kind.
func (k Kind) Command() string {
	if k == Config {
		return "holdfast configmap"
	}
	return "holdfast secret"
}

// Path returns the file that a keyword means by OBJECT/KEY, or by an absolute path. The root namespace may be left empty.
func (k Kind) Path(namespace, written string) (file string, valid bool) {
	switch {
	case path.IsAbs(written):
		return written, true
	case !fs.ValidPath(written) || !strings.Contains(written, "/"):
		return "", false
	case namespace == "" || namespace == rootNamespace:
		return path.Join(Root, string(k), written), true
	}
	return path.Join(Root, "namespaces", namespace, string(k), written), true
}

// Name is that of a value which the cluster can hold. It is the path of its file, relative to [Root].
type Name string

const element = `\w[\w.@+-]{0,127}`

var namePattern = lazyregexp.New(`^(?:namespaces/([a-z0-9][a-z0-9._-]{0,62})/)?(secrets|configs)/(` + element + `/` + element + `)$`)

// errName does not quote the text, which may be a password in the wrong place.
var errName = errors.New("a name is OBJECT/KEY, or NAMESPACE:OBJECT/KEY, in letters, digits, '_', '-', '.', '@' and '+'")

// Parse undoes [Name.String].
func (k Kind) Parse(text string) (Name, error) {
	namespace, written, scoped := strings.Cut(text, ":")
	if !scoped {
		namespace, written = rootNamespace, text
	}
	file, _ := k.Path(strings.ToLower(namespace), written)
	if name, valid := NameOf(file); valid && !path.IsAbs(written) && namespace != "" && !strings.ContainsAny(namespace[:1], "./") &&
		!strings.Contains(namespace, "/") {
		return name, nil
	}
	return "", errName
}

// NameOf returns the name that stands for a file, if one does.
func NameOf(file string) (Name, bool) {
	relative, beneath := strings.CutPrefix(path.Clean(file), Root+"/")
	return Name(relative), beneath && namePattern.MatchString(relative)
}

// UnmarshalText refuses a name that would lead out of its directory.
func (n *Name) UnmarshalText(text []byte) error {
	if !namePattern.MatchString(string(text)) {
		return errName
	}
	*n = Name(text)
	return nil
}

func (n Name) parts() (namespace string, kind Kind, written string) {
	if match := namePattern.FindStringSubmatch(string(n)); match != nil {
		return match[1], Kind(match[2]), match[3]
	}
	return "", "", ""
}

// Kind says whether the value is a secret.
func (n Name) Kind() Kind {
	_, kind, _ := n.parts()
	return kind
}

// String is OBJECT/KEY, or NAMESPACE:OBJECT/KEY outside the root namespace.
func (n Name) String() string {
	namespace, _, written := n.parts()
	return strings.TrimPrefix(namespace+":"+written, ":")
}

// Describe is the name with its kind, for a message.
func (n Name) Describe() string { return "the " + n.Kind().Noun() + " " + n.String() }

// OwnFile is where a node's own value would be.
func (n Name) OwnFile() string { return path.Join(Root, string(n)) }

package spec

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// Path names a service: "web" in the root namespace, else "test/svc/web".
type Path string

// The parts of a path that may be left out.
const (
	RootNamespace = "root"
	ServiceKind   = "svc"
)

var namePattern = lazyregexp.New(`^[a-z0-9]([a-z0-9._-]{0,61}[a-z0-9])?$`)

// CheckName says what is wrong with the name of a service, namespace or node.
func CheckName(name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%q is not a valid name: use up to 63 lower-case letters and digits, with '-', '_' or '.' between them", name)
	}
	return nil
}

// ParsePath reads web, svc/web or NAMESPACE/svc/web, in any case.
func ParsePath(text string) (Path, error) { return ParsePathIn(RootNamespace, text) }

// PathOfFile names the service of a file: web.conf, or .../namespaces/NS/svc/NAME.conf.
func PathOfFile(filename string) (Path, error) {
	parts := strings.Split(strings.ToLower(filepath.Clean(filename)), "/")
	last := len(parts) - 1
	name, isConf := strings.CutSuffix(parts[last], ".conf")
	if !isConf {
		return "", fmt.Errorf("%s: a service's file is named NAME.conf", filename)
	}
	if last >= 3 && parts[last-3] == "namespaces" {
		name = parts[last-2] + "/" + parts[last-1] + "/" + name
	}
	path, err := ParsePath(name)
	if err != nil {
		return "", fmt.Errorf("%s: %w", filename, err)
	}
	if path.Name()+".conf" == ClusterFileName {
		return "", fmt.Errorf("%s: the name \"cluster\" is reserved for the cluster's configuration", filename)
	}
	return path, nil
}

// ParsePathIn reads a path that stands in a file of the given namespace.
func ParsePathIn(namespace, text string) (Path, error) {
	parts := strings.Split(strings.ToLower(text), "/")
	name := parts[len(parts)-1]
	if len(parts) > 3 || len(parts) > 1 && parts[len(parts)-2] != ServiceKind {
		return "", fmt.Errorf("%q is not a service: write NAME or NAMESPACE/svc/NAME", text)
	}
	if len(parts) == 3 && parts[0] != "." {
		namespace = parts[0]
	}
	for _, part := range []string{namespace, name} {
		if err := CheckName(part); err != nil {
			return "", err
		}
	}
	if namespace == RootNamespace {
		return Path(name), nil
	}
	return Path(namespace + "/" + ServiceKind + "/" + name), nil
}

// Name is the path without its namespace.
func (p Path) Name() string { return string(p[strings.LastIndexByte(string(p), '/')+1:]) }

// Namespace is "root" unless the path names another.
func (p Path) Namespace() string {
	if namespace, _, found := strings.Cut(string(p), "/"); found {
		return namespace
	}
	return RootNamespace
}

// Flat spells the path as one element of a key or file name: "web" or "test:web".
func (p Path) Flat() string { return strings.Replace(string(p), "/"+ServiceKind+"/", ":", 1) }

// PathFromFlat undoes [Path.Flat].
func PathFromFlat(flat string) Path { return Path(strings.Replace(flat, ":", "/"+ServiceKind+"/", 1)) }

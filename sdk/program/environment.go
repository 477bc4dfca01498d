package program

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

const tokenFile = "fencing-token"

// SaveToken keeps a grant's fencing token for all later commands of the resource.
func SaveToken(r sdk.Resource, grant sdk.Grant) error {
	if err := os.MkdirAll(r.Places.RunDir, 0o700); err != nil {
		return err
	}
	return renameio.Symlink(strconv.FormatUint(grant.FencingToken, 10), filepath.Join(r.Places.RunDir, tokenFile))
}

func splitService(path string) (namespace, kind, name string) {
	if parts := strings.Split(path, "/"); len(parts) == 3 {
		return parts[0], parts[1], parts[2]
	}
	return "root", "svc", path
}

// identity is what tells a command which resource it serves.
func identity(r sdk.Resource) []string {
	namespace, kind, name := splitService(r.Service)
	variables := []string{
		"OPENSVC_RID=" + r.ID, "OPENSVC_NAME=" + name, "OPENSVC_KIND=" + kind,
		"OPENSVC_NAMESPACE=" + namespace, "OPENSVC_ID=" + r.ServiceID,
		"HOLDFAST_SERVICE=" + r.Service, "HOLDFAST_RID=" + r.ID, "HOLDFAST_NODE=" + r.Node,
	}
	if token, err := os.Readlink(filepath.Join(r.Places.RunDir, tokenFile)); err == nil {
		variables = append(variables, "HOLDFAST_FENCING_TOKEN="+token)
	}
	return variables
}

type assignment struct{ name, value string }

func assignments(r sdk.Resource, keyword string, found *faults) []assignment {
	var all []assignment
	for i, word := range r.Words(keyword) {
		name, value, ok := strings.Cut(word, "=")
		if !ok || name == "" || strings.ContainsRune(word, 0) {
			// The word may be half of a password.
			found.addf(keyword, "word %d is not NAME=value; quote a value that has spaces", i+1)
			continue
		}
		all = append(all, assignment{name, value})
	}
	return all
}

// fileVariable is a variable whose value is in a file.
type fileVariable struct{ keyword, name, path string }

func fileVariables(r sdk.Resource, found *faults) []fileVariable {
	var all []fileVariable
	for _, kind := range []valuefile.Kind{valuefile.Config, valuefile.Secret} {
		keyword := string(kind) + "_environment"
		for _, a := range assignments(r, keyword, found) {
			if path, valid := kind.Path(r.Namespace(), a.value); valid {
				all = append(all, fileVariable{keyword, a.name, path})
			} else {
				found.addf(keyword, "%s must name object/key or an absolute path", a.name)
			}
		}
	}
	return all
}

// locateValues replaces each argument that is the path of a secret or a config value, or ends in '=' and that, by where the value is.
func locateValues(r sdk.Resource, argv []string) []string {
	located := slices.Clone(argv)
	for i, word := range argv {
		at := strings.IndexByte(word, '=') + 1
		located[i] = word[:at] + valuefile.Locate(r.Places.SharedRunDir, word[at:])
	}
	return located
}

// environment lists a command's variables. Of two with one name, the later counts.
func environment(r sdk.Resource, who account, found *faults) []string {
	variables := []string{"PATH=" + sdk.SystemPath, "HOME=" + who.home, "USER=" + who.name, "LOGNAME=" + who.name}
	variables = append(variables, who.variables...)
	for _, a := range assignments(r, "environment", found) {
		variables = append(variables, a.name+"="+a.value)
	}
	for _, v := range fileVariables(r, found) {
		value, err := r.ReadValue(v.path)
		if err != nil {
			found.addf(v.keyword, "%s: %w", v.name, err)
		}
		variables = append(variables, v.name+"="+value)
	}
	return append(variables, identity(r)...)
}

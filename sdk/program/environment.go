package program

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"

	"github.com/holdfast-ha/holdfast/sdk"
)

const (
	configRoot   = "/etc/holdfast"
	maxValueSize = 64 << 10
	tokenFile    = "fencing-token"
)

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
	root := configRoot
	if namespace, _, _ := splitService(r.Service); namespace != "root" {
		root = filepath.Join(root, "namespaces", namespace)
	}
	var all []fileVariable
	for _, store := range []string{"configs", "secrets"} {
		keyword := store + "_environment"
		for _, a := range assignments(r, keyword, found) {
			switch {
			case filepath.IsAbs(a.value):
				all = append(all, fileVariable{keyword, a.name, a.value})
			case fs.ValidPath(a.value) && strings.Contains(a.value, "/"):
				all = append(all, fileVariable{keyword, a.name, filepath.Join(root, store, a.value)})
			default:
				found.addf(keyword, "%s must name object/key or an absolute path", a.name)
			}
		}
	}
	return all
}

// read returns the file's text without what editors add around it.
func (v fileVariable) read() (string, error) {
	file, err := os.OpenFile(v.path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", errors.Join(fmt.Errorf("%s is not a regular file", v.path), err)
	}
	content, err := io.ReadAll(io.LimitReader(file, maxValueSize+1))
	switch value := string(content); {
	case err != nil:
		return "", err
	case len(value) > maxValueSize:
		return "", fmt.Errorf("%s is larger than %d KiB", v.path, maxValueSize>>10)
	case strings.ContainsRune(value, 0):
		return "", fmt.Errorf("%s holds a NUL byte, which no variable can; is it UTF-16?", v.path)
	default:
		return strings.TrimSuffix(strings.TrimSuffix(strings.TrimPrefix(value, "\ufeff"), "\n"), "\r"), nil
	}
}

// environment lists a command's variables. Of two with one name, the later counts.
func environment(r sdk.Resource, who account, found *faults) []string {
	variables := []string{"PATH=" + sdk.SystemPath, "HOME=" + who.home, "USER=" + who.name, "LOGNAME=" + who.name}
	variables = append(variables, who.variables...)
	for _, a := range assignments(r, "environment", found) {
		variables = append(variables, a.name+"="+a.value)
	}
	for _, v := range fileVariables(r, found) {
		value, err := v.read()
		if err != nil {
			found.addf(v.keyword, "%s: %w", v.name, err)
		}
		variables = append(variables, v.name+"="+value)
	}
	return append(variables, identity(r)...)
}

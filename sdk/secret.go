package sdk

import (
	"errors"
	"os"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

// errSecretName does not quote the text, which may be the password itself.
var errSecretName = errors.New("must name a secret as OBJECT/KEY, or be the absolute path of a file")

// Namespace is "root" unless the service's path names another.
func (r Resource) Namespace() string {
	if namespace, _, found := strings.Cut(r.Service, "/"); found {
		return namespace
	}
	return "root"
}

// CheckSecretName is for a validation away from the node, where [Resource.Secret] cannot be tried.
func CheckSecretName(name string) error {
	if _, valid := valuefile.Secret.Path("", name); !valid {
		return errSecretName
	}
	return nil
}

// Secret returns the present value of a secret, without its final line ending. The name is OBJECT/KEY,
// in the service's namespace, or an absolute path. The error for one that the node lacks is a [Condition].
func (r Resource) Secret(name string) (string, error) {
	file, valid := valuefile.Secret.Path(r.Namespace(), name)
	if !valid {
		return "", errSecretName
	}
	return r.ReadValue(file)
}

// SecretFile is [Resource.Secret] for a tool that wants a file. Only the driver's user can read it.
func (r Resource) SecretFile(name string) (string, error) {
	file, valid := valuefile.Secret.Path(r.Namespace(), name)
	if !valid {
		return "", errSecretName
	}
	found := valuefile.Locate(r.Places.SharedRunDir, file)
	_, err := os.Stat(found)
	return found, conditionIfMissing(valuefile.Explain(file, err))
}

// ReadValue is [valuefile.Read] on the resource's node.
func (r Resource) ReadValue(file string) (string, error) {
	value, err := valuefile.Read(r.Places.SharedRunDir, file)
	return value, conditionIfMissing(err)
}

func conditionIfMissing(err error) error {
	if errors.As(err, new(valuefile.MissingError)) {
		return Condition(err)
	}
	return err
}

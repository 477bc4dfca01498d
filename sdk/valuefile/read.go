package valuefile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// MaxSize bounds a value, in bytes.
const MaxSize = 64 << 10

// Dir is where the agent keeps the cluster's values.
func Dir(sharedRunDir string) string { return filepath.Join(sharedRunDir, "values") }

// Locate returns where the content of a file is on this node: in the file itself, unless only the cluster has it.
func Locate(sharedRunDir, file string) string {
	name, named := NameOf(file)
	if !named || sharedRunDir == "" {
		return file
	}
	if _, err := os.Lstat(file); err == nil {
		return file
	}
	kept := filepath.Join(Dir(sharedRunDir), string(name))
	if _, err := os.Lstat(kept); err != nil {
		return file
	}
	return kept
}

// MissingError tells of a value that neither the node nor its agent has.
type MissingError struct{ Name Name }

func (e MissingError) Error() string {
	return fmt.Sprintf("this node lacks %s, and has no %s; run `%s set %s` or, if it is set, `holdfast doctor`",
		e.Name.Describe(), e.Name.OwnFile(), e.Name.Kind().Command(), e.Name)
}

func (MissingError) Unwrap() error { return fs.ErrNotExist }

// Explain turns the absence of a file that has a name into a [MissingError]. Other errors pass.
func Explain(file string, err error) error {
	if name, named := NameOf(file); named && errors.Is(err, fs.ErrNotExist) {
		return MissingError{name}
	}
	return err
}

// Read returns the text of the file that [Locate] finds, without a byte order mark or the final line ending.
func Read(sharedRunDir, file string) (string, error) {
	opened, err := os.OpenFile(Locate(sharedRunDir, file), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", Explain(file, err)
	}
	defer opened.Close()
	if info, err := opened.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", errors.Join(fmt.Errorf("%s is not a regular file", file), err)
	}
	content, err := io.ReadAll(io.LimitReader(opened, MaxSize+1))
	switch value := string(content); {
	case err != nil:
		return "", err
	case len(value) > MaxSize:
		return "", fmt.Errorf("%s is larger than %d KiB", file, MaxSize>>10)
	case strings.ContainsRune(value, 0):
		return "", fmt.Errorf("%s holds a NUL byte, which no variable can; is it UTF-16?", file)
	default:
		return Trim(value), nil
	}
}

// Trim drops what editors add around a text.
func Trim(value string) string {
	return strings.TrimSuffix(strings.TrimSuffix(strings.TrimPrefix(value, "\ufeff"), "\n"), "\r")
}

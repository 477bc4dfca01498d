package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/api/client"
	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/config/ini"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

const (
	standardInput = "-"
	inputsUsage   = "FILE|DIR|-..."
	maxInputs     = client.MaxRequest / 2
)

func nameFlag() cli.Flag {
	return &cli.StringFlag{Name: "name", Usage: "standard input is the file of this `SERVICE`, or of cluster, and no tar archive"}
}

// inputs are the files that arguments stand for.
type inputs struct {
	files    []*agentv1.File
	problems config.Problems
	// whole is set if a directory or an archive is among the arguments.
	whole bool
	size  int
}

// readFiles returns the files that it could read, and a problem for each of the others.
func readFiles(names []string) ([]*agentv1.File, config.Problems) {
	in := readInputs(names, "")
	return in.files, in.problems
}

func (c *call) inputs() (*inputs, error) {
	names := c.Args().Slice()
	switch i := slices.Index(names, standardInput); {
	case i < 0 && c.IsSet("name"):
		return nil, usageError("--name is for standard input, which is given as -")
	case slices.Contains(names[i+1:], standardInput):
		return nil, usageError("standard input can be read only once")
	}
	in := readInputs(names, c.String("name"))
	return in, c.checkPrune(in)
}

// readInputs takes standard input for the file of a service or, without one, for a tar archive.
func readInputs(names []string, service string) *inputs {
	in := &inputs{}
	for _, name := range names {
		info, err := os.Stat(name)
		switch before := len(in.files) + len(in.problems); {
		case name == standardInput && service != "":
			in.read(&agentv1.File{Name: "(standard input)", Service: service}, os.Stdin)
		case name == standardInput:
			in.readArchive(os.Stdin)
		case err == nil && info.IsDir():
			if in.readDir(name); len(in.files)+len(in.problems) == before {
				in.refuse(name, errors.New("it has no file named NAME.conf"))
			}
		default:
			in.open(name)
		}
	}
	return in
}

func (in *inputs) refuse(name string, err error) {
	if pathError, ok := errors.AsType[*os.PathError](err); ok {
		err = pathError.Err
	}
	in.problems = append(in.problems, config.Problem{File: name, Message: err.Error()})
}

func (in *inputs) open(name string) {
	file, err := os.Open(name)
	if err != nil {
		in.refuse(name, err)
		return
	}
	defer file.Close()
	in.read(&agentv1.File{Name: filepath.ToSlash(name)}, file)
}

// read takes one byte past the limit at most, which is enough for the parser to refuse.
func (in *inputs) read(file *agentv1.File, from io.Reader) {
	if in.size > maxInputs {
		return
	}
	text, err := io.ReadAll(io.LimitReader(from, ini.MaxSize+1))
	switch in.size += len(file.GetName()) + len(text); {
	case in.size > maxInputs:
		in.files = nil
		in.refuse(file.GetName(), fmt.Errorf("with this one the files pass the limit of %d MiB in all", maxInputs>>20))
	case err != nil:
		in.refuse(file.GetName(), err)
	case len(text) == 0 && file.GetService() != "": // what was to write it has failed
		in.refuse(file.GetName(), errors.New("it is empty"))
	default:
		file.Name, file.Text = strings.ToValidUTF8(file.GetName(), "?"), text
		in.files = append(in.files, file)
	}
}

// passedOver reports whether a path within a directory or an archive is hidden, or among the values of secrets and config maps.
func passedOver(within string) bool {
	parts := strings.Split(within, "/")
	for i, part := range parts {
		ofValues := (part == "secrets" || part == "configs") && (i == 0 || parts[i-1] != "namespaces")
		if ofValues || strings.HasPrefix(part, ".") && within != "." {
			return true
		}
	}
	return false
}

func isConf(name string) bool { return strings.EqualFold(path.Ext(name), ".conf") }

// inNamespace matches a directory whose place names its services.
var inNamespace = lazyregexp.New(`/namespaces(/[^/]+(/svc)?)?$`)

// readDir leaves nothing out in silence, since --prune would delete its services.
func (in *inputs) readDir(dir string) {
	in.whole = true
	if full, err := filepath.Abs(dir); err == nil && inNamespace.MatchString(filepath.ToSlash(full)) {
		dir = full
	}
	_ = fs.WalkDir(os.DirFS(dir), ".", func(within string, entry fs.DirEntry, err error) error {
		name := filepath.Join(dir, within)
		info, _ := os.Stat(name)
		switch {
		case passedOver(within) && entry != nil && entry.IsDir():
			return fs.SkipDir
		case passedOver(within):
		case err != nil:
			in.refuse(name, err)
		case entry.IsDir():
		case info != nil && info.IsDir():
			in.refuse(name, errors.New("a link to a directory is not followed; remove it, and name that directory too"))
		case isConf(within):
			in.open(name)
		}
		return nil
	})
}

func (in *inputs) readArchive(from io.Reader) {
	const name, ending = "(standard input)", 1024
	in.whole = true
	packed, err := io.ReadAll(io.LimitReader(from, maxInputs+1))
	switch {
	case len(packed) > maxInputs:
		err = fmt.Errorf("it is larger than %d MiB", maxInputs>>20)
	case err == nil && !bytes.HasSuffix(packed, make([]byte, ending)): // the reader would not notice a cut between two files
		err = errors.New("it is no whole tar archive; for a single file, give --name SERVICE")
	}
	before := len(in.files) + len(in.problems)
	for archive := tar.NewReader(bytes.NewReader(packed)); err == nil; {
		var header *tar.Header
		if header, err = archive.Next(); err != nil {
			break
		}
		switch within := path.Clean(header.Name); {
		case passedOver(within) || header.Typeflag == tar.TypeDir:
		case header.Typeflag == tar.TypeSymlink, header.Typeflag == tar.TypeLink && isConf(within):
			in.refuse(within, errors.New("a link in an archive is not followed"))
		case isConf(within):
			in.read(&agentv1.File{Name: within}, archive)
		}
	}
	if !errors.Is(err, io.EOF) {
		in.refuse(name, err)
	} else if len(in.files)+len(in.problems) == before {
		in.refuse(name, errors.New("it has no file named NAME.conf"))
	}
}

package importer

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/holdfast-ha/holdfast/core/config/stray"
)

// Source is a file of the input.
type Source struct {
	Name string
	// Node is the node that the file is from, if the user has said.
	Node string
	Data []byte
}

// Read loads a file, unless it is larger than room, which is what is left of [MaxSize].
func Read(name string, room int) (Source, error) {
	data, err := readAtMost(name, room)
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	}
	switch {
	case errors.Is(err, errTooLarge):
		return Source{}, Place{File: name}.Errorf("the input is larger than the limit of %d MiB", MaxSize>>20)
	case err != nil:
		return Source{}, Place{File: name}.Errorf("%v", err)
	}
	return Source{Name: name, Data: data}, nil
}

var errTooLarge = errors.New("too large")

func readAtMost(name string, room int) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Size() > int64(room) {
		return nil, errTooLarge
	}
	data, err := io.ReadAll(io.LimitReader(file, int64(room)+1))
	if len(data) > room {
		return nil, errTooLarge
	}
	return data, err
}

// Text is the file decoded as its byte order mark says, with LF for every kind of line end.
func (s Source) Text() ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), s.Data)
	switch line, ctrlZ := stray.EndsInCtrlZ(string(text)); {
	case err != nil:
		return nil, Place{File: s.Name}.Errorf("%v", err)
	case ctrlZ:
		return nil, Place{s.Name, line}.Errorf("%s", stray.CtrlZ)
	case bytes.IndexByte(text, 0) >= 0:
		return nil, Place{File: s.Name}.Errorf("the file holds NUL bytes, so it is binary, or UTF-16 without a byte order mark; " +
			"save it as UTF-8 text")
	case len(bytes.TrimSpace(text)) == 0:
		return nil, nil
	}
	return bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n")), nil
}

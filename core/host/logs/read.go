// Package logs reads the output of services' programs, and keeps holdfast's own
// from ever holding it up.
package logs

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

const (
	// window is how far back a read looks. The start of a log may be a hole.
	window       = 1 << 20
	maxLine      = 16 << 10
	followPeriod = 200 * time.Millisecond
)

// Options say how much to read.
type Options struct {
	// Lines is how many of the last lines of each resource to begin with.
	Lines  int
	Follow bool
}

// Line is one line of a program's output.
type Line struct {
	Node     string `json:"node"`
	Resource string `json:"resource"`
	Text     string `json:"text"`
}

// Read emits the lines of each RESOURCE.log in a directory, without a node.
func Read(ctx context.Context, dir string, options Options, emit func(Line) error) error {
	offsets := map[string]int64{}
	for first := true; ; first = false {
		files, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
		for _, file := range files {
			resource, isLog := strings.CutSuffix(file.Name(), ".log")
			if !isLog || !file.Type().IsRegular() {
				continue
			}
			lines, end, err := readFrom(filepath.Join(dir, file.Name()), offsets[resource], !options.Follow)
			if err != nil && !errors.Is(err, os.ErrNotExist) {
				return err
			}
			if offsets[resource] = end; first {
				lines = lines[max(0, len(lines)-max(0, options.Lines)):]
			}
			for _, text := range lines {
				if err := emit(Line{Resource: resource, Text: text}); err != nil {
					return err
				}
			}
		}
		if !options.Follow {
			return nil
		}
		if sleep.For(ctx, followPeriod) != nil {
			return ctx.Err()
		}
	}
}

// readFrom returns the lines after offset. An unfinished one waits, unless it is the last chance.
func readFrom(path string, offset int64, last bool) (lines []string, end int64, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, offset, err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if size < offset {
		offset = 0
	}
	offset = max(offset, size-window)
	if err != nil || size == offset {
		return nil, offset, err
	}
	text, err := io.ReadAll(io.NewSectionReader(file, offset, size-offset))
	if whole := bytes.LastIndexByte(text, '\n') + 1; !last && len(text)-whole < maxLine {
		text = text[:whole]
	}
	for line := range bytes.Lines(bytes.TrimLeft(text, "\x00")) {
		line = bytes.TrimRight(line[:min(len(line), maxLine)], "\r\n")
		lines = append(lines, strings.ToValidUTF8(string(line), "?"))
	}
	return lines, offset + int64(len(text)), err
}

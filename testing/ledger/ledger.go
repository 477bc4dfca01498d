// Package ledger is data that shows whether a copy of it is whole, and how new it is.
// Numbered records go to several files in turn, so a mix of old and new files has gaps.
package ledger

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// NoteSuffix marks files among a ledger's that are no part of it.
	NoteSuffix = ".note"

	filesPerDirectory   = 4
	recordsPerDirectory = 400
)

// Record is a line of a ledger.
type Record struct {
	// Number counts from 1. Copies that have diverged have different records of the same number.
	Number int
	// Run tells one run of the writing program from every other.
	Run int64
}

// Append returns once the record would outlast a power loss.
func Append(dir string, r Record) error {
	path := filepath.Join(dir, fmt.Sprint(r.Number/recordsPerDirectory), fmt.Sprint(r.Number%filesPerDirectory))
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, r.Number, r.Run)
	return errors.Join(err, file.Sync(), file.Close())
}

// Read returns the records in all files beneath a directory, by number.
func Read(dir string) (records []Record, _ error) {
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasSuffix(path, NoteSuffix) {
			return err
		}
		text, err := os.ReadFile(path)
		// An append that a power loss cut off may have left zeros.
		for line := range strings.Lines(strings.ReplaceAll(string(text), "\x00", "")) {
			var r Record
			if _, err := fmt.Sscanln(line, &r.Number, &r.Run); err != nil {
				return fmt.Errorf("%s: %q: %w", path, line, err)
			}
			records = append(records, r)
		}
		return err
	})
	slices.SortFunc(records, func(a, b Record) int { return cmp.Compare(a.Number, b.Number) })
	return records, err
}

// Summary has the last record of each run in a whole ledger.
type Summary []Record

// Summarize fails unless the ledger has each number once.
func Summarize(dir string) (s Summary, _ error) {
	records, err := Read(dir)
	for i, r := range records {
		if r.Number != i+1 {
			return s, fmt.Errorf("record %d follows record %d", r.Number, i)
		}
		if i+1 == len(records) || records[i+1].Run != r.Run {
			s = append(s, r)
		}
	}
	return s, err
}

// Last is zero for an empty ledger.
func (s Summary) Last() Record {
	if len(s) == 0 {
		return Record{}
	}
	return s[len(s)-1]
}

// Has reports whether a record that was once written is in the ledger.
func (s Summary) Has(r Record) bool {
	return slices.ContainsFunc(s, func(last Record) bool { return last.Run == r.Run && last.Number >= r.Number })
}

package sync

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// parent is a directory above a source. It may be all that keeps other users from the data.
type parent struct {
	Path       string
	Attributes attributes
}

func (p parent) private() bool { return p.Attributes.Mode&unix.S_IXOTH == 0 }

// parentsOf lists the directories above a path that exist, the nearest first.
func parentsOf(path string) (parents []parent) {
	for path = resolve(path); path != "/"; {
		path = filepath.Dir(path)
		if a, _, err := readAttributes(path); err == nil {
			parents = append(parents, parent{path, a})
		}
	}
	return parents
}

// makeParents makes a directory and those above it, no more open than the sender's.
func makeParents(dir string, theirs []parent) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeParents(filepath.Dir(dir), theirs); err != nil {
		return err
	}
	model := slices.IndexFunc(theirs, func(p parent) bool { return p.Path == dir })
	if model < 0 {
		model = slices.IndexFunc(theirs, parent.private)
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return unlessExists(err)
	}
	if model < 0 || os.Geteuid() != 0 && !theirs[model].private() {
		return os.Chmod(dir, 0o755)
	} else if os.Geteuid() != 0 {
		return nil
	}
	return placed(dir, theirs[model].Attributes.give(dir))
}

func unlessExists(err error) error {
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// closeParents keeps a copy from being open to all where the same path on the sender is not. A
// directory that holds only the way to the copy becomes like the sender's. Any other is its user's to change.
func closeParents(landings []string, theirs []parent, sender string) error {
	for _, landing := range landings {
		ours := parentsOf(landing)
		if a, _, err := readAttributes(landing); slices.ContainsFunc(ours, parent.private) ||
			err == nil && a.isDir() && (parent{landing, a}).private() {
			continue
		}
		i := slices.IndexFunc(theirs, func(p parent) bool { return p.private() && within(filepath.Dir(landing), p.Path) })
		if i < 0 {
			continue
		}
		model := theirs[i]
		if !leadsOnlyTo(model.Path, landings) {
			return fmt.Errorf("%s is open to all users here and not on %s, so the copy would be too; run `chmod o-x` on it, or open it there",
				model.Path, sender)
		}
		if err := model.Attributes.give(model.Path); err != nil {
			return placed(model.Path, err)
		}
	}
	return nil
}

func leadsOnlyTo(dir string, landings []string) bool {
	if slices.Contains(landings, dir) {
		return true
	}
	files, err := os.ReadDir(dir)
	return err == nil && !slices.ContainsFunc(files, func(file fs.DirEntry) bool {
		path := filepath.Join(dir, file.Name())
		onTheWay := slices.ContainsFunc(landings, func(landing string) bool { return within(landing, path) })
		return !ignored(file.Name()) && (!onTheWay || !leadsOnlyTo(path, landings))
	})
}

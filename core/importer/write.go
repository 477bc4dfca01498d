package importer

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
)

// Write puts all the files under a directory, or none. It overwrites nothing.
// All are private: a password may hide in any value.
func (r *Result) Write(dir string) error {
	for _, file := range r.Files {
		name := filepath.Join(dir, file.Path)
		if _, err := os.Lstat(name); err == nil {
			return fmt.Errorf("%s exists, so nothing was written; name another directory with --out, or move the file away", name)
		}
	}
	w := &writer{dir: dir}
	err := w.writeAll(r.Files)
	if err != nil {
		for _, name := range slices.Backward(w.made) {
			err = errors.Join(err, os.Remove(name))
		}
		return fmt.Errorf("nothing was written to %s: %w", dir, err)
	}
	return nil
}

// writer remembers what it has made, to take it back.
type writer struct {
	dir  string
	made []string
}

func (w *writer) writeAll(files []File) error {
	if err := w.makeTop(filepath.Clean(w.dir)); err != nil {
		return err
	}
	// With os.Root, a symbolic link in the directory cannot lead a write out of it.
	root, err := os.OpenRoot(w.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, file := range files {
		if err := w.write(root, file); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) makeTop(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
		return err
	}
	if err := w.makeTop(filepath.Dir(dir)); err != nil {
		return err
	}
	err := os.Mkdir(dir, 0o700)
	if err == nil {
		w.made = append(w.made, dir)
	}
	return err
}

func (w *writer) makeDir(root *os.Root, dir string) error {
	if _, err := root.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := w.makeDir(root, path.Dir(dir)); err != nil {
		return err
	}
	err := root.Mkdir(dir, 0o700)
	if err == nil {
		w.made = append(w.made, filepath.Join(w.dir, dir))
	}
	return err
}

func (w *writer) write(root *os.Root, file File) error {
	if err := w.makeDir(root, path.Dir(file.Path)); err != nil {
		return err
	}
	out, err := root.OpenFile(file.Path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	w.made = append(w.made, filepath.Join(w.dir, file.Path))
	_, err = out.WriteString(file.text)
	return errors.Join(err, out.Close())
}

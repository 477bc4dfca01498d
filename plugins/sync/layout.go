package sync

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
)

func within(path, dir string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

// isContents reports whether rsync takes a source for the contents of a directory.
func isContents(source string) bool {
	return strings.HasSuffix(source, "/") || strings.HasSuffix(source, "/.")
}

// resolve follows the symbolic links in as much of a path as exists.
func resolve(path string) string {
	path = filepath.Clean(path)
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolve(parent), filepath.Base(path))
	}
	return path
}

// topOf is the path that a source gets within a destination directory, which is itself ".".
func topOf(r sdk.Resource, source string) string {
	switch {
	case hasOption(r, "-R", "--relative"):
		if _, kept, cut := strings.Cut(source, "/./"); cut {
			source = kept
		}
		return filepath.Join(".", source)
	case isContents(source) || hasOption(r, "--files-from"):
		return "."
	}
	return filepath.Base(source)
}

func topsOf(r sdk.Resource) (tops []string) {
	for _, source := range r.Words("src") {
		tops = append(tops, topOf(r, source))
	}
	return tops
}

// isMirror reports whether what this node receives lands on its own sources.
func isMirror(r sdk.Resource) bool {
	dst, sources := r.String("dst"), r.Words("src")
	return slices.ContainsFunc(sources, func(source string) bool {
		renamed := len(sources) == 1 && !isContents(source) && !isContents(dst) && !isDirectory(source) && resolve(dst) == resolve(source)
		return renamed || resolve(filepath.Join(dst, topOf(r, source))) == resolve(source)
	})
}

func isDirectory(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// ignored names are no part of anybody's data.
func ignored(name string) bool { return name == "lost+found" || strings.HasPrefix(name, workPrefix) }

// walkData visits what there is at some paths, until visit returns false.
func walkData(ctx context.Context, paths []string, visit func(path string, file fs.DirEntry) bool) error {
	done := false
	for _, path := range paths {
		kernels := kernelMountsBeneath(path)
		err := filepath.WalkDir(path, func(path string, file fs.DirEntry, err error) error {
			switch {
			case ctx.Err() != nil:
				return context.Cause(ctx)
			case err != nil:
				return unlessGone(err)
			case file.IsDir() && (ignored(file.Name()) || slices.Contains(kernels, path)):
				return fs.SkipDir
			case !ignored(file.Name()) && !visit(path, file):
				done = true
				return fs.SkipAll
			}
			return nil
		})
		if err != nil || done {
			return err
		}
	}
	return nil
}

// hasFiles reports whether there is data at some paths. Directories alone are none: a start makes those.
func hasFiles(ctx context.Context, paths []string) (found bool, err error) {
	err = walkData(ctx, paths, func(_ string, file fs.DirEntry) bool {
		found = !file.IsDir()
		return !found
	})
	return found, err
}

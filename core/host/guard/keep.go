package guard

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/holdfast-ha/holdfast/sdk/runfile"
)

// BootFile is the agent's own account of this boot, in the run directory.
const BootFile = "boot.json"

const (
	// mendRounds outlast a removal that is still going on.
	mendRounds = 3
	// copyTimeout keeps a stalled disk from holding up the agent's end.
	copyTimeout = time.Second
)

// CopyDir is where the state directory has a copy of what an agent needs of the run
// directory to adopt or stop its services.
func CopyDir(stateDir string) string { return filepath.Join(stateDir, "boot") }

// keeper writes those files. It has them in memory, to put them back if they are
// removed, and copies them for an agent that finds them gone.
type keeper struct {
	run, copy string

	mu sync.Mutex
	// kept has the content of each file, by its path within the run directory.
	kept map[string][]byte
	// uncopied has the changes that the copy lacks. nil removes a file.
	uncopied map[string][]byte
	// copied is closed when the copy has caught up. It is nil while nothing is being copied.
	copied chan struct{}
	rounds int
}

func keptIn(dir string) map[string][]byte {
	names := []string{filepath.Join(dir, BootFile), filesIn(dir).process()}
	entries, _ := os.ReadDir(filesIn(dir).records()) // there may be none
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == recordSuffix {
			names = append(names, filepath.Join(filesIn(dir).records(), entry.Name()))
		}
	}
	kept := map[string][]byte{}
	for _, name := range names {
		if content, err := os.ReadFile(name); err == nil {
			within, _ := filepath.Rel(dir, name)
			kept[within] = content
		}
	}
	return kept
}

func newKeeper(dirs Dirs) *keeper {
	k := &keeper{run: dirs.Run, copy: CopyDir(dirs.State), kept: keptIn(dirs.Run), uncopied: map[string][]byte{}}
	for name := range keptIn(k.copy) {
		k.uncopied[name] = nil
	}
	maps.Copy(k.uncopied, k.kept)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.beginCopy()
	return k
}

// makeRunDir lets other users through, as some servers keep their files beneath it.
func makeRunDir(run string) error {
	return errors.Join(
		os.MkdirAll(filepath.Dir(run), 0o755), os.MkdirAll(run, 0o711), os.Chmod(run, 0o711), os.MkdirAll(filesIn(run).records(), 0o700))
}

func put(path string, content []byte) error {
	if content == nil {
		return os.RemoveAll(path)
	}
	return runfile.Write(path, content)
}

// write replaces or, given nil, removes a file in the run directory.
func (k *keeper) write(path string, content []byte) error {
	name, _ := filepath.Rel(k.run, path)
	k.mu.Lock()
	defer k.mu.Unlock()
	err := put(path, content)
	if errors.Is(err, fs.ErrNotExist) {
		k.rounds = mendRounds
		err = errors.Join(k.putBack(), put(path, content))
	}
	if err != nil {
		return err
	}
	if k.kept[name], k.uncopied[name] = content, content; content == nil {
		delete(k.kept, name)
	}
	k.beginCopy()
	return nil
}

// beginCopy does not wait, since a disk that is full or stalls must hold nothing up. The lock is held.
func (k *keeper) beginCopy() {
	if k.copied != nil {
		return
	}
	k.copied = make(chan struct{})
	go func() {
		for {
			k.mu.Lock()
			changes := k.uncopied
			if k.uncopied = map[string][]byte{}; len(changes) == 0 {
				close(k.copied)
				k.copied = nil
			}
			k.mu.Unlock()
			if len(changes) == 0 {
				return
			}
			_ = os.Mkdir(k.copy, 0o700) // not its parent: the state directory may be on its way elsewhere
			_ = os.Mkdir(string(filesIn(k.copy)), 0o700)
			_ = os.Mkdir(filesIn(k.copy).records(), 0o700)
			for name, content := range changes {
				_ = put(filepath.Join(k.copy, name), content)
			}
		}
	}()
}

func (k *keeper) awaitCopy() {
	k.mu.Lock()
	copied := k.copied
	k.mu.Unlock()
	if copied != nil {
		select {
		case <-copied:
		case <-time.After(copyTimeout):
		}
	}
}

// mend puts back what has been removed, and reports whether anything was lately.
func (k *keeper) mend() (bool, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	// These two stand for the rest.
	for _, name := range []string{BootFile, filesIn("").process()} {
		if _, err := os.Lstat(filepath.Join(k.run, name)); k.kept[name] != nil && errors.Is(err, fs.ErrNotExist) {
			k.rounds = mendRounds
		}
	}
	if k.rounds == 0 {
		return false, nil
	}
	k.rounds--
	return true, k.putBack()
}

// putBack writes the boot file last, since a new agent takes that for a sign of the rest.
func (k *keeper) putBack() error {
	failures := makeRunDir(k.run)
	restore := func(name string) {
		if _, err := os.Lstat(filepath.Join(k.run, name)); err != nil {
			failures = errors.Join(failures, put(filepath.Join(k.run, name), k.kept[name]))
		}
	}
	for name := range k.kept {
		if name != BootFile {
			restore(name)
		}
	}
	restore(BootFile)
	return failures
}

// Restore fills a run directory that has been removed from the copy, which must be of this boot.
func Restore(runDir, stateDir string) error {
	return (&keeper{run: runDir, kept: keptIn(CopyDir(stateDir))}).putBack()
}

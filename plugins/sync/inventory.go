package sync

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"github.com/holdfast-ha/holdfast/sdk"
)

// inventory has a sorted hash of the name, size and time of each file that a sync has left on this node. It tells
// of a change by hand where the time alone does not: tar, mv and cp -p keep old times, and files come with future ones.
// It is nil if there is none to judge by.
type inventory []uint64

func hashOf(name string, size, modified int64) uint64 {
	sum := fnv.New64a()
	_, _ = fmt.Fprintf(sum, "%s/%d/%d", name, size, modified)
	return sum.Sum64()
}

func (i inventory) lacks(hash uint64) bool {
	_, found := slices.BinarySearch(i, hash)
	return i != nil && !found
}

// survey also returns the latest time of modification at some paths, in nanoseconds. That leaves
// out the directory that holds a work directory, as every receive changes it.
func survey(ctx context.Context, paths []string, work string) (files inventory, newest int64, err error) {
	err = walkData(ctx, paths, func(path string, file fs.DirEntry) bool {
		info, err := file.Info()
		if err != nil || file.IsDir() && resolve(path) == filepath.Dir(work) {
			return true
		}
		if newest = max(newest, info.ModTime().UnixNano()); !file.IsDir() {
			files = append(files, hashOf(file.Name(), info.Size(), info.ModTime().UnixNano()))
		}
		return true
	})
	slices.Sort(files)
	return files, newest, err
}

// countLimit bounds what counting a copy's files adds to a failover.
const countLimit = 2 * time.Second

// shortBy says how many files fewer there are at some paths than in the inventory. It is 0 if they cannot be counted in time.
func (i inventory) shortBy(ctx context.Context, paths []string) int {
	ctx, cancel := context.WithTimeout(ctx, countLimit)
	defer cancel()
	missing := len(i)
	err := walkData(ctx, paths, func(_ string, file fs.DirEntry) bool {
		if !file.IsDir() {
			missing--
		}
		return missing > 0
	})
	if err != nil {
		return 0
	}
	return max(missing, 0)
}

// inventoryFile is a stored format: the hashes, little-endian. There is one for each lineage of a [history].
func inventoryFile(r sdk.Resource, own bool) string {
	if own {
		return filepath.Join(r.Places.StateDir, "own.inventory")
	}
	return filepath.Join(r.Places.StateDir, "backup.inventory")
}

func (i inventory) save(r sdk.Resource, own bool) error {
	data, err := binary.Append(nil, binary.LittleEndian, []uint64(i))
	if err != nil {
		return err
	}
	return renameio.WriteFile(inventoryFile(r, own), data, 0o600, renameio.WithTempDir(r.Places.StateDir))
}

func readInventory(r sdk.Resource, own bool) inventory {
	data, err := os.ReadFile(inventoryFile(r, own))
	if err != nil {
		return nil
	}
	files := make(inventory, len(data)/8)
	for i := range files {
		files[i] = binary.LittleEndian.Uint64(data[8*i:])
	}
	return files
}

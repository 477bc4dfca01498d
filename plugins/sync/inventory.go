package sync

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
)

// inventory has a sorted hash of the name, size and time of each file that a sync has left on this node. It tells
// of a change by hand where the time alone does not: tar, mv and cp -p keep old times, and files come with future ones.
// The upper half of a hash is that of the name alone. It is nil if there is none to judge by.
type inventory []uint64

func hashOf(name string, size, modified int64) uint64 {
	return uint64(checksum(name))<<32 | uint64(checksum(fmt.Sprint(size, modified)))
}

func checksum(text string) uint32 { return crc32.ChecksumIEEE([]byte(text)) }

func (i inventory) lacks(hash uint64) bool {
	_, found := slices.BinarySearch(i, hash)
	return i != nil && !found
}

func (i inventory) digest() string {
	sum := fnv.New64a()
	_ = binary.Write(sum, binary.LittleEndian, []uint64(i)) // a hash takes all
	return fmt.Sprintf("%x", sum.Sum64())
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

// lost counts the files of the inventory that are no longer at a resource's sources. It reads only directories.
func (i inventory) lost(ctx context.Context, r sdk.Resource) (int, error) {
	missing, names := len(i), map[uint32]int{}
	for _, hash := range i {
		names[uint32(hash>>32)]++
	}
	// Files that the options leave out, such as logs, are in the inventory too, and may be renamed at any time.
	anyName := hasOption(r, filterOptions...)
	err := walkData(ctx, r.Words("src"), func(_ string, file fs.DirEntry) bool {
		if name := checksum(file.Name()); !file.IsDir() && (anyName || names[name] > 0) {
			names[name]--
			missing--
		}
		return missing > 0
	})
	return max(missing, 0), err
}

// fingerprint changes with any change at some paths.
func fingerprint(ctx context.Context, paths []string) (uint64, error) {
	sum := fnv.New64a()
	err := walkData(ctx, paths, func(path string, _ fs.DirEntry) bool {
		var stat unix.Stat_t
		_ = unix.Lstat(path, &stat) // a file that has gone has changed its directory
		_, _ = fmt.Fprintln(sum, path, stat.Ino, stat.Size, stat.Ctim)
		return true
	})
	return sum.Sum64(), err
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

package scsi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

// record says which disks a resource has reserved. It lasts one boot.
type record struct {
	Token   uint64 `json:"fencing_token"`
	Key     key    `json:"key"`
	Ordered bool   `json:"ordered"`
	// Tried is written before a disk is sent anything, and Held before the disk is used.
	Tried []string `json:"tried"`
	Held  []string `json:"held"`
}

// recordDir is common to the service's resources, as several may lie on one disk.
func (v Reservation) recordDir() string {
	return filepath.Join(v.r.Places.SharedRunDir, "reservations", url.PathEscape(v.r.Service))
}

func (v Reservation) recordFile() string { return v.recordFileOf(v.r.ID) }

func (v Reservation) recordFileOf(id string) string {
	return filepath.Join(v.recordDir(), url.PathEscape(id)+".json")
}

// readRecord returns nil if there is none.
func readRecord(file string) (*record, error) {
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	found := new(record)
	if err := json.Unmarshal(text, found); err != nil {
		return nil, fmt.Errorf("reading %s: %w", file, err)
	}
	return found, nil
}

func (v Reservation) write(own *record) error {
	text, _ := json.Marshal(own) // plain values
	if err := os.WriteFile(v.recordFile()+".new", text, 0o600); err != nil {
		return err
	}
	return os.Rename(v.recordFile()+".new", v.recordFile())
}

// heldBySiblings lists the disks that the service's other resources use under the same slot.
func (v Reservation) heldBySiblings(token uint64) (ids []string, err error) {
	files, err := os.ReadDir(v.recordDir())
	for _, entry := range files {
		file := filepath.Join(v.recordDir(), entry.Name())
		if file == v.recordFile() || filepath.Ext(file) != ".json" {
			continue
		}
		if sibling, err := readRecord(file); err != nil {
			return nil, err
		} else if sibling != nil && sibling.Token == token {
			ids = append(ids, sibling.Held...)
		}
	}
	return ids, err
}

// inTurn runs a change under a lock that all drivers respect, or gives up with ctx.
// The lock is held until the change has ended, which a dead path may hold up.
func (v Reservation) inTurn(ctx context.Context, change func() error) error {
	if err := os.MkdirAll(v.recordDir(), 0o700); err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() {
		done <- func() error {
			lock, err := os.Open(v.recordDir())
			if err != nil {
				return err
			}
			defer lock.Close()
			for unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
				if err := sleep.For(ctx, 5*time.Millisecond); err != nil {
					return err
				}
			}
			return change()
		}()
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return fmt.Errorf("still waiting for a disk's reservation: %w", ctx.Err())
	}
}

func union(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}

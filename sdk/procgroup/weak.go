package procgroup

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/prelude"
	"github.com/holdfast-ha/holdfast/sdk/runfile"
)

const (
	markerVariable = "HOLDFAST_PROCESS_GROUP"
	recordSuffix   = ".process"
	// tick is USER_HZ, the unit of start times in /proc.
	tick = 10 * time.Millisecond
	// reuseTicks is less than the kernel takes to come round to a pid again.
	reuseTicks = uint64(2 * time.Second / tick)
)

// weak is a group in an ordinary directory. Its members are the processes
// recorded there, their sessions, whatever has the group's marker in its
// environment, and the descendants of all these.
type weak struct{}

type record struct {
	Process
	// Seen is when the process, or the session that it led, was last known to be there.
	Seen uint64 `json:"seen"`
	dir  string
}

func nowTicks() uint64 { return uint64(time.Duration(boottime.Now()) / tick) }

// save replaces the record in one step. It never brings a removed group back.
func (r record) save() error {
	r.Seen = nowTicks()
	content, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return runfile.Write(filepath.Join(r.dir, fmt.Sprintf("%d-%d%s", r.Pid, r.Started, recordSuffix)), content)
}

func (weak) start(path string, cmd *exec.Cmd) error {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	cmd.Env = append(cmd.Environ(), markerVariable+"="+path)
	return prelude.Start(context.Background(), cmd, prelude.Steps{}, func() error {
		if err := cmd.Start(); err != nil {
			return err
		}
		child, err := Identify(cmd.Process.Pid)
		if err != nil {
			return err
		}
		return record{Process: child, dir: path}.save()
	})
}

func recordFiles(path string) ([]string, error) {
	var files []string
	err := filepath.WalkDir(path, func(file string, entry os.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.HasSuffix(file, recordSuffix) {
			files = append(files, file)
		}
		return unlessGone(err)
	})
	return files, err
}

func readRecords(path string) ([]record, error) {
	files, err := recordFiles(path)
	if err != nil {
		return nil, err
	}
	var records []record
	for _, file := range files {
		content, err := os.ReadFile(file)
		if unlessGone(err) != nil {
			return nil, err
		}
		// Only a power loss tears a record, and that ended its process too.
		if r := (record{dir: filepath.Dir(file)}); json.Unmarshal(content, &r) == nil && r.Boot == thisBoot() {
			records = append(records, r)
		}
	}
	return records, nil
}

func (weak) pids(path string) ([]int, error) {
	records, err := readRecords(path)
	if err != nil || len(records) == 0 {
		return nil, err
	}
	pids, err := scan(path, records)
	if err == nil && len(pids) == 0 {
		// A scan misses a process that forks and exits, or executes, just then.
		return scan(path, records)
	}
	return pids, err
}

func scan(path string, records []record) ([]int, error) {
	oldest := records[0].Started
	for _, r := range records {
		oldest = min(oldest, r.Started)
	}
	table, err := processesSince(oldest)
	if err != nil {
		return nil, err
	}
	// Each member's value is the innermost group that holds it.
	members, recorded := map[int]string{}, map[Process]bool{}
	for _, r := range records {
		recorded[r.Process] = true
		held := r.holds(table)
		for _, pid := range held {
			members[pid] = r.dir
		}
		if len(held) > 0 && nowTicks() > r.Seen+reuseTicks/2 {
			_ = r.save() // a stale record only finds less
		}
	}
	for pid := range table {
		if members[pid] != "" {
			continue
		}
		if dir := marker(pid); within(path, dir) {
			members[pid] = dir
		}
	}
	for count := 0; count != len(members); {
		count = len(members)
		for pid, process := range table {
			if dir := members[process.parent]; dir != "" && members[pid] == "" {
				members[pid] = dir
			}
		}
	}
	for pid, dir := range members {
		// A daemon's own session is kept in sight after it loses parent and marker.
		if process := table[pid]; process.session == pid && !recorded[process.process()] {
			_ = record{Process: process.process(), dir: dir}.save()
		}
	}
	maps.DeleteFunc(members, func(pid int, _ string) bool { return table[pid].dead })
	return slices.Sorted(maps.Keys(members)), nil
}

// holds lists the recorded process and its session.
func (r record) holds(table map[int]stat) []int {
	leader, ours := table[r.Pid]
	if ours && leader.started != r.Started {
		return nil
	}
	var pids []int
	for pid, process := range table {
		if pid == r.Pid || process.session == r.Pid {
			pids = append(pids, pid)
			// With its leader gone, the session's id may have been reused, but
			// not by one that has a member as old as this.
			ours = ours || process.started <= r.Seen+reuseTicks
		}
	}
	if !ours {
		return nil
	}
	return pids
}

func processesSince(ticks uint64) (map[int]stat, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	table := map[int]stat{}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		process, err := readStat(pid)
		if err == nil && process.started >= ticks {
			table[pid] = process
		} else if unlessGone(err) != nil && !errors.Is(err, os.ErrPermission) {
			return nil, err
		}
	}
	return table, nil
}

func marker(pid int) string {
	environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	for entry := range bytes.SplitSeq(environment, []byte{0}) {
		if value, found := bytes.CutPrefix(entry, []byte(markerVariable+"=")); found {
			return filepath.Clean(string(value))
		}
	}
	return ""
}

func (w weak) kill(path string) error { return killEach(w, path) }

func (w weak) waitEmpty(ctx context.Context, path string) error {
	return waitEach(ctx, func() ([]int, error) { return w.pids(path) })
}

func (w weak) remove(path string) error {
	pids, err := w.pids(path)
	if err != nil {
		return err
	}
	if len(pids) > 0 {
		return fmt.Errorf("%s still holds the processes %v", path, pids)
	}
	return os.RemoveAll(path)
}

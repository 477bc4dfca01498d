package drivers

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/procgroup"
)

const (
	recordSuffix = ".group"
	// sweepLimit is how long a starting agent waits for an earlier run's commands to die.
	sweepLimit = time.Second
)

// group is a driver's POSIX process group: the driver and the commands that it waits for.
type group struct {
	Leader  procgroup.Process `json:"leader"`
	Session int               `json:"session"`
}

func groupOf(pid int) (group, error) {
	leader, err := procgroup.Identify(pid)
	if err != nil {
		return group{}, err
	}
	session, err := unix.Getsid(pid)
	return group{leader, session}, err
}

// save records the group for the next run. A driver dies with the agent; its commands do not.
func (g group) save(dir string) (string, error) {
	content, err := json.Marshal(g)
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, strconv.Itoa(g.Leader.Pid)+recordSuffix)
	return path, os.WriteFile(path, content, 0o600)
}

// members lists the group's processes. It is empty if another process has the leader's pid by now.
func (g group) members() ([]procgroup.Process, error) {
	if holder, err := procgroup.Identify(g.Leader.Pid); err == nil && holder != g.Leader {
		return nil, nil
	}
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	var members []procgroup.Process
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		if id, err := unix.Getpgid(pid); pid == 0 || err != nil || id != g.Leader.Pid {
			continue
		}
		if found, err := groupOf(pid); err == nil && found.Session == g.Session && found.Leader.Boot == g.Leader.Boot {
			members = append(members, found.Leader)
		}
	}
	return members, nil
}

// waitEmpty waits for a group that has been killed, and so gains no members.
func (g group) waitEmpty(ctx context.Context) error {
	members, err := g.members()
	for _, member := range members {
		if err := member.Wait(ctx); err != nil {
			return err
		}
	}
	return err
}

// killRecorded ends the groups that an earlier run saved in dir.
func killRecorded(dir string, log hclog.Logger) {
	ctx, cancel := context.WithTimeout(context.Background(), sweepLimit)
	defer cancel()
	entries, _ := os.ReadDir(dir) // there is none after a boot
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), recordSuffix) {
			continue
		}
		var g group
		content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil || json.Unmarshal(content, &g) != nil || g.Leader.Pid <= 1 {
			continue // the agent died while writing it, before the driver had any call
		}
		if members, _ := g.members(); len(members) > 0 {
			_ = unix.Kill(-g.Leader.Pid, unix.SIGKILL) // waitEmpty shows whether it worked
			if err := g.waitEmpty(ctx); err != nil {
				log.Warn("a command of an earlier run's driver does not die", "process_group", g.Leader.Pid)
			}
		}
	}
}

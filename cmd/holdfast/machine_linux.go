package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/host/drivers"
	"github.com/holdfast-ha/holdfast/core/host/fence"
	"github.com/holdfast-ha/holdfast/core/host/probe"
	"github.com/holdfast-ha/holdfast/core/peer"
)

// actAsHelper does not return in a process that the agent has started for a job of its own.
func actAsHelper() {
	fence.Relay()
	probe.Child()
}

func agentCommands() []*cli.Command { return []*cli.Command{operable(agentCommand()), guardCommand()} }

// writePrivate replaces a file whole, with one that only its owner can read.
func writePrivate(name string, content []byte) error {
	return renameio.WriteFile(name, content, 0o600, renameio.WithStaticPermissions(0o600))
}

type driverHost = drivers.Host

// localDrivers runs drivers without an agent. The caller closes the host.
func (c *call) localDrivers() (*drivers.Host, error) {
	dirs := c.StringSlice("driver-dir")
	for _, dir := range dirs {
		if _, err := os.ReadDir(dir); err != nil {
			return nil, fmt.Errorf("--driver-dir: %w", err)
		}
	}
	binary, err := os.Executable()
	if err != nil {
		return nil, err
	}
	return drivers.NewHost(drivers.Config{Dirs: append(dirs, filepath.Dir(binary))})
}

func printKey(c *call) error {
	type document struct {
		Key string `json:"key"`
	}
	key, err := peer.LoadKey(c.String("state-dir"))
	if err != nil {
		return err
	}
	return show(c, document{key.Public()}, func(t *text, d document) { t.line("%s", d.Key) })
}

//go:build !linux

package main

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// This build is for a workstation. It has the names of the commands for nodes, to say where they run.

var errNoNode = errors.New("this command acts on the machine where it runs, and only Linux can be a node; run it on one")

func forNodes(name string) *cli.Command {
	return &cli.Command{
		Name: name, Usage: "only on a node", SkipFlagParsing: true, Action: func(*cli.Context) error { return errNoNode },
	}
}

func actAsHelper()                    {}
func agentCommands() []*cli.Command   { return []*cli.Command{forNodes("agent")} }
func initCommand() *cli.Command       { return forNodes("init") }
func joinCommand() *cli.Command       { return forNodes("join") }
func driverTestCommand() *cli.Command { return forNodes("test") }
func printKey(*call) error            { return errNoNode }

// writePrivate replaces a file whole. On Windows, the new one is as private as its directory.
func writePrivate(name string, content []byte) error {
	draft, err := os.CreateTemp(filepath.Dir(name), "."+filepath.Base(name))
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(content)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), name)
}

// driverHost is never made.
type driverHost struct{ config.Drivers }

func (driverHost) Close()                            {}
func (driverHost) Versions() []cluster.DriverVersion { return nil }

func (*call) localDrivers() (*driverHost, error) {
	return nil, errors.New("this command runs drivers here, and they need Linux; `holdfast validate --address` has a cluster check files")
}

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// localContext stands for the agent on this machine.
const localContext = "local"

// savedContexts is the user's file of clusters. It holds no token, only the name of its file.
type savedContexts struct {
	Current  string              `json:"current,omitempty"`
	Contexts map[string]endpoint `json:"contexts"`
}

func contextsFile() (string, error) {
	dir, err := os.UserConfigDir()
	return filepath.Join(dir, "holdfast", "contexts.json"), err
}

// loadContexts finds none for a user without a home, or with one that is closed.
func loadContexts() (savedContexts, error) {
	saved := savedContexts{}
	var text []byte
	name, err := contextsFile()
	if err == nil {
		text, err = os.ReadFile(name)
	}
	if err == nil {
		if err := json.Unmarshal(text, &saved); err != nil {
			return saved, fmt.Errorf("%s is damaged: %w; mend or remove it", name, err)
		}
	}
	if saved.Contexts == nil {
		saved.Contexts = map[string]endpoint{}
	}
	return saved, nil
}

func (s savedContexts) find(name string) (endpoint, error) {
	found, known := s.Contexts[name]
	if !known && name != localContext {
		return found, errors.New("there is no context " + name + "; `holdfast context list` lists them")
	}
	return found, nil
}

// changeContexts makes the action of a command that changes the context which its argument names.
func changeContexts(change func(c *call, saved *savedContexts, name string) (outcome string, err error)) cli.ActionFunc {
	return offline(exactly(1), func(c *call) error {
		saved, err := loadContexts()
		if err != nil {
			return err
		}
		outcome, err := change(c, &saved, c.Args().First())
		if err != nil {
			return err
		}
		file, err := contextsFile()
		if err != nil {
			return err
		}
		text, err := json.MarshalIndent(saved, "", "  ")
		if err := errors.Join(err, os.MkdirAll(filepath.Dir(file), 0o700)); err != nil {
			return err
		}
		if err := writePrivate(file, append(text, '\n')); err != nil {
			return err
		}
		return c.done(c.Args().First(), outcome)
	})
}

func contextCommand() *cli.Command {
	return &cli.Command{Name: "context", Usage: "save how to reach clusters over the network", Subcommands: []*cli.Command{
		{
			Name: "set", Usage: "save --address, --token-file and --ca-file under a name", ArgsUsage: "NAME",
			Flags: commonFlags(), Action: changeContexts(setContext),
		},
		{
			Name: "use", Usage: "send commands to this context from now on; `local` is the agent on this machine", ArgsUsage: "NAME",
			Flags: commonFlags(), Action: changeContexts(func(_ *call, saved *savedContexts, name string) (string, error) {
				_, err := saved.find(name)
				saved.Current = name
				return "commands now go there", err
			}),
		},
		{Name: "list", Usage: "list the contexts", Flags: commonFlags(), Action: offline(exactly(0), listContexts)},
		{
			Name: "delete", Usage: "forget a context; its token stays valid", ArgsUsage: "NAME",
			Flags: commonFlags(), Action: changeContexts(func(_ *call, saved *savedContexts, name string) (string, error) {
				_, err := saved.find(name)
				if delete(saved.Contexts, name); saved.Current == name {
					saved.Current = ""
				}
				return "deleted", err
			}),
		},
	}}
}

func setContext(c *call, saved *savedContexts, name string) (outcome string, err error) {
	if err := spec.CheckName(name); err != nil {
		return "", usageError(err.Error())
	}
	if name == localContext {
		return "", usageError("the name local stands for the agent on this machine; choose another")
	}
	given := c.withFlags(saved.Contexts[name])
	if len(given.Addresses) == 0 || given.TokenFile == "" {
		return "", usageError("a context needs --address and --token-file")
	}
	if _, err := given.target(); err != nil {
		return "", err
	}
	for _, path := range []*string{&given.TokenFile, &given.CAFile} {
		if *path == "" {
			continue
		}
		if info, err := os.Stat(*path); err == nil && info.Mode()&fs.ModeType != 0 {
			return "", errors.New(*path + " is no regular file, and a context keeps only its name; save it to a file first")
		}
		if *path, err = filepath.Abs(*path); err != nil {
			return "", err
		}
	}
	if saved.Contexts[name] = given; saved.Current == name {
		return "saved", nil
	}
	return "saved; `holdfast context use " + name + "` sends commands there", nil
}

func listContexts(c *call) error {
	saved, err := loadContexts()
	if err != nil {
		return err
	}
	return show(c, saved, func(t *text, saved savedContexts) {
		rows := [][]cell{cells(bold, "CONTEXT", "IN USE", "ADDRESSES", "TOKEN FILE", "CA FILE")}
		for _, name := range slices.Sorted(maps.Keys(saved.Contexts)) {
			found, inUse := saved.Contexts[name], map[bool]string{true: "yes"}[name == saved.Current]
			rows = append(rows, cells(plain, name, inUse, strings.Join(found.Addresses, ","), found.TokenFile, found.CAFile))
		}
		t.table(rows)
	})
}

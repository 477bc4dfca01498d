//go:build linux

package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/agent"
	"github.com/holdfast-ha/holdfast/core/api/access"
	"github.com/holdfast-ha/holdfast/core/api/client"
	"github.com/holdfast-ha/holdfast/core/config/ini"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

const checkTimeout = 10 * time.Second

// operable gives the agent's command a configuration file, and the flags for access and monitoring.
func operable(command *cli.Command) *cli.Command {
	command.Flags = append(command.Flags,
		&cli.StringFlag{Name: "config", Usage: "read flags from `FILE`, as NAME = VALUE; the command line wins"},
		&cli.BoolFlag{Name: "check", Usage: "check the flags, the file and Consul's ACLs, and exit"},
		&cli.StringFlag{Name: "read-group", Value: "holdfast-read", Usage: "the `GROUP`, by name or number, that may look"},
		&cli.StringFlag{
			Name: "operator-group", Value: "holdfast-operator", Usage: "the `GROUP` that may also start, stop and move services",
		},
		&cli.StringFlag{Name: "prioritizer-group", Value: "holdfast-prioritizer", Usage: "the `GROUP` that may also set their priority"},
		&cli.StringFlag{Name: "on-call-group", Value: "holdfast-on-call", Usage: "the `GROUP` that may also fence nodes and confirm them down"},
		&cli.StringFlag{Name: "api-listen", Usage: "serve the API over TLS at `IP:PORT`, to the holders of tokens"},
		&cli.StringFlag{Name: "api-cert", Usage: "the `FILE` with your own certificate for it", DefaultText: "one from the cluster's authority"},
		&cli.StringFlag{Name: "api-key", Usage: "the `FILE` with that certificate's key"},
		&cli.BoolFlag{Name: "catalog", Value: true, Usage: "show running services in Consul's catalog and DNS"},
		&cli.StringFlag{Name: "metrics", Usage: "serve Prometheus metrics at `HOST:PORT`"},
		&cli.StringFlag{Name: "hook", Usage: "run `COMMAND` for each event on this node"},
		&cli.DurationFlag{Name: "hook-timeout", Value: 30 * time.Second, Usage: "how long one run of the hook may take"},
	)
	run := command.Action
	command.Action = func(c *cli.Context) error {
		if err := readAgentFile(c); err != nil {
			return err
		}
		if !c.Bool("check") {
			return run(c)
		}
		_, _, logErr := newLogger(c, "agent")
		config, err := agentConfig(c)
		if err == nil {
			err = config.RefuseOpenConsul(c.Context)
		}
		return errors.Join(err, logErr)
	}
	return command
}

// readAgentFile sets the flags that the command line has not.
func readAgentFile(c *cli.Context) error {
	path := c.String("config")
	if path == "" {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("--config: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, ini.MaxSize+1))
	if err != nil {
		return fmt.Errorf("--config: %w", err)
	}
	document, problems := ini.Read(string(text))
	for _, problem := range problems {
		if !problem.Warning {
			return fmt.Errorf("%s:%d: %s", path, problem.Line, problem.Message)
		}
	}
	given, lines := c.LocalFlagNames(), map[string]int{}
	for _, entry := range document.Entries {
		name := strings.ReplaceAll(entry.Key, "_", "-")
		switch {
		case entry.Section != ini.Default:
			err = errors.New("this file has no sections")
		case lines[name] != 0:
			err = fmt.Errorf("also set on line %d", lines[name])
		case len(entry.Folded) > 0:
			err = fmt.Errorf("line %d is indented, which makes it part of this value", entry.Folded[0].Line)
		case !slices.Contains(given, name):
			err = setFlag(c, name, entry.Value)
		}
		if lines[name] = entry.Line; err != nil {
			return fmt.Errorf("%s:%d: %s: %w", path, entry.Line, entry.Key, err)
		}
	}
	return nil
}

// setFlag reads booleans and durations as service files do.
func setFlag(c *cli.Context, name, value string) error {
	found := slices.IndexFunc(c.Command.Flags, func(flag cli.Flag) bool { return flag.Names()[0] == name })
	if found < 0 || name == "check" || name == "help" {
		return errors.New("unknown setting; `holdfast agent --help` lists them")
	}
	var err error
	switch c.Command.Flags[found].(type) {
	case *cli.BoolFlag:
		var on bool
		on, err = keyword.ParseBool(value)
		value = fmt.Sprint(on)
	case *cli.DurationFlag:
		var duration time.Duration
		duration, err = keyword.ParseDuration(value)
		value = duration.String()
	}
	if err != nil {
		return err
	}
	return c.Set(name, value)
}

// readOperatingFlags takes the flags that say who may use the agent, and how it shows itself.
func readOperatingFlags(c *cli.Context, config *agent.Config) (err error) {
	config.Groups = access.Groups{
		access.Reader: c.String("read-group"), access.Operator: c.String("operator-group"),
		access.Prioritizer: c.String("prioritizer-group"), access.OnCall: c.String("on-call-group"),
	}
	if config.API, err = readAPIFlags(c); err != nil {
		return err
	}
	monitoring := agent.Monitoring{Catalog: c.Bool("catalog"), Metrics: c.String("metrics"), HookTimeout: c.Duration("hook-timeout")}
	if _, _, err := net.SplitHostPort(monitoring.Metrics); monitoring.Metrics != "" && err != nil {
		return usageError("--metrics must be HOST:PORT, such as 127.0.0.1:7421")
	}
	if monitoring.HookTimeout <= 0 {
		return usageError("--hook-timeout must be more than 0")
	}
	if monitoring.Hook, err = keyword.ParseCommand(c.String("hook")); err != nil {
		return usageError("--hook: " + err.Error())
	}
	self, err := os.Executable()
	config.Monitoring, config.CanRestart = monitoring, func(ctx context.Context) error { return tryAgent(ctx, self) }
	return err
}

func readAPIFlags(c *cli.Context) (agent.API, error) {
	api := agent.API{Listen: c.String("api-listen"), CertFile: c.String("api-cert"), KeyFile: c.String("api-key")}
	if ip, err := netip.ParseAddr(api.Listen); err == nil {
		api.Listen = netip.AddrPortFrom(ip, client.DefaultPort).String()
	} else if strings.HasPrefix(api.Listen, ":") {
		api.Listen = "0.0.0.0" + api.Listen // which takes IPv6 too
	}
	switch address, err := netip.ParseAddrPort(api.Listen); {
	case api.Listen != "" && (err != nil || address.Port() == 0):
		return api, usageError("--api-listen must be IP:PORT, such as 0.0.0.0:7443")
	case api.CertFile == "" && api.KeyFile == "":
		return api, nil
	case api.Listen == "" || api.CertFile == "" || api.KeyFile == "":
		return api, usageError("--api-cert and --api-key need each other, and --api-listen")
	}
	if _, err := tls.LoadX509KeyPair(api.CertFile, api.KeyFile); err != nil {
		return api, fmt.Errorf("--api-cert and --api-key: %w", err)
	}
	return api, nil
}

// tryAgent keeps a slip in the file, or a broken upgrade, from ending a working agent.
func tryAgent(ctx context.Context, program string) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	output, err := exec.CommandContext(ctx, program, slices.Concat([]string{"--check"}, os.Args[1:])...).CombinedOutput()
	if err != nil {
		reason, _, _ := strings.Cut(strings.TrimPrefix(string(output), "holdfast: "), "\n")
		return fmt.Errorf("a new agent would not start (%w): %s", err, reason)
	}
	return nil
}

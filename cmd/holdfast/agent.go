//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/hashicorp/go-hclog"
	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/agent"
	"github.com/holdfast-ha/holdfast/core/agent/setup"
	"github.com/holdfast-ha/holdfast/core/engine/lease"
	"github.com/holdfast-ha/holdfast/core/host/guard"
	"github.com/holdfast-ha/holdfast/core/host/logs"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/inherit"
)

const (
	defaultWatchdogTimeout = 10 * time.Second
	// The guard feeds the watchdog twice a second.
	shortestWatchdogTimeout = 2 * time.Second
)

func logFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "log-level", Value: "info", Usage: "`LEVEL` is trace, debug, info, warn or error"},
		&cli.BoolFlag{Name: "log-json", Usage: "log one JSON object a line"},
	}
}

func agentCommand() *cli.Command {
	return &cli.Command{
		Name:  "agent",
		Usage: "run this node's agent in the foreground",
		Description: "After `cluster init` or `cluster join` it needs no flags.\n" +
			"SIGTERM or SIGINT hands the services over and leaves the cluster; a second SIGINT ends the agent at once.\n" +
			"SIGUSR2 ends it with the services running, for a new agent to adopt within a minute.",
		HideHelpCommand: true,
		Flags: slices.Concat([]cli.Flag{
			&cli.StringFlag{Name: "node", Usage: "this node's `NAME`", DefaultText: "the short host name"},
			stateDirFlag(),
			&cli.StringFlag{Name: "listen", Usage: "the `IP:PORT` at which the other agents reach this one"},
			&cli.DurationFlag{Name: "lease", Value: lease.Default, Usage: "how long the node may run services without a renewal"},
			&cli.IntFlag{Name: "max-peers", Value: lease.DefaultMaxPeers, Usage: "count on at most `N` other members for the lease"},
			&cli.BoolFlag{Name: "witness", Usage: "vouch and vote, but run no services"},
			&cli.StringFlag{Name: "watchdog", Usage: "have the guard feed this watchdog `DEVICE`"},
			&cli.DurationFlag{
				Name: "watchdog-timeout", Value: defaultWatchdogTimeout, Usage: "how long the node has to stop cleanly after its lease",
			},
			&cli.StringFlag{Name: "cgroup-root", Usage: "the `CGROUP` for services' own", DefaultText: "beneath the agent's"},
			&cli.StringFlag{Name: "driver-dir", Usage: "look for drivers in `DIR` before the directory of this program"},
			&cli.StringFlag{Name: "run-dir", Usage: "`DIR` for what lasts one boot", DefaultText: "/run/holdfast"},
		}, consulFlags(), logFlags()),
		Action: runAgent,
	}
}

func newLogger(c *cli.Context, name string) (log hclog.Logger, flush func(), err error) {
	level := hclog.LevelFromString(c.String("log-level"))
	if level == hclog.NoLevel {
		return nil, nil, usageError("--log-level must be trace, debug, info, warn or error")
	}
	spool := logs.NewSpool(os.Stderr)
	return hclog.New(&hclog.LoggerOptions{Name: name, Level: level, Output: spool, JSONFormat: c.Bool("log-json")}), spool.Flush, nil
}

func runAgent(c *cli.Context) error {
	// Caught first: the default of SIGUSR2 and SIGPIPE would end the process.
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR2)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE)
	inherit.Contain()
	config, err := agentConfig(c)
	if err != nil {
		return err
	}
	log, flush, err := newLogger(c, "agent")
	if err != nil {
		return err
	}
	defer flush()
	if config.Log = log; config.Revived {
		_ = os.WriteFile("/proc/self/oom_score_adj", []byte("0"), 0) // only the guard is to be spared
	}
	running, err := agent.Start(config)
	if err != nil {
		return err
	}
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady) // there may be no systemd
	go obeySignals(c.Context, running, signals, log)
	if err = running.Wait(); errors.Is(err, agent.ErrRestart) {
		flush()
		return syscall.Exec(config.Self.Path, config.Self.Args, os.Environ())
	}
	return err
}

func obeySignals(ctx context.Context, running *agent.Agent, signals <-chan os.Signal, log hclog.Logger) {
	leaving := false
	for received := range signals {
		switch {
		case received == syscall.SIGUSR2:
			go func() {
				if err := running.Pause(context.WithoutCancel(ctx)); err != nil {
					log.Error("not restarting", "error", err)
				}
			}()
		case received == syscall.SIGINT && leaving:
			running.Quit()
		default:
			if !leaving {
				go extendStopTimeout(ctx, running)
			}
			leaving = true
			running.Leave()
		}
	}
}

func agentConfig(c *cli.Context) (config agent.Config, err error) {
	config = agent.Config{
		Lease: c.Duration("lease"), MaxPeers: c.Int("max-peers"), CgroupRoot: c.String("cgroup-root"), Version: version,
		Watchdog: guard.Watchdog{Device: c.String("watchdog"), Timeout: c.Duration("watchdog-timeout")},
		Revived:  os.Getenv(guard.RevivedVariable) != "",
	}
	if err := identify(c, &config); err != nil {
		return config, err
	}
	if err := checkAgentFlags(c, config); err != nil {
		return config, usageError(err.Error())
	}
	if err := readOperatingFlags(c, &config); err != nil {
		return config, err
	}
	return config, locate(c, &config)
}

// identify lays the flags over what `cluster init` or `cluster join` has saved.
func identify(c *cli.Context, config *agent.Config) error {
	saved, err := setup.Load(c.String("state-dir"))
	if err != nil {
		return err
	}
	config.Node = cmp.Or(strings.ToLower(c.String("node")), saved.Name, shortHostName())
	config.Listen, config.Witness, config.Managed, config.Joined = saved.Listen, saved.Witness, saved.Managed, saved.Joined
	if c.IsSet("witness") {
		config.Witness = c.Bool("witness")
	}
	switch flag := givenConsulFlag(c); {
	case saved.Name != "" && saved.Name != config.Node:
		return usageError(fmt.Sprintf("--node: %s is set up for %s", c.String("state-dir"), saved.Name))
	case saved.Managed && flag != "":
		return usageError(flag + " does not apply: holdfast manages this cluster's Consul")
	case c.IsSet("listen"):
		if config.Listen, err = parseAddress("--listen", c.String("listen")); err != nil {
			return err
		}
	case !saved.Listen.IsValid():
		return usageError("this node is not set up: run `holdfast cluster init` or `holdfast cluster join`, or give --listen")
	}
	if config.Reach, err = overrideConsul(c, saved.Consul); err != nil {
		return err
	}
	if config.AllowOpenConsul, err = allowsOpenConsul(c, saved.AllowOpenConsul); err != nil {
		return err
	}
	if config.Prefix = config.Reach.Prefix; !saved.Managed {
		config.Consul, err = config.Reach.Config()
	}
	return err
}

func checkAgentFlags(c *cli.Context, config agent.Config) error {
	switch {
	case c.NArg() > 0:
		return fmt.Errorf("agent takes no arguments, but got %q", c.Args().First())
	case c.IsSet("watchdog-timeout") && config.Watchdog.Device == "":
		return errors.New("--watchdog-timeout needs --watchdog")
	case config.Watchdog.Timeout < shortestWatchdogTimeout:
		return fmt.Errorf("--watchdog-timeout must be at least %s", shortestWatchdogTimeout)
	}
	if err := spec.CheckName(config.Node); err != nil {
		return fmt.Errorf("--node: %w", err)
	}
	if err := lease.Check(config.Lease); err != nil {
		return fmt.Errorf("--lease: %w", err)
	}
	if err := lease.CheckMaxPeers(config.MaxPeers); err != nil {
		return fmt.Errorf("--max-peers: %w", err)
	}
	return nil
}

// locate fills in the paths. They are absolute, as the guard and the drivers run elsewhere.
func locate(c *cli.Context, config *agent.Config) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	absolute := func(path string) string {
		if path == "" || filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(dir, path)
	}
	config.StateDir, config.RunDir = filepath.Clean(absolute(c.String("state-dir"))), absolute(c.String("run-dir"))
	config.Watchdog.Device = absolute(config.Watchdog.Device)
	config.DriverDirs = []string{filepath.Dir(self)}
	if c.IsSet("driver-dir") {
		config.DriverDirs = slices.Insert(config.DriverDirs, 0, absolute(c.String("driver-dir")))
	}
	config.Self = guard.Command{Path: self, Args: os.Args, Env: os.Environ(), Dir: dir}
	config.Guard = func(dirs guard.Dirs) guard.Command {
		// Through /proc, the guard is of this very build even after an upgrade.
		return guard.Command{Path: "/proc/self/exe", Env: []string{"GOMAXPROCS=2", "GOGC=25"}, Args: []string{
			self, "guard", "--run-dir", dirs.Run, "--shared-run-dir", dirs.SharedRun, "--state-dir", dirs.State,
			"--log-level", c.String("log-level"), fmt.Sprint("--log-json=", c.Bool("log-json")),
		}}
	}
	return nil
}

func guardCommand() *cli.Command {
	return &cli.Command{
		Name: "guard", Usage: "run the guard; the agent does this itself", Hidden: true,
		Flags: append([]cli.Flag{
			stateDirFlag(), &cli.StringFlag{Name: "run-dir", Required: true}, &cli.StringFlag{Name: "shared-run-dir", Required: true},
		}, logFlags()...),
		Action: func(c *cli.Context) error {
			log, flush, err := newLogger(c, "guard")
			if err != nil {
				return err
			}
			defer flush()
			_ = os.WriteFile("/proc/self/comm", []byte("holdfast"), 0) // for ps, which would show "exe"
			return guard.Run(guard.Dirs{Run: c.String("run-dir"), SharedRun: c.String("shared-run-dir"), State: c.String("state-dir")}, log)
		},
	}
}

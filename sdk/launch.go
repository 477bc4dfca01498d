//go:build linux

package sdk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	driverv1 "github.com/holdfast-ha/holdfast/proto/holdfast/driver/v1"
	"github.com/holdfast-ha/holdfast/sdk/inherit"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/tether"
)

const (
	launchTimeout = 30 * time.Second
	// A socket's path holds 107 bytes, of which go-plugin takes 17 for the name.
	maxSocketDir = 90
	// SystemPath is the PATH of drivers and of the programs that they start.
	SystemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// Process is a running driver. It leads a process group of its own, and dies
// with the process that launched it. It inherits none of its priorities or limits.
type Process struct {
	Client
	plugin    *plugin.Client
	pid       int
	socketDir string
	// socketHandle is open while it stands in for a socketDir that is too long.
	socketHandle *os.File
	killing      sync.Once
	killed       chan struct{}
}

// Launch starts a driver binary and agrees on a protocol version with it. The
// driver's socket goes in a new private directory under socketRoot.
func Launch(binary, socketRoot string, log hclog.Logger) (*Process, error) {
	socketDir, err := os.MkdirTemp(socketRoot, "")
	if err != nil {
		return nil, err
	}
	process := &Process{socketDir: socketDir, killed: make(chan struct{})}
	if err := process.start(binary, log); err != nil {
		process.Kill()
		return nil, fmt.Errorf("launching %s: %w", binary, err)
	}
	return process, nil
}

// shortSocketDir names the socket's directory in few enough bytes.
func (p *Process) shortSocketDir() (dir string, err error) {
	if len(p.socketDir) <= maxSocketDir {
		return p.socketDir, nil
	}
	if p.socketHandle, err = os.Open(p.socketDir); err != nil {
		return "", err
	}
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), p.socketHandle.Fd()), nil
}

func (p *Process) start(binary string, log hclog.Logger) error {
	socketDir, err := p.shortSocketDir()
	if err != nil {
		return err
	}
	p.channelDir, p.packs = socketDir, new(atomic.Bool)
	cmd := inherit.Command(binary)
	cmd.Env = []string{"PATH=" + SystemPath, plugin.EnvUnixSocketDir + "=" + socketDir}
	if socket := os.Getenv(tether.SocketVariable); socket != "" {
		cmd.Env = append(cmd.Env, tether.SocketVariable+"="+socket)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	p.plugin = plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  handshake,
		VersionedPlugins: pluginSets(nil),
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		GRPCDialOptions: []grpc.DialOption{
			grpc.WithDefaultCallOptions(grpc.ForceCodec(exactCodec{})),
			grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window),
		},
		Cmd:          cmd,
		SkipHostEnv:  true, // the host's may hold a Consul token
		StartTimeout: launchTimeout,
		Logger:       pluginLog{log, strings.TrimPrefix(filepath.Base(binary), "holdfast-driver-"), p.killed},
	})
	started := make(chan error)
	go func() {
		// The kernel sends Pdeathsig when the launching thread ends. With a thread
		// for each driver, one that hangs in its handshake holds up no other.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		_, err := p.plugin.Start()
		started <- err
		<-p.killed
	}()
	if err = <-started; cmd.Process != nil {
		p.pid = cmd.Process.Pid
	}
	if err != nil {
		return handshakeError(err)
	}
	connection, err := p.plugin.Client()
	if err != nil {
		return err
	}
	dispensed, err := connection.Dispense(pluginName)
	if err != nil {
		return err
	}
	p.rpc, _ = dispensed.(driverv1.DriverServiceClient)
	return nil
}

// handshakeError puts go-plugin's page of guesses into one line.
func handshakeError(err error) error {
	line, _, _ := strings.Cut(err.Error(), "\n")
	switch printed, unrecognized := strings.CutPrefix(line, "Unrecognized remote plugin message: "); {
	case unrecognized && printed == "":
		return errors.New("it ended before its handshake; run it by hand to see why")
	case strings.HasPrefix(printed, inherit.FailurePrefix):
		return errors.New(strings.TrimPrefix(printed, inherit.FailurePrefix))
	case unrecognized:
		return fmt.Errorf("it printed %.80q in place of a driver's handshake", printed)
	case strings.Contains(line, "API version"):
		return fmt.Errorf("it does not speak driver protocol %d: %s", Protocol, strings.TrimSpace(line))
	}
	return err
}

// pluginLog keeps go-plugin from reporting a kill as a fault. The driver's own
// lines go through Named, and so are not touched.
type pluginLog struct {
	hclog.Logger
	driver string
	killed <-chan struct{}
}

// Named is given the name of the launcher, which the driver began as.
func (l pluginLog) Named(string) hclog.Logger { return driverLog{l.Logger.Named(l.driver)} }

func (l pluginLog) Warn(message string, args ...any)  { l.Log(l.level(hclog.Warn), message, args...) }
func (l pluginLog) Error(message string, args ...any) { l.Log(l.level(hclog.Error), message, args...) }

func (l pluginLog) level(usual hclog.Level) hclog.Level {
	select {
	case <-l.killed:
		return hclog.Debug
	default:
		return usual
	}
}

// driverLog leaves out the time that go-plugin adds to a driver's lines, as the log has its own.
type driverLog struct{ hclog.Logger }

func (l driverLog) Trace(message string, args ...any) { l.Log(hclog.Trace, message, untimed(args)...) }
func (l driverLog) Debug(message string, args ...any) { l.Log(hclog.Debug, message, untimed(args)...) }
func (l driverLog) Info(message string, args ...any)  { l.Log(hclog.Info, message, untimed(args)...) }
func (l driverLog) Warn(message string, args ...any)  { l.Log(hclog.Warn, message, untimed(args)...) }
func (l driverLog) Error(message string, args ...any) { l.Log(hclog.Error, message, untimed(args)...) }

func untimed(args []any) []any {
	if last := len(args) - 2; last >= 0 && args[last] == "timestamp" {
		return args[:last]
	}
	return args
}

// Pid is the id of the process and of its process group.
func (p *Process) Pid() int { return p.pid }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool { return p.plugin.Exited() }

// Kill ends the driver and the commands in its process group, even if it is
// frozen. What it started in sessions of their own runs on.
func (p *Process) Kill() {
	p.killing.Do(func() {
		close(p.killed)
		if p.pid != 0 {
			// A group's id is not reused while the group has members.
			_ = syscall.Kill(-p.pid, syscall.SIGKILL)
		}
		if p.plugin != nil {
			// go-plugin waits for the driver's output to close, which a command
			// stuck in the kernel can put off for ever.
			go p.plugin.Kill()
		}
		if p.socketHandle != nil {
			_ = p.socketHandle.Close()
		}
		_ = os.RemoveAll(p.socketDir)
	})
}

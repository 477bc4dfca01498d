package sdk

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"

	driverv1 "github.com/holdfast-ha/holdfast/proto/holdfast/driver/v1"
)

const (
	launchTimeout = 30 * time.Second
	// A socket's path holds 107 bytes, of which go-plugin takes 17 for the name.
	maxSocketDir = 90
	// SystemPath is the PATH of drivers and of the programs that they start.
	SystemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// Process is a running driver. It leads a process group of its own, and dies
// with the process that launched it.
type Process struct {
	Client
	plugin    *plugin.Client
	pid       int
	socketDir string
}

// Launch starts a driver binary and agrees on a protocol version with it. The
// driver's socket goes in a new private directory under socketRoot.
func Launch(binary, socketRoot string, log hclog.Logger) (*Process, error) {
	socketDir, err := os.MkdirTemp(socketRoot, "")
	if err != nil {
		return nil, err
	}
	process := &Process{socketDir: socketDir}
	if err := process.start(binary, log); err != nil {
		process.Kill()
		return nil, fmt.Errorf("launching %s: %w", binary, err)
	}
	return process, nil
}

func (p *Process) start(binary string, log hclog.Logger) error {
	if len(p.socketDir) > maxSocketDir {
		return fmt.Errorf("the path %s is too long for a socket", p.socketDir)
	}
	cmd := exec.Command(binary) //nolint:noctx // it outlives any one call
	cmd.Env = []string{"PATH=" + SystemPath, plugin.EnvUnixSocketDir + "=" + p.socketDir}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	p.plugin = plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  handshake,
		VersionedPlugins: pluginSets(nil),
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		Cmd:              cmd,
		SkipHostEnv:      true, // the host's may hold a Consul token
		StartTimeout:     launchTimeout,
		Logger:           log,
	})
	started := make(chan error)
	launcher() <- func() {
		_, err := p.plugin.Start()
		started <- err
	}
	if err := <-started; err != nil {
		return err
	}
	p.pid = cmd.Process.Pid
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

// launcher runs functions on a thread that never ends, because the kernel sends
// Pdeathsig when the launching thread does.
var launcher = sync.OnceValue(func() chan<- func() {
	launches := make(chan func())
	go func() {
		runtime.LockOSThread()
		for launch := range launches {
			launch()
		}
	}()
	return launches
})

// Pid is the id of the process and of its process group.
func (p *Process) Pid() int { return p.pid }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool { return p.plugin.Exited() }

// Kill ends the driver and the commands in its process group, even if it is
// frozen. What it started in sessions of their own runs on.
func (p *Process) Kill() {
	if p.pid != 0 {
		// A group's id is not reused while the group has members.
		_ = syscall.Kill(-p.pid, syscall.SIGKILL)
	}
	if p.plugin != nil {
		// go-plugin waits for the driver's output to close, which a command
		// stuck in the kernel can put off for ever.
		go p.plugin.Kill()
	}
	_ = os.RemoveAll(p.socketDir)
}

package guard

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
)

const (
	launchTimeout = 10 * time.Second
	launchPoll    = 2 * time.Millisecond
)

// Config is what an agent tells its guard.
type Config struct {
	Dirs Dirs
	// Guard starts a process that calls [Run], and Agent the agent itself.
	Guard, Agent Command
	Lease        time.Duration
	Watchdog     Watchdog
	Log          hclog.Logger
}

// Client is the agent's side. It starts the guard, and replaces one that has died,
// hangs, or is of another build. It is safe for concurrent use.
type Client struct {
	config Config
	files  files
	keeper *keeper
	kernel *kernel
	lease  *leaseFile

	// turn is held for a whole request, so that they reach the guard in order.
	turn    sync.Mutex
	conn    net.Conn
	decoder *json.Decoder
	parted  bool
	// deadline is the last that the guard has taken.
	deadline boottime.Time

	mu      sync.Mutex
	targets targets
}

// Inheritance is what an earlier agent left in this boot.
type Inheritance struct {
	Records  map[spec.Path]*port.Record
	Deadline boottime.Time
	Lease    *port.LeaseRecord
}

// Connect finds the guard or starts it.
func Connect(config Config) (*Client, Inheritance, error) {
	c := &Client{config: config, files: filesIn(config.Dirs.Run), keeper: newKeeper(config.Dirs)}
	if err := os.MkdirAll(c.files.records(), 0o700); err != nil {
		return nil, Inheritance{}, err
	}
	records, err := c.files.readRecords()
	if err != nil {
		return nil, Inheritance{}, err
	}
	c.lease = c.files.openLease()
	c.targets = targets{sharedRunDir: config.Dirs.SharedRun, items: armedItems(records)}
	if _, err := c.ask(request{}); err != nil {
		c.Part(Leaving)
		return nil, Inheritance{}, err
	}
	// The guard now heeds this connection alone, so the deadline stays as it is read.
	file, err := c.files.openDeadline()
	if err != nil {
		return nil, Inheritance{}, err
	}
	defer file.Close()
	inherited := Inheritance{Records: records, Deadline: file.read(), Lease: c.lease.content.Record}
	if c.kernel, err = newKernel(config, records, inherited.Deadline); err != nil {
		c.Part(Leaving)
		return nil, Inheritance{}, err
	}
	return c, inherited, nil
}

// Extend sets the deadline, and returns the timeout of the armed watchdog, if any.
func (c *Client) Extend(deadline boottime.Time) (time.Duration, error) {
	// Neither waits for the other, which may have to be replaced.
	told := make(chan error)
	go func() { told <- c.kernel.extend(deadline) }()
	answer, err := c.ask(request{Deadline: &deadline})
	return answer.Watchdog, errors.Join(err, <-told)
}

// Record keeps or, given nil, removes what may be running of a service.
func (c *Client) Record(service spec.Path, record *port.Record) error {
	var text []byte
	if record != nil {
		var err error
		if text, err = json.Marshal(record); err != nil {
			return err
		}
		if err := c.files.checkRoom(service); err != nil {
			return err
		}
	}
	if err := c.keeper.write(c.files.record(service), text); err != nil {
		return err
	}
	change := item{Service: service}
	if record != nil {
		change.Armed, change.Cuts = record.Armed, record.Cuts
	}
	c.mu.Lock()
	c.targets.set(change)
	c.mu.Unlock()
	told := make(chan error)
	go func() { told <- c.kernel.set(service, record) }()
	_, err := c.ask(request{Item: &change})
	return errors.Join(err, <-told)
}

// Mend puts back the agent's files, and reports whether they have lately been removed from the run directory.
func (c *Client) Mend() bool {
	removed, err := c.keeper.mend()
	if err != nil {
		c.config.Log.Error("cannot put back what was removed from the run directory", "error", oneLine(err))
	}
	if removed {
		_ = c.lease.change(func(*leaseContent) {}) // a restarted agent can do without
	}
	return removed
}

// AddDriver has a driver killed when the lease ends.
func (c *Client) AddDriver(driver procgroup.Process) error {
	c.turn.Lock()
	defer c.turn.Unlock()
	c.mu.Lock()
	c.targets.forgetEndedDrivers()
	c.targets.drivers = append(c.targets.drivers, driver)
	drivers := slices.Clone(c.targets.drivers)
	c.mu.Unlock()
	_, err := c.askInTurn(request{Drivers: drivers})
	return err
}

// Cut does the guard's work once, in case the guard cannot.
func (c *Client) Cut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.targets.items) == 0 {
		return
	}
	c.targets.forgetEndedDrivers()
	c.targets.killDrivers()
	if err := c.targets.cut(); err != nil {
		c.config.Log.Error("a cut has failed", "error", oneLine(err))
	}
}

// Part says goodbye, and leaves nothing running without a guard. The client is of
// no use afterwards.
func (c *Client) Part(goodbye Goodbye) {
	c.turn.Lock()
	defer c.turn.Unlock()
	if c.parted {
		return
	}
	if _, err := c.askInTurn(request{Goodbye: goodbye}); c.conn == nil {
		c.config.Log.Error("no guard can be left behind: cutting the services' addresses and programs", "error", err)
		c.Cut()
	}
	if c.hangUp(); c.kernel != nil {
		c.kernel.close()
	}
	c.parted = true
	c.keeper.awaitCopy()
}

func (c *Client) ask(r request) (reply, error) {
	c.turn.Lock()
	defer c.turn.Unlock()
	return c.askInTurn(r)
}

func (c *Client) askInTurn(r request) (answer reply, err error) {
	if c.parted {
		return reply{}, net.ErrClosed
	}
	for range 3 {
		if c.conn == nil {
			err = c.greet()
		}
		if c.conn != nil {
			answer, err = c.exchange(r)
		}
		if err == nil && answer.Error != "" {
			return answer, errors.New(answer.Error)
		}
		if err == nil {
			if r.Deadline != nil {
				c.deadline = *r.Deadline
			}
			return answer, nil
		}
		c.config.Log.Warn("replacing the guard", "cause", err)
		c.killGuard()
	}
	return reply{}, fmt.Errorf("the guard: %w", err)
}

func (c *Client) exchange(r request) (answer reply, err error) {
	if err := c.conn.SetDeadline(time.Now().Add(max(c.config.Lease/3, time.Second))); err != nil {
		return reply{}, err
	}
	if err := json.NewEncoder(c.conn).Encode(r); err != nil {
		return reply{}, err
	}
	err = c.decoder.Decode(&answer)
	return answer, err
}

func (c *Client) hangUp() {
	if c.conn != nil {
		_ = c.conn.Close()
		c.conn = nil
	}
}

func (c *Client) greet() error {
	conn, err := c.dial()
	if err != nil {
		if conn, err = c.launch(); err != nil {
			return err
		}
	}
	c.conn, c.decoder = conn, json.NewDecoder(conn)
	c.mu.Lock()
	c.targets.forgetEndedDrivers()
	greeting := request{
		Hello:   &hello{Agent: c.config.Agent, Lease: c.config.Lease, Watchdog: c.config.Watchdog, Items: maps.Clone(c.targets.items)},
		Drivers: slices.Clone(c.targets.drivers),
	}
	c.mu.Unlock()
	answer, err := c.exchange(greeting)
	if err == nil && answer.Build != build() {
		err = errors.New("it runs another build of holdfast")
	}
	if err != nil {
		c.killGuard()
		return err
	}
	c.noteGuard()
	return nil
}

func (c *Client) dial() (net.Conn, error) {
	return net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: c.files.socket()})
}

// restoreDeadline keeps a new guard from cutting at once, if the files were lost with the last.
func (c *Client) restoreDeadline() error {
	file, err := c.files.openDeadline()
	if err != nil {
		return err
	}
	defer file.Close()
	if file.read() != 0 || c.deadline == 0 {
		return nil
	}
	return file.write(c.deadline)
}

func (c *Client) launch() (net.Conn, error) {
	c.killGuard() // one that cannot be reached would go on cutting
	if err := c.restoreDeadline(); err != nil {
		return nil, err
	}
	guard := c.config.Guard
	cmd := &exec.Cmd{
		Path: guard.Path, Args: guard.Args, Env: guard.Env, Dir: "/",
		Stdout: os.Stdout, Stderr: os.Stderr, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	for timeout := time.After(launchTimeout); ; {
		if conn, err := c.dial(); err == nil {
			return conn, nil
		}
		select {
		case err := <-ended:
			return nil, fmt.Errorf("it ended at once: %w", err)
		case <-timeout:
			return nil, errors.Join(errors.New("it did not begin to listen"), cmd.Process.Kill())
		case <-time.After(launchPoll):
		}
	}
}

// killGuard ends the last guard, and whichever process holds the guard's lock. It
// comes before the hang-up, which a living guard would take for the agent's death.
func (c *Client) killGuard() {
	defer c.hangUp()
	if c.keeper != nil {
		c.Mend()
	}
	noted := c.files.notedGuard()
	for began := time.Now(); time.Since(began) < time.Second; time.Sleep(launchPoll) {
		// Either may have ended by itself.
		if alive, _ := noted.Alive(); alive {
			_ = noted.Signal(syscall.SIGKILL)
		} else if pid := c.files.locker(); pid != 0 {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		} else {
			return
		}
	}
}

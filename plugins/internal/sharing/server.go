package sharing

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
	"github.com/holdfast-ha/holdfast/sdk/tool"
)

// Server is the daemons that serve a service's shares of one kind, as seen by
// one of those shares. The first to start launches them, and the last to stop ends them.
type Server struct {
	kind  string
	r     sdk.Resource
	group string
}

// ServerOf returns a share's server. The addresses that it binds are part of its
// process group's name, so that the agent restarts the shares when they change.
func ServerOf(r sdk.Resource, kind string, addresses ...string) Server {
	name := fmt.Sprintf("@%s-%.4x", kind, sha256.Sum256([]byte(strings.Join(addresses, " "))))
	return Server{kind: kind, r: r, group: filepath.Join(r.Places.ServiceGroup(), name)}
}

// shortName leaves room in the paths of Unix sockets.
func shortName(service string) string {
	const limit = 24
	name := strings.ReplaceAll(service, "/", "+")
	if len(name) > limit {
		return fmt.Sprintf("%.15s+%.4x", name, sha256.Sum256([]byte(service)))
	}
	return name
}

// Path names a file of the server's, which lasts until its last share stops.
func (s Server) Path(elements ...string) string {
	return filepath.Join(s.r.Places.SharedRunDir, s.kind, shortName(s.r.Service), filepath.Join(elements...))
}

// Cut is what the guard must kill.
func (s Server) Cut() sdk.Cut { return sdk.Cut{ProcessGroup: s.group} }

// Confined reports whether the cut reaches all that the daemons start.
func (s Server) Confined() bool { return procgroup.Open(s.group).Confines() }

var turns sync.Map

// InTurn lets one change at a time be made to a subject, such as a server's [Server.Path].
func InTurn(ctx context.Context, subject string, change func() error) error {
	found, _ := turns.LoadOrStore(subject, semaphore.NewWeighted(1))
	turn := found.(*semaphore.Weighted)
	if err := turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer turn.Release(1)
	return change()
}

// Member is a share that has been started and not stopped.
type Member struct {
	Resource sdk.Resource `json:"resource"`
	// Note is for the share's status.
	Note string `json:"note,omitempty"`
}

// Record is what a later driver needs to know. It is written before anything starts.
type Record struct {
	Members map[string]Member `json:"members"`
	Group   string            `json:"group"`
	Log     string            `json:"log"`
	// LogStart is where the output of the latest launch begins.
	LogStart int64                        `json:"log_start"`
	Daemons  map[string]procgroup.Process `json:"daemons"`
	// Ready is false while a launch is unfinished.
	Ready bool `json:"ready"`
	// Missing is set where there is no record. Daemons may run all the same, if it was lost.
	Missing bool `json:"-"`
}

// Record has no members for a server that does not exist.
func (s Server) Record() (Record, error) {
	record := Record{Members: map[string]Member{}, Group: s.group}
	found, err := Load(s.Path("server.json"), &record)
	record.Missing = !found
	return record, err
}

func (s Server) update(change func(*Record)) error {
	record, err := s.Record()
	if err != nil {
		return err
	}
	change(&record)
	return Save(s.Path("server.json"), record)
}

// Join records the share as a member, or replaces its entry.
func (s Server) Join(note string) error {
	r := s.r
	r.Siblings = nil
	return s.update(func(record *Record) { record.Members[r.ID] = Member{r, note} })
}

// Leave takes the share off the members.
func (s Server) Leave() error {
	return s.update(func(record *Record) { delete(record.Members, s.r.ID) })
}

// Has reports whether a share is a member.
func (record Record) Has(r sdk.Resource) bool {
	_, has := record.Members[r.ID]
	return has
}

// HasOthers reports whether the server is needed without a share.
func (record Record) HasOthers(r sdk.Resource) bool {
	return len(record.Members) > 1 || len(record.Members) == 1 && !record.Has(r)
}

func (record Record) checkDaemons() error {
	for name, daemon := range record.Daemons {
		if alive, err := daemon.Alive(); err != nil {
			return err
		} else if !alive {
			return fmt.Errorf("%s has exited", name)
		}
	}
	return nil
}

// Runs reports whether the launch was completed, and all its daemons live.
func (record Record) Runs() bool { return record.Ready && record.checkDaemons() == nil }

// Status is that of a share as far as processes tell.
func (record Record) Status(r sdk.Resource) (sdk.Status, error) {
	if record.Missing {
		if pids, err := procgroup.Open(record.Group).Pids(); err != nil || len(pids) > 0 {
			return sdk.Status{State: sdk.Warn, Detail: "the server runs, but its files in the run directory are gone"}, err
		}
	}
	if !record.Has(r) {
		return sdk.Status{State: sdk.Down}, nil
	}
	if record.Runs() {
		return sdk.Status{State: sdk.Up, Detail: record.Members[r.ID].Note}, nil
	}
	status := sdk.Status{State: sdk.Down, Detail: "the server has not started"}
	if fault := record.checkDaemons(); fault != nil {
		status.Detail = fault.Error()
	}
	if record.Group == "" {
		return status, nil
	}
	pids, err := procgroup.Open(record.Group).Pids()
	if len(pids) > 0 {
		status.State = sdk.Warn
	}
	return status, err
}

// Launch ends what is left of the server, and starts it anew through start.
func (s Server) Launch(ctx context.Context, start func() error) error {
	if err := s.Halt(ctx, 0); err != nil {
		return err
	}
	err := s.update(func(record *Record) {
		*record = Record{Members: record.Members, Group: s.group, Log: s.r.Places.LogFile, Daemons: map[string]procgroup.Process{}}
		if info, err := os.Stat(record.Log); err == nil {
			record.LogStart = info.Size()
		}
	})
	if err != nil {
		return err
	}
	if err := start(); err != nil {
		return err
	}
	return s.update(func(record *Record) { record.Ready = true })
}

func (s Server) asResource(log string) sdk.Resource {
	r := s.r
	r.Keywords = map[string]string{"log_size": "8388608"}
	r.Places.ProcessGroup, r.Places.LogFile = s.group, log
	return r
}

// Spawn starts a daemon that stays in the foreground, within [Server.Launch].
func (s Server) Spawn(ctx context.Context, env []string, argv ...string) error {
	child, err := program.Command{Resource: s.asResource(s.r.Places.LogFile), Argv: argv, Env: env}.Spawn(ctx)
	if err != nil {
		return err
	}
	return s.update(func(record *Record) { record.Daemons[argv[0]] = child.Process })
}

// Await repeats a test until it passes, and gives up if a daemon exits.
func (s Server) Await(ctx context.Context, test func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	record, err := s.Record()
	if err != nil {
		return err
	}
	for began := time.Now(); ; {
		obstacle := test(ctx)
		if err := record.checkDaemons(); err != nil {
			return fmt.Errorf("%w: %s", err, record.lastOutput())
		}
		if obstacle == nil {
			return nil
		}
		if sleep.For(ctx, 5*time.Millisecond+time.Since(began)/20) != nil {
			return fmt.Errorf("the server is not ready: %w", obstacle)
		}
	}
}

func (record Record) lastOutput() string {
	const limit = 500
	log, err := os.Open(record.Log)
	if err != nil {
		return err.Error()
	}
	defer log.Close()
	end, _ := log.Seek(0, io.SeekEnd)
	text, _ := io.ReadAll(io.NewSectionReader(log, max(record.LogStart, end-limit), limit))
	return tool.OneLine(string(text))
}

// End stops the daemons, with so long between TERM and KILL, and forgets the server.
func (s Server) End(ctx context.Context, grace time.Duration) error {
	if err := s.Halt(ctx, grace); err != nil {
		return err
	}
	return os.RemoveAll(s.Path())
}

// Halt is like End, but keeps the members, the next of which to start launches the server again.
func (s Server) Halt(ctx context.Context, grace time.Duration) error {
	record, err := s.Record()
	if err != nil || record.Group == "" {
		return err
	}
	group := procgroup.Open(record.Group)
	if grace > 0 {
		return delegate.Terminate(ctx, group, grace)
	}
	return program.Clear(ctx, group)
}

// Watch reports the exit of any daemon, and keeps their log bounded.
func (s Server) Watch(ctx context.Context, changed func()) error {
	for reported := false; ctx.Err() == nil; {
		record, err := s.Record()
		if err != nil {
			return err
		}
		runs := record.Runs()
		if !reported {
			reported = true
			changed() // only after the look, or an exit in between would be missed
		}
		if !runs {
			_ = sleep.For(ctx, 100*time.Millisecond) // until it is launched again
			continue
		}
		running, ended := context.WithCancel(ctx)
		for _, daemon := range record.Daemons {
			go func() {
				if daemon.Wait(running) == nil {
					ended()
				}
			}()
		}
		program.KeepLogBounded(running, s.asResource(record.Log))
		ended()
		changed()
	}
	return nil
}

// Load reads a JSON file, and reports whether there is one.
func Load[T any](file string, value *T) (bool, error) {
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if err := json.Unmarshal(text, value); err != nil {
		return false, fmt.Errorf("reading %s: %w", file, err)
	}
	return true, nil
}

// Save replaces a JSON file.
func Save[T any](file string, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return Write(file, string(text))
}

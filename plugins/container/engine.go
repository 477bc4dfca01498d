package container

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

// engine is a program that takes docker's commands.
type engine string

const (
	podman engine = "podman"
	docker engine = "docker"

	// The labels say whose a container is, and what it was made from.
	ownerLabel  = "holdfast.resource"
	recipeLabel = "holdfast.recipe"
)

// The purposes of the engine's commands: those of one purpose take turns.
const (
	looking  = "check"
	changing = "change"
)

// errNoEngine means that no container of this engine's can have been started.
var errNoEngine = sdk.Condition(errors.New("the engine is not available"))

// container is a resource with the means to reach it.
type container struct {
	sdk.Resource
	engine engine
	// started says that a start has begun since the last stop or boot.
	started bool
}

// startedLink names the engine, so that installing another does not hide a running container.
func startedLink(r sdk.Resource) string { return filepath.Join(r.Places.RunDir, "engine") }

// lastEngineLink outlasts the run directory.
func lastEngineLink(r sdk.Resource) string { return filepath.Join(r.Places.StateDir, "engine") }

// bootingLink is there while the engine starts the container. An engine that is
// killed then leaves one that reads as exited, but can never be started again.
func bootingLink(r sdk.Resource) string { return filepath.Join(r.Places.RunDir, "booting") }

// adoptedLink holds the id of an adopted container, which cannot be given labels.
func adoptedLink(r sdk.Resource) string { return filepath.Join(r.Places.StateDir, "adopted") }

func open(r sdk.Resource) (container, error) {
	switch name, err := os.Readlink(startedLink(r)); {
	case err == nil:
		return container{r, engine(name), true}, nil
	case !errors.Is(err, fs.ErrNotExist):
		return container{}, err
	}
	if name, err := os.Readlink(lastEngineLink(r)); err == nil && r.Started { // the run directory was lost
		return container{r, engine(name), true}, nil
	}
	return container{r, engineFor(r), r.Started}, nil
}

func engineFor(r sdk.Resource) engine {
	switch {
	case r.Type != typeOCI:
		return engine(r.Type)
	case !podman.installed() && docker.installed() && !r.Has("rootfs"):
		return docker
	default:
		return podman
	}
}

func (e engine) installed() bool {
	_, err := exec.LookPath(string(e))
	return err == nil
}

// command runs the engine as the agent's user: `user`, `cwd` and the variables are the container's.
func (c container) command(args ...string) program.Command {
	r := c.Resource
	r.Keywords = map[string]string{"log_size": c.String("log_size")}
	return program.Command{Resource: r, Argv: append([]string{string(c.engine)}, args...), Untethered: true}
}

func (c container) run(ctx context.Context, purpose string, args ...string) (string, error) {
	return capture(ctx, purpose, args[0], c.command(args...))
}

func capture(ctx context.Context, purpose, verb string, command program.Command) (string, error) {
	exit, output, err := command.Capture(ctx, purpose)
	return output, failure(command.Argv[0]+" "+verb, exit, output, err)
}

func failure(what string, exit program.Exit, output string, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist) && strings.Contains(err.Error(), "PATH"):
		return fmt.Errorf("%w: %w", errNoEngine, err)
	case err != nil:
		return fmt.Errorf("%s: %w", what, err)
	case exit.Code() == 0:
		return nil
	}
	if strings.Contains(strings.ToLower(output), "connect to the docker") {
		return fmt.Errorf("%w: %s", errNoEngine, complaint(output))
	}
	return fmt.Errorf("%s %s: %s", what, exit, complaint(output))
}

// complaint picks the error from among an engine's warnings and advice.
func complaint(output string) string {
	lines := strings.Split(strings.TrimSpace(output), "\n")
	first := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "Error") })
	return fmt.Sprintf("%.400s", lines[max(first, 0)])
}

// sighting is what the engine says of a container.
type sighting struct {
	ID     string
	Labels map[string]string
	Env    []string
	State  struct {
		Status    string
		Pid       int
		ExitCode  int
		OOMKilled bool
		Health    struct{ Status string }
	}
}

const sightingFormat = `{"ID":{{json .ID}},"State":{{json .State}},"Env":{{json .Config.Env}},"Labels":{{json .Config.Labels}}}`

func (s sighting) exists() bool { return s.ID != "" }

// active reports whether the container may have processes.
func (s sighting) active() bool {
	switch s.State.Status {
	case "", "created", "configured", "exited", "stopped", "dead":
		return false
	}
	return true
}

// process is the container's first. The engine is slow to learn of its end if the monitor was killed too.
func (s sighting) process() (p procgroup.Process, alive bool) {
	p, err := procgroup.Identify(s.State.Pid)
	if err == nil {
		alive, _ = p.Alive()
	}
	return p, alive
}

// look returns the zero value if there is no container of the resource's name.
func (c container) look(ctx context.Context) (s sighting, err error) {
	output, err := c.run(ctx, looking, "container", "inspect", "--format", sightingFormat, containerName(c.Resource))
	if err != nil {
		if strings.Contains(strings.ToLower(output), "no such container") {
			return s, nil
		}
		return s, err
	}
	for line := range strings.Lines(output) { // among the engine's warnings
		if strings.HasPrefix(line, `{"ID":`) {
			err = json.Unmarshal([]byte(line), &s)
			return s, err
		}
	}
	return s, fmt.Errorf("%s did not describe the container: %.200q", c.engine, output)
}

func (c container) owns(s sighting) bool {
	adopted, _ := os.Readlink(adoptedLink(c.Resource))
	return s.exists() && (s.Labels[ownerLabel] == ownerOf(c.Resource) || adopted == s.ID)
}

func ownerOf(r sdk.Resource) string { return r.Service + "/" + r.ID }

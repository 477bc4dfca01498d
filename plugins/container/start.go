package container

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/holdfast-ha/holdfast/plugins/internal/shutdown"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

func (driver) Start(ctx context.Context, r sdk.Resource, grant sdk.Grant) error {
	c, err := open(r)
	if err != nil {
		return err
	}
	if err := program.SaveToken(r, grant); err != nil {
		return err
	}
	s, err := c.look(ctx)
	if err != nil {
		return err
	}
	if s.exists() && !c.owns(s) {
		if err := c.adopt(s, grant); err != nil {
			return err
		}
	}
	_, alive := s.process()
	running := s.State.Status == "running" && alive
	if !running && !c.finished(s) {
		return c.launch(ctx, s, grant)
	}
	if err := c.markStarted(); err != nil {
		return err
	}
	ctx, cancel := delegate.MostOf(ctx, r.Duration("start_timeout"))
	defer cancel()
	return errors.Join(c.showEntrance(s), c.awaitStep(ctx, s.ID))
}

// finished reports whether a container that is not detached has done its work since the last stop.
func (c container) finished(s sighting) bool {
	ended := s.State.Status == "exited" || s.State.Status == "stopped"
	return !c.Bool("detach") && c.started && c.owns(s) && ended && s.State.ExitCode == 0
}

func (c container) markStarted() error {
	if last, _ := os.Readlink(lastEngineLink(c.Resource)); last != string(c.engine) && os.MkdirAll(c.Places.StateDir, 0o700) == nil {
		_ = renameio.Symlink(string(c.engine), lastEngineLink(c.Resource)) // a full disk must not keep it from starting
	}
	return renameio.Symlink(string(c.engine), startedLink(c.Resource))
}

func (c container) adopt(s sighting, grant sdk.Grant) error {
	switch name := containerName(c.Resource); {
	case !s.active():
		return fmt.Errorf("%s has a container %s that holdfast did not make; remove it, or set name", c.engine, name)
	case !grant.Adopt:
		return fmt.Errorf("the container %s is running, though holdfast did not start it; remove it or adopt it", name)
	}
	if err := os.MkdirAll(c.Places.StateDir, 0o700); err != nil {
		return err
	}
	return renameio.Symlink(s.ID, adoptedLink(c.Resource))
}

func (c container) launch(ctx context.Context, old sighting, grant sdk.Grant) error {
	if c.started || old.active() {
		// An earlier start was cut short, or the container has died under its monitor.
		err := c.halt(ctx, old)
		if err == nil {
			old, err = c.look(ctx) // it may have been removed
		}
		if err != nil {
			return err
		}
	}
	image, err := c.fetchImage(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := delegate.MostOf(ctx, c.Duration("start_timeout"))
	defer cancel()
	// The token is among the container's variables, so a new owner makes a new container.
	digest := fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %s %d", c.recipe(), image, grant.FencingToken)))
	reusable := old.Labels[recipeLabel] == digest && !disposable(c.Resource) && c.Bool("detach")
	if old.exists() && !reusable {
		if err := c.remove(ctx, old.ID); err != nil {
			return err
		}
	}
	if err := c.markStarted(); err != nil {
		return err
	}
	if !reusable {
		if err := c.create(ctx, digest); err != nil {
			return err
		}
	}
	if err := c.boot(ctx); err != nil {
		return err
	}
	if hasLodgers(c.Resource) || shutdown.Applies() { // for others, the first check is soon enough
		s, err := c.look(ctx)
		if err := errors.Join(err, c.showEntrance(s)); err != nil {
			return err
		}
		c.outlastAgent(ctx, s)
	}
	return c.awaitStep(ctx, containerName(c.Resource))
}

// outlastAgent keeps the units of the container and its monitor for the handover at shutdown.
func (c container) outlastAgent(ctx context.Context, s sighting) {
	if _, alive := s.process(); !alive || !c.owns(s) {
		return
	}
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.State.Pid)) // it may have ended
	_, rest, _ := strings.Cut(string(status), "\nPPid:")
	var monitor int
	_, _ = fmt.Sscan(rest, &monitor)
	shutdown.KeepProcesses(ctx, c.Resource, s.State.Pid, monitor)
}

// registryAway tells a pull that did not get through from one that the registry has refused.
var registryAway = regexp.MustCompile(`(?i)dial tcp|connection re(fused|set)|time(d )?out|deadline exceeded|unexpected EOF|` +
	`too ?many ?requests|bad gateway|service unavailable|internal server error|no space left`)

// fetchImage returns the image's id.
func (c container) fetchImage(ctx context.Context) (string, error) {
	if c.Has("rootfs") {
		return "", nil
	}
	identify := func() (string, error) {
		output, err := c.run(ctx, looking, "image", "inspect", "--format", "{{.Id}}", imageOf(c.Resource))
		output = strings.TrimSpace(output)
		return output[strings.LastIndexByte(output, '\n')+1:], err
	}
	if id, err := identify(); err == nil && c.String("image_pull_policy") != "always" {
		return id, nil
	}
	pull := c.command("pull", "--quiet", imageOf(c.Resource))
	pull.Timeout = c.Duration("pull_timeout")
	if c.Has("registry_creds") {
		file, err := credentialsFile(c.Resource)
		if sdk.IsCondition(err) {
			return "", err
		}
		pull.Env = []string{"DOCKER_CONFIG=" + filepath.Dir(file), "REGISTRY_AUTH_FILE=" + file}
	}
	if _, err := capture(ctx, changing, "pull", pull); err != nil && registryAway.MatchString(err.Error()) {
		return "", sdk.Condition(err)
	} else if err != nil {
		return "", err
	}
	return identify()
}

func (c container) create(ctx context.Context, digest string) error {
	for _, mount := range c.Words("volume_mounts") {
		source, _, _ := strings.Cut(mount, ":")
		if _, isValue := locateVolume(c.Resource, mount); isValue {
			if _, err := c.SecretFile(source); err != nil {
				return err
			}
		} else if _, err := os.Lstat(source); errors.Is(err, fs.ErrNotExist) {
			if err := os.MkdirAll(source, 0o755); err != nil {
				return err
			}
		}
	}
	create := c.command(slices.Concat([]string{"create", "--label=" + recipeLabel + "=" + digest}, c.recipe())...)
	for _, name := range []string{"configs_environment", "secrets_environment"} {
		create.Resource.Keywords[name] = c.String(name)
	}
	file, err := c.hideVariables(&create)
	if err != nil {
		return err
	}
	defer os.Remove(file)
	_, err = capture(ctx, changing, "create", create)
	return err
}

// boot starts the container from the resource's process group, where podman's
// monitor may stay, and copies its output to the resource's log.
func (c container) boot(ctx context.Context) error {
	name, printed, began := containerName(c.Resource), delegate.LogFrom(c.Resource), time.Now()
	if err := renameio.Symlink(name, bootingLink(c.Resource)); err != nil {
		return err
	}
	starter, err := c.command("start", name).Spawn(ctx)
	if err != nil {
		return err
	}
	exit, err := starter.Wait(ctx)
	if err == nil && exit.Code() >= 0 {
		err = os.Remove(bootingLink(c.Resource))
	}
	if err := failure(string(c.engine)+" start", exit, printed(), err); err != nil {
		return err
	}
	relay := c.command("logs", "--follow", "--since="+began.UTC().Format(time.RFC3339Nano), name)
	relay.Relays = &c.Resource
	_, err = relay.Spawn(ctx)
	return err
}

// awaitStep waits for a container that is not detached.
func (c container) awaitStep(ctx context.Context, id string) error {
	if c.Bool("detach") {
		return nil
	}
	if _, err := c.run(ctx, changing, "wait", id); err != nil {
		return err
	}
	s, err := c.look(ctx)
	if err == nil && s.State.ExitCode != 0 {
		return errors.New(s.ending() + c.lastOutput(ctx, s))
	}
	return err
}

// Reload has nothing to do: every call reads the live keywords anew.
func (driver) Reload(context.Context, sdk.Resource, sdk.Resource, sdk.Grant) error { return nil }

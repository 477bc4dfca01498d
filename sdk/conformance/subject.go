package conformance

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

// timeout is the deadline of every call that is not meant to run out of time.
const timeout = 2 * time.Minute

// Sample is a resource that can really be started on this machine.
type Sample struct {
	// Type is NAME or GROUP.NAME. A driver with one type, or one default, needs none.
	Type string
	// Keywords are as in a service file, without scopes or references.
	Keywords map[string]string
	// Siblings are the service's other resources, which the caller has set up.
	Siblings []sdk.Resource
}

// Resource checks the sample's keywords and fills in their defaults, as the agent does.
func (sample Sample) Resource(d sdk.Description) (sdk.Resource, error) {
	t, err := sample.findType(d)
	if err != nil {
		return sdk.Resource{}, err
	}
	r := sdk.Resource{
		Service: "conformance", ServiceID: "6f0c1d52-7b0e-4a51-9d3a-5c2e8b7f4a10", ID: t.Group + "#1", Type: t.Name,
		Node: "n1", Keywords: map[string]string{}, Siblings: sample.Siblings,
	}
	unused := maps.Clone(sample.Keywords)
	for _, k := range t.Keywords {
		value := k.Default
		for _, name := range spellings(k) {
			if given, set := unused[name]; set {
				value = given
				delete(unused, name)
			}
		}
		if value, err = k.Normalize(value); err != nil {
			return r, fmt.Errorf("%s: %w", k.Name, err)
		}
		if value != "" {
			r.Keywords[k.Name] = value
		} else if k.Required {
			return r, fmt.Errorf("%s is required", k.Name)
		}
	}
	if len(unused) > 0 {
		return r, fmt.Errorf("%s has no keyword %s", typeName(t), strings.Join(slices.Sorted(maps.Keys(unused)), ", "))
	}
	return r, nil
}

func spellings(k keyword.Keyword) []string { return append(slices.Clone(k.Aliases), k.Name) }

func typeName(t sdk.Type) string { return t.Group + "." + t.Name }

func (sample Sample) findType(d sdk.Description) (sdk.Type, error) {
	var names []string
	var found []sdk.Type
	for _, t := range d.Types {
		names = append(names, typeName(t))
		name := strings.TrimPrefix(sample.Type, t.Group+".")
		if name == t.Name || slices.Contains(t.Aliases, name) || sample.Type == "" && (t.Default || len(d.Types) == 1) {
			found = append(found, t)
		}
	}
	if len(found) != 1 {
		return sdk.Type{}, fmt.Errorf("the type %q does not pick one of: %s", sample.Type, strings.Join(names, ", "))
	}
	return found[0], nil
}

// Subject is one resource under a running driver, with places of its own. A
// driver's own tests can use it too: see [Open].
type Subject struct {
	// Resource and Grant go into every call. The grant's deadline is set then.
	Resource sdk.Resource
	Grant    sdk.Grant
	Driver   *sdk.Process
	Manifest sdk.Manifest

	ctx            context.Context
	binary         string
	log            hclog.Logger
	dir, groupRoot string
}

// launch runs a driver, as yet with no resource. The caller closes the subject, even after an error.
func launch(ctx context.Context, binary string, log hclog.Logger) (*Subject, error) {
	s := &Subject{ctx: ctx, log: cmp.Or(log, hclog.NewNullLogger()), Grant: sdk.Grant{FencingToken: 1}}
	var err error
	if s.binary, err = filepath.Abs(binary); err != nil {
		return s, err
	}
	if s.dir, err = os.MkdirTemp("", "conformance-"); err != nil {
		return s, err
	}
	if err = s.ReplaceDriver(); err != nil {
		return s, err
	}
	s.Manifest, err = ask(s, s.Driver.Describe)
	return s, err
}

func (s *Subject) adopt(sample Sample) (err error) {
	if s.Resource, err = sample.Resource(s.Manifest.Description); err != nil {
		return err
	}
	s.groupRoot, err = procgroup.Root("", "holdfast-conformance-"+rand.Text()[:8], filepath.Join(s.dir, "groups"))
	s.Resource.Places = sdk.Places{
		RunDir: filepath.Join(s.dir, "run"), SharedRunDir: filepath.Join(s.dir, "shared"), StateDir: filepath.Join(s.dir, "state"),
		LogFile: filepath.Join(s.dir, "log"), ProcessGroup: filepath.Join(s.groupRoot, s.Resource.ID),
	}
	return err
}

// close kills the driver and the processes that it left, and removes the places.
func (s *Subject) close() (err error) {
	if s.Driver != nil {
		s.Driver.Kill()
	}
	if s.groupRoot != "" {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(s.ctx), timeout)
		defer cancel()
		err = program.Clear(ctx, procgroup.Open(s.groupRoot))
	}
	return errors.Join(err, os.RemoveAll(s.dir))
}

// ReplaceDriver kills the driver with SIGKILL and launches another.
func (s *Subject) ReplaceDriver() error {
	if s.Driver != nil {
		s.Driver.Kill()
	}
	next, err := sdk.Launch(s.binary, s.dir, s.log)
	if err == nil {
		s.Driver = next
	}
	return err
}

func ask[Answer any](s *Subject, call func(context.Context) (Answer, error)) (Answer, error) {
	ctx, cancel := context.WithTimeout(s.ctx, timeout)
	defer cancel()
	return call(ctx)
}

func (s *Subject) do(call func(context.Context) error) error {
	_, err := ask(s, func(ctx context.Context) (struct{}, error) { return struct{}{}, call(ctx) })
	return err
}

func (s *Subject) grant() sdk.Grant {
	grant := s.Grant
	grant.LeaseDeadline = boottime.Now().Add(time.Hour)
	return grant
}

// Validate validates the resource on its node, or away from it and so without places.
func (s *Subject) Validate(onNode bool) (sdk.Validation, error) {
	r := s.Resource
	if !onNode {
		r.Places = sdk.Places{}
	}
	return ask(s, func(ctx context.Context) (sdk.Validation, error) { return s.Driver.Validate(ctx, r, onNode) })
}

// Start starts the resource under a lease that lasts.
func (s *Subject) Start() error {
	return s.do(func(ctx context.Context) error { return s.Driver.Start(ctx, s.Resource, s.grant()) })
}

// Stop stops the resource.
func (s *Subject) Stop() error {
	return s.do(func(ctx context.Context) error { return s.Driver.Stop(ctx, s.Resource) })
}

// Status checks the resource.
func (s *Subject) Status() (sdk.Status, error) {
	return ask(s, func(ctx context.Context) (sdk.Status, error) { return s.Driver.Status(ctx, s.Resource) })
}

// Info asks for the resource's facts.
func (s *Subject) Info() (map[string]string, error) {
	return ask(s, func(ctx context.Context) (map[string]string, error) { return s.Driver.Info(ctx, s.Resource) })
}

// Watch returns once the driver watches the resource. After each change that the
// driver pushes, await checks the resource, until it has the state.
func (s *Subject) Watch() (await func(sdk.State) (sdk.Status, error), err error) {
	driver, r, changes, ended := s.Driver, s.Resource, make(chan struct{}, 1), make(chan error, 1)
	go func() {
		ended <- driver.Watch(s.ctx, r, func() {
			select {
			case changes <- struct{}{}:
			default:
			}
		})
	}()
	next := func() error {
		select {
		case <-changes:
			return nil
		case err := <-ended:
			if ended <- err; len(changes) > 0 {
				<-changes
				return nil
			}
			return cmp.Or(err, errWatchEnded)
		case <-time.After(timeout):
			return errors.New("the watch has not called changed")
		}
	}
	return func(state sdk.State) (status sdk.Status, err error) {
		for err == nil && status.State != state {
			if err = next(); err == nil {
				status, err = s.Status()
			}
		}
		return status, err
	}, next()
}

var errWatchEnded = errors.New("the watch has ended")

// Group is the resource's process group.
func (s *Subject) Group() procgroup.Group { return procgroup.Open(s.Resource.Places.ProcessGroup) }

// Log is what the resource's programs have printed.
func (s *Subject) Log() string {
	content, _ := os.ReadFile(s.Resource.Places.LogFile) // there is none until something prints
	return string(content)
}

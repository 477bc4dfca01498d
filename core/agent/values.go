package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/api/doctor"
	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/host/secrets"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

const (
	// reencryptPause is how long a node leaves the work to each member whose name comes before its own, and waits after a failure.
	reencryptPause = 500 * time.Millisecond
	maxTurns       = 10
)

// wantValues runs on the node's goroutine, before the node acts on a view. An empty view says nothing of the values.
func (a *Agent) wantValues() {
	if v := a.node.View(); v.Index() > 0 {
		a.values.Want(v.Values())
	}
}

// keepValues writes the files ahead of need, and tells once of each that will not be what the cluster has.
func (a *Agent) keepValues() {
	var told []*cluster.Value
	for {
		select {
		case <-a.ctx.Done():
			return
		case <-a.values.Changed():
		}
		a.values.Sync()
		for name, err := range a.values.Faults() {
			a.log.Warn("this node lacks "+name.Describe(), "cause", err)
		}
		overridden := a.values.Overridden()
		for _, value := range overridden {
			if !slices.ContainsFunc(told, value.SameAs) {
				a.loop.post(func() { a.node.Note(cluster.Event{Kind: cluster.EventWarning, Message: overriding(value.Name)}) })
			}
		}
		told = overridden
	}
}

func overriding(name valuefile.Name) string {
	return fmt.Sprintf("%s differs from %s, and is used in its place", name.OwnFile(), name.Describe())
}

// locateSecrets returns a fence device with the files that its secrets are in.
func (a *Agent) locateSecrets(device spec.FenceDevice) spec.FenceDevice {
	a.values.Sync()
	device.SecretFiles = maps.Clone(device.SecretFiles)
	for option, file := range device.SecretFiles {
		device.SecretFiles[option] = a.values.Locate(file)
	}
	return device
}

// keepEncrypted has each secret encrypted for just the nodes on the allow list. Any node that can read one may do that.
func (a *Agent) keepEncrypted() {
	var values []*cluster.Value
	var allowed []*cluster.Allowed
	for {
		changed := a.Changed()
		state, err := a.State(a.ctx)
		if err != nil {
			return
		}
		if v := state.View; !slices.Equal(values, v.Values()) || !slices.Equal(allowed, v.Allowed()) {
			if len(forOtherReaders(v)) > 0 && !a.reencryptInTurn(v) {
				_ = sleep.For(a.ctx, reencryptPause)
				continue
			}
			values, allowed = v.Values(), v.Allowed()
		}
		select {
		case <-changed:
		case <-a.ctx.Done():
		}
	}
}

func forOtherReaders(v *view.View) []*cluster.Value {
	readers := cluster.ReadersOf(v.Allowed()).Digest()
	return slices.DeleteFunc(slices.Clone(v.Values()), func(value *cluster.Value) bool { return !value.Secret() || value.Readers == readers })
}

// reencryptInTurn reports whether this node has done all that it can.
func (a *Agent) reencryptInTurn(v *view.View) bool {
	ahead := 0
	for _, member := range v.Live.Members {
		if member.Live() && member.Node < a.config.Node {
			ahead++
		}
	}
	_ = sleep.For(a.ctx, time.Duration(min(ahead, maxTurns))*reencryptPause)
	state, err := a.State(a.ctx)
	if err != nil || state.Condition.Trouble != "" {
		return false
	}
	encrypter := secrets.NewEncrypter(cluster.ReadersOf(state.View.Allowed()))
	var batch []*cluster.Value
	size := 0
	for _, value := range forOtherReaders(state.View) {
		next, err := encrypter.Reencrypt(value, a.values.Keys)
		if err != nil {
			continue // doctor tells of it, unless another node can
		}
		needed := kv.Size([]kv.Op{{Record: next}})
		if len(batch) == node.MaxOps/2 || size+needed > kv.MaxBytes/2 {
			if a.submit(a.ctx, command.Reencrypted(batch)) != nil {
				return false
			}
			batch, size = nil, 0
		}
		batch, size = append(batch, next), size+needed
	}
	return a.submit(a.ctx, command.Reencrypted(batch)) == nil
}

// submit carries out a command of the agent's own.
func (a *Agent) submit(ctx context.Context, c command.Command) error {
	done := make(chan error, 1)
	if err := a.OnLoop(ctx, func(n *node.Node) { n.Submit(c, func(_ command.Change, err error) { done <- err }) }); err != nil {
		return err
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// examineValues finds where this node goes by another value than the cluster's, or by none.
func (a *Agent) examineValues(v *view.View) (findings []doctor.Finding) {
	found := func(severity doctor.Severity, service spec.Path, message, fix string) {
		findings = append(findings, doctor.Finding{
			Severity: severity, Check: doctor.CheckSecrets, Node: a.config.Node, Service: service,
			Message: a.config.Node + ": " + message, Fix: fix,
		})
	}
	faults := a.values.Faults()
	for _, name := range slices.Sorted(maps.Keys(faults)) {
		fix := "make room in the run directory, which should be on a tmpfs"
		if errors.Is(faults[name], secrets.ErrNotAReader) || errors.Is(faults[name], secrets.ErrDamaged) {
			fix = fmt.Sprintf("start the agent of a node that has it, or run `holdfast secret set %s`", name)
		}
		found(doctor.Problem, "", fmt.Sprintf("it lacks %s: %v", name.Describe(), faults[name]), fix)
	}
	for _, value := range a.values.Overridden() {
		found(doctor.Warning, "", overriding(value.Name), "remove that file, unless this node is to have a value of its own")
	}
	for service := range v.Services {
		report := service.Instances[a.config.Node]
		if len(v.Values()) == 0 || service.File == nil || report == nil {
			continue
		}
		for _, use := range service.File.Values(v.Facts(), []string{a.config.Node}) {
			started := a.drivers.StartedAt(service.Path, use.Resource)
			job := slices.ContainsFunc(report.Resources, func(r cluster.ResourceStatus) bool { return r.ID == use.Resource && r.Job })
			if use.Kept && !job && !started.IsZero() && a.values.ChangedAt(use.Name).After(started) {
				found(doctor.Warning, service.Path, fmt.Sprintf("%s of %s was started before %s changed", use.Resource, service.Path,
					use.Name.Describe()), fmt.Sprintf("run `holdfast restart %s`", service.Path))
			}
		}
	}
	return findings
}

package fs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/tool"
)

// resolvedPoint prefers the marker's, as links may have changed since the mount was made.
func (m mount) resolvedPoint(ctx context.Context) (string, error) {
	k, err := readMarker(m.markerFile())
	if err != nil {
		return "", err
	} else if k != nil {
		return k.Point, nil
	}
	t, err := readTable()
	if err != nil {
		return "", err
	}
	return t.resolve(ctx, m.point)
}

func (m mount) start(ctx context.Context, adopt bool) error {
	point, err := m.resolvedPoint(ctx)
	if err != nil {
		return err
	}
	if err := checkPlace(point); err != nil {
		return err
	}
	if within(markerDir(m.r), point) {
		return fmt.Errorf("a mount at %s would hide holdfast's own %s", point, m.r.Places.SharedRunDir)
	}
	if err := act(ctx, m.r, point, func(lock *os.File) error { return m.obtain(ctx, lock, point, adopt) }); err != nil {
		return err
	}
	switch status, err := m.status(ctx); {
	case err != nil:
		return err
	case status.Condition != "":
		return sdk.Condition(errors.New(cmp.Or(status.Detail, status.Condition)))
	case status.State != sdk.Up:
		return errors.New(status.Detail)
	}
	return applyAccess(ctx, m.r, point)
}

func (m mount) reload(ctx context.Context) error {
	k, t, err := m.look()
	if err != nil || k == nil || k.in(t) == nil || k.in(t) != t.at(k.Point) {
		return err
	}
	return applyAccess(ctx, m.r, k.Point)
}

// look returns the resource's marker, if it has one, and the mount table.
func (m mount) look() (*marker, table, error) {
	k, err := readMarker(m.markerFile())
	if err != nil {
		return nil, nil, err
	}
	t, err := readTable()
	return k, t, err
}

// obtain leaves the resource with a marked mount: its own, a shared or adopted one, or a new one.
func (m mount) obtain(ctx context.Context, lock *os.File, point string, adopt bool) error {
	old, t, err := m.look()
	if err != nil || old != nil && old.in(t) != nil {
		return err
	}
	if old != nil && old.Kind != kindDisk {
		if err := m.checkReleased(old); err != nil {
			return err
		}
	}
	w, err := m.want(ctx, t, point, searchScope{all: true})
	if errors.Is(err, errNoDevice) {
		return sdk.Condition(err)
	} else if err != nil {
		return err
	}
	if present := t.at(point); present != nil {
		return m.join(w, present, adopt)
	}
	if hidden := t.beneath(point); hidden != nil {
		return fmt.Errorf("%s, and a mount at %s would hide it", describe(hidden), point)
	}
	// mount would go on trying a server for minutes, while another node may reach it.
	if fault := m.serverFault(ctx); fault != "" {
		return sdk.Condition(errors.New(fault))
	}
	if err = m.make(ctx, lock, w); err != nil {
		if fault := m.outage(ctx, w.Source, statTimeoutOf(m.r)); fault != "" {
			return sdk.Condition(errors.New(fault))
		}
	}
	return err
}

func (m mount) make(ctx context.Context, lock *os.File, w want) error {
	if m.kind == kindDisk {
		// Resources that share a disk would trip over each other's exclusive opens.
		deviceLock, err := awaitLock(ctx, m.r, w.Source)
		if err != nil {
			return err
		}
		defer unlock(deviceLock)
		if err := m.prepareDisk(ctx, lock, w); err != nil {
			return err
		}
	}
	if err := errors.Join(os.MkdirAll(w.Point, 0o755), ctx.Err()); err != nil {
		return err
	}
	return m.create(ctx, lock, m.newMarker(w))
}

// join marks a mount that is there already.
func (m mount) join(w want, present *mountinfo.Info, adopt bool) error {
	holders, err := m.holdersOf(present)
	if err != nil {
		return err
	}
	k := m.newMarker(w)
	switch {
	case len(holders) > 0 && (!m.kind.shareable() || !w.metBy(present) && holders[0].want != w):
		return fmt.Errorf("%s for %s", describe(present), holders[0].owner())
	case len(holders) > 0 && holders[0].Options != k.Options:
		return fmt.Errorf("%s for %s, with another mnt_opt", describe(present), holders[0].owner())
	case len(holders) == 0 && !w.metBy(present):
		return fmt.Errorf("%s, where %s should go", describe(present), m.source)
	case len(holders) == 0 && !adopt:
		return fmt.Errorf("%s, but holdfast did not mount it: unmount it or adopt it", describe(present))
	}
	k.Made, k.WasShared = fingerprintOf(present), len(holders) > 0
	for _, holder := range holders {
		holder.WasShared = true
		if err := holder.write(); err != nil {
			return err
		}
	}
	return k.write()
}

// prepareDisk makes sure that nothing else uses the disk, and checks it.
func (m mount) prepareDisk(ctx context.Context, lock *os.File, w want) error {
	t, err := readTable()
	if err != nil {
		return err
	}
	holder, err := m.diskHolder(t, w)
	switch elsewhere := t.find(w.metBy); {
	case err != nil:
		return err
	case holder != nil && holder.Service == m.r.Service: // such as another subvolume
		return forgetCache(ctx, w.Source)
	case holder != nil:
		return fmt.Errorf("%s is in use by %s", m.source, holder.owner())
	case elsewhere != nil:
		return fmt.Errorf("%s: unmount it first", describe(elsewhere))
	}
	if err := checkIdle(w.Source); err != nil {
		return err
	}
	found, err := probeAfresh(ctx, w.Source)
	if err != nil {
		return err
	}
	if err := m.checkSignature(w.Source, found); err != nil {
		return err
	}
	actual := typeNamed(found["TYPE"])
	if !m.checksFirst(actual) {
		return nil
	}
	if actual.check == nil {
		sdk.Logger(ctx).Warn("force_fsck has no effect on this file system", "type", actual.name)
		return nil
	}
	// A checker writes to the disk, so a stop must find a marker and wait for it.
	if err := m.newMarker(w).write(); err != nil {
		return err
	}
	_, err = run(ctx, lock, append(slices.Clone(actual.check), w.Source)...)
	if !slices.Contains(actual.checkPassed, tool.ExitCode(err)) {
		return fmt.Errorf("%s failed its check: %w", w.Source, err)
	}
	sdk.Logger(ctx).Info("checked the file system", "device", w.Source, "exit", tool.ExitCode(err))
	return nil
}

// checkSignature fails unless a device holds a file system that the resource's type can mount.
func (m mount) checkSignature(device string, found signature) error {
	actual := found["TYPE"]
	switch {
	case found["PTTYPE"] != "" && actual == "":
		return fmt.Errorf("%s holds a partition table (%s)", device, found["PTTYPE"])
	case actual == "":
		return fmt.Errorf("%s holds no file system that can be read: provision it if it is new", device)
	case actual == m.name, m.name == typeAuto && found["USAGE"] == "filesystem",
		m.name == "ext4" && (actual == "ext2" || actual == "ext3"):
		return nil
	}
	return fmt.Errorf("%s holds %s, but the type is %s", device, actual, m.name)
}

// optionsWithSecrets has the files in which this node keeps the secrets that the options name.
func (m mount) optionsWithSecrets() ([]string, error) {
	options := slices.Clone(m.options)
	for i, option := range options {
		if name, secret, _ := strings.Cut(option, "="); name == "credentials" || name == "cred" || name == "secretfile" {
			file, err := m.r.SecretFile(secret)
			if sdk.IsCondition(err) {
				return nil, err
			} else if err == nil { // else mount(8) says what is wrong
				options[i] = name + "=" + file
			}
		}
	}
	return options, nil
}

// create goes through mount(8), which knows every type's options and helpers.
func (m mount) create(ctx context.Context, lock *os.File, k *marker) error {
	argv := []string{"mount", "--no-mtab", "--source", k.Source, "--target", k.Point}
	options, err := m.optionsWithSecrets()
	if err != nil {
		return err
	}
	if m.kind == kindBind {
		// As a peer of its source it would collect mounts that then keep it busy.
		options = append([]string{"bind", "private"}, options...)
	} else {
		argv = append(argv, "--types", m.name)
	}
	if len(options) > 0 {
		argv = append(argv, "--options", strings.Join(options, ","))
	}
	if err := k.write(); err != nil {
		return err
	}
	_, failure := run(ctx, lock, argv...)
	t, err := readTable()
	if err != nil {
		return errors.Join(failure, err)
	}
	if made := t.at(k.Point); made != nil && (failure == nil || k.metBy(made)) {
		k.Made = fingerprintOf(made)
		return errors.Join(failure, k.write())
	}
	if failure == nil {
		failure = fmt.Errorf("mount succeeded, but the kernel lists nothing at %s", k.Point)
	} else if tool.ExitCode(failure) < 0 {
		return failure // a helper may outlive a killed mount, so the marker stays for Stop
	}
	return errors.Join(failure, os.Remove(k.file))
}

package drbd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// freezing is the fencing policy under which I/O waits for the handler.
const freezing = "resource-and-stonith"

// option is one line of a net or disk section.
type option struct{ name, value string }

type options []option

// hazards are the options with only one safe value, which is DRBD's default.
var hazards = map[string]struct{ safe, why string }{
	"protocol":            {"C", "acknowledges writes that the peer's disk does not have"},
	"on-congestion":       {"block", "acknowledges writes that the peer's disk does not have"},
	"allow-two-primaries": {"no", "lets both nodes write"},
	"after-sb-0pri":       {"disconnect", "discards data unasked after a split brain"},
	"after-sb-1pri":       {"disconnect", "discards data unasked after a split brain"},
	"after-sb-2pri":       {"disconnect", "discards data unasked after a split brain"},
	"always-asbp":         {"no", "discards data unasked after a split brain"},
	"rr-conflict":         {"disconnect", "lets the primary's data be overwritten"},
}

// hazard describes those that are unsafe, or is empty.
func (all options) hazard() string {
	var found []string
	for _, o := range all {
		if h, known := hazards[o.name]; known && !strings.EqualFold(o.value, h.safe) {
			found = append(found, fmt.Sprintf("`%s %s` %s", o.name, o.value, h.why))
		}
	}
	return strings.Join(found, ", and ")
}

// freezes reports whether each of so many volumes has the policy.
func (all options) freezes(volumes int) bool {
	return len(slices.DeleteFunc(slices.Clone(all), func(o option) bool { return o != option{"fencing", freezing} })) >= volumes
}

// volumeConfig is where one volume lies on this node.
type volumeConfig struct {
	minor, disk string
	// metaDisk and metaIndex are as drbdmeta takes them.
	metaDisk, metaIndex string
}

// config is what the node's files say of the resource.
type config struct {
	volumes []volumeConfig
	options options
}

// devices lists those of all volumes, in one line.
func (c config) devices() string {
	var all []string
	for _, v := range c.volumes {
		all = append(all, v.devices()...)
	}
	return strings.Join(all, " ")
}

// parseConfig reads the commands of a dry run, in which drbdadm has picked this host and merged the common section.
func parseConfig(commands string) (c config, err error) {
	for line := range strings.Lines(commands) {
		words, err := shellquote.Split(line)
		switch {
		case err != nil:
			return c, fmt.Errorf("drbdadm's commands cannot be read: %w", err)
		case len(words) < 5:
			continue
		case words[0] == "drbdmeta":
			c.volumes = append(c.volumes, volumeConfig{minor: words[1], metaDisk: words[3], metaIndex: words[4]})
		case words[1] == "attach" && len(c.volumes) > 0:
			c.volumes[len(c.volumes)-1].disk = words[3]
		}
		for _, word := range words {
			if setting, isOption := strings.CutPrefix(word, "--"); isOption {
				name, value, valued := strings.Cut(setting, "=")
				if !valued {
					value = "yes"
				}
				c.options = append(c.options, option{name, value})
			}
		}
	}
	if len(c.volumes) == 0 {
		return c, errors.New("it has no disk on this node")
	}
	return c, nil
}

// parseShown reads the options that are in force, from `drbdsetup show`.
func parseShown(text string) (all options) {
	for line := range strings.Lines(text) {
		if setting, _, ends := strings.Cut(line, ";"); ends && strings.TrimSpace(setting) != "" {
			words := append(strings.Fields(setting), "yes")
			all = append(all, option{words[0], words[1]})
		}
	}
	return all
}

// quotation is how drbdadm ends a complaint: with a command, or with what it could not read in a file.
// That may hold the shared secret, also if its beginning was cut off.
var quotation = lazyregexp.New(`(, but got '| ?(Command '|>>>|\S*shared-secret)).*`)

func (d *driver) run(ctx context.Context, argv ...string) error {
	_, err := d.ask(ctx, argv...)
	return err
}

func (d *driver) ask(ctx context.Context, argv ...string) (string, error) {
	output, err := d.output(ctx, argv...)
	if err != nil && quotation.MatchString(err.Error()) {
		err = errors.New(quotation.ReplaceAllString(err.Error(), ""))
	}
	return output, err
}

// loadModule comes before drbdadm, which goes by the module's version.
func (d *driver) loadModule(ctx context.Context) error {
	if _, err := os.Stat(d.module); err != nil {
		if err := d.run(ctx, "modprobe", "drbd"); err != nil {
			return err
		}
	}
	text, err := os.ReadFile(filepath.Join(d.module, "version"))
	if version := strings.TrimSpace(string(text)); err == nil && !strings.HasPrefix(version, "8.4.") {
		return fmt.Errorf("the drbd module is version %s, and holdfast needs 8.4, which comes with Linux", version)
	}
	return err
}

func (res resource) config(ctx context.Context) (config, error) {
	if err := res.loadModule(ctx); err != nil {
		return config{}, err
	}
	commands, err := res.ask(ctx, "drbdadm", "--dry-run", "up", res.name)
	if err != nil {
		return config{}, err
	}
	return parseConfig(commands)
}

// safeConfig is for whatever hands the files' options to the kernel.
func (res resource) safeConfig(ctx context.Context) (config, error) {
	c, err := res.config(ctx)
	if err != nil {
		return c, err
	}
	if hazard := c.options.hazard(); hazard != "" {
		return c, fmt.Errorf("%s; remove that from /etc/drbd.d on both nodes", hazard)
	}
	// To set it in the kernel would not do, as `drbdadm adjust` takes away what the files lack.
	if !c.options.freezes(len(c.volumes)) {
		return c, fmt.Errorf("without `fencing %s` a failover can lose writes; "+
			"put `disk { fencing %[1]s; }` into `resource %s` in /etc/drbd.d on both nodes", freezing, res.name)
	}
	return c, nil
}

func (res resource) shown(ctx context.Context) (options, error) {
	text, err := res.ask(ctx, "drbdsetup", "show", res.name)
	return parseShown(text), err
}

func (res resource) validateConfig(ctx context.Context, v *sdk.Validation) {
	c, err := res.safeConfig(ctx)
	if err != nil {
		v.Errorf("res", "%v", err)
		return
	}
	if atBoot, _ := res.ask(ctx, "drbdadm", "--dry-run", "sh-b-pri", res.name); strings.Contains(atBoot, " primary ") {
		v.Errorf("res", "`become-primary-on` has this node promoted at boot; remove that from /etc/drbd.d on both nodes")
	}
	// Unlike the policy, the handler does not pass from the files to the kernel.
	if handler, _ := res.ask(ctx, "drbdadm", "--dry-run", "fence-peer", res.name); strings.TrimSpace(handler) != "" {
		v.Warnf("res", "its fence-peer handler is not run, as holdfast answers in its place; remove it from /etc/drbd.d")
	}
	if kept, _ := res.record(); kept.Made == c.devices() {
		for _, volume := range c.volumes {
			v.Destroys = append(v.Destroys, volume.devices()...)
		}
	}
}

package disk

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/holdfast-ha/holdfast/plugins/internal/lvm"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/tool"
)

// lvm runs a command on the group. Hints are off because other nodes change the
// disks, and the group is let past a volume_list that keeps all else from activating it.
// LVM makes the links in /dev itself if no udev does.
func (g group) lvm(ctx context.Context, systemID, command string, args ...string) (string, error) {
	config := g.config()
	if systemID != "" {
		config += fmt.Sprintf(` local/extra_system_ids=["%s"]`, systemID)
	}
	return tool.Output(ctx, append([]string{command, "--config", config}, args...)...)
}

func (g group) config() string {
	return fmt.Sprintf(`devices/hints="none" activation/verify_udev_operations=1 activation/volume_list=["%s"]`, g.name)
}

// activate is for the service that has taken the group. One that is degraded may still
// have another node's system id, and LVM activates it under no other.
func (g group) activate(ctx context.Context, described row, command, name string) error {
	config := g.config()
	if described.Partial != "" && described.SystemID != "" {
		config += fmt.Sprintf(` global/system_id_source="lvmlocal" local/system_id="%s"`, described.SystemID)
	}
	_, err := tool.Output(ctx, command, "--config", config, "--activate", "ey", name)
	if described.Partial != "" {
		return sdk.Condition(err) // a disk is away
	}
	return err
}

// row is a line of LVM's reports, with the fields that were asked for.
type row struct {
	Group          string `json:"vg_name"`
	GroupTags      string `json:"vg_tags"`
	SystemID       string `json:"vg_systemid"`
	LockType       string `json:"vg_lock_type"`
	Autoactivation string `json:"vg_autoactivation"`
	// Partial is not empty while a physical volume is missing.
	Partial    string `json:"vg_partial"`
	Volume     string `json:"lv_name"`
	VolumeTags string `json:"lv_tags"`
	UUID       string `json:"lv_uuid"`
	Parent     string `json:"lv_parent"`
	Health     string `json:"lv_health_status"`
	Layout     string `json:"lv_layout"`
	Pool       string `json:"pool_lv"`
	// The rest say where a segment of a physical volume lies. Sizes must be asked for in bytes.
	Device      string `json:"pv_name"`
	DataStart   int64  `json:"pe_start,string"`
	FirstExtent int64  `json:"pvseg_start,string"`
	ExtentSize  int64  `json:"vg_extent_size,string"`
}

// report runs vgs, lvs or pvs.
func (g group) report(ctx context.Context, command, fields string, args ...string) ([]row, error) {
	output, err := g.lvm(ctx, "", command,
		append([]string{"--foreign", "--shared", "--reportformat", "json", "--options", fields}, args...)...)
	if err != nil {
		return nil, err
	}
	var parsed struct {
		Report []map[string][]row `json:"report"`
	}
	if err := json.Unmarshal([]byte(output), &parsed); err != nil || len(parsed.Report) != 1 {
		return nil, errors.Join(fmt.Errorf("%s gave no report", command), err)
	}
	return slices.Concat(slices.Collect(maps.Values(parsed.Report[0]))...), nil
}

func (g group) selection() string { return `--select=vg_name="` + g.name + `"` }

var errNoGroup = errors.New("this node sees no volume group")

func (g group) describe(ctx context.Context) (row, error) {
	rows, err := g.report(ctx, "vgs", "vg_name,vg_tags,vg_systemid,vg_lock_type,vg_autoactivation,vg_partial", g.selection())
	switch {
	case err != nil:
		return row{}, err
	case len(rows) == 0:
		return row{}, fmt.Errorf("%w %s", errNoGroup, g.name)
	case len(rows) > 1:
		return row{}, fmt.Errorf("this node sees %d volume groups named %s", len(rows), g.name)
	case rows[0].LockType != "" && rows[0].LockType != "none":
		return row{}, fmt.Errorf("%s is shared through lvmlockd, which this driver does not work with", g.name)
	}
	return rows[0], nil
}

// find is describe for a node that may not have used the group, or all its disks, before.
func (g group) find(ctx context.Context) (row, error) {
	described, err := g.describe(ctx)
	if !errors.Is(err, errNoGroup) && described.Partial == "" {
		return described, err
	}
	if err := lvm.Reveal(ctx, g.name); err != nil {
		return row{}, err
	}
	return g.describe(ctx)
}

func (g group) volumes(ctx context.Context) ([]row, error) {
	return g.report(ctx, "lvs", "lv_name,lv_tags", g.selection())
}

func hasTag(tags, tag string) bool { return slices.Contains(strings.Split(tags, ","), tag) }

// madeTag is on what provisioning made. Nothing is destroyed without it.
func madeTag(r sdk.Resource) string { return "holdfast.made=" + r.Service }

var lvmName = regexp.MustCompile(`^[A-Za-z0-9+_][A-Za-z0-9+_.-]{0,126}$`)

func checkName(v *sdk.Validation, r sdk.Resource, keyword string) {
	if !lvmName.MatchString(r.String(keyword)) {
		v.Errorf(keyword, "%q is not a name in LVM: use up to 127 letters, digits and + _ . -", r.String(keyword))
	}
}

var forcingOption = regexp.MustCompile(`^(-[dqtv]*[fy].*|--(y|fo|co[nm]f).*|--wipes.*|-W.*)$`)

// checkOptions keeps LVM's own guards in force, and devices out of the options of vgcreate.
func checkOptions(v *sdk.Validation, r sdk.Resource, keyword string) {
	for _, word := range r.Words(keyword) {
		if forcingOption.MatchString(word) {
			v.Errorf(keyword, "%s could overwrite data, which provisioning never does", word)
		} else if r.Type == typeGroup && strings.Contains(word, "/") {
			v.Errorf(keyword, "%s belongs in pvs", word)
		}
	}
}

func needLVM(v *sdk.Validation) {
	if _, err := exec.LookPath("vgchange"); err != nil {
		v.Errorf("", "this node lacks LVM's programs")
	}
}

// readAttribute is empty for a device that has gone.
func readAttribute(elements ...string) string {
	text, _ := os.ReadFile(filepath.Join(elements...))
	return strings.TrimSuffix(string(text), "\n")
}

// mapping is a device of the kernel's device mapper.
type mapping struct {
	name, uuid string
	// volume is empty for one of LVM's inner layers.
	volume string
}

// mappings lists what is active of the group. It reads no disk, so it is quick and safe on any node.
func (g group) mappings() []mapping {
	prefix := strings.ReplaceAll(g.name, "-", "--") + "-"
	dirs, _ := filepath.Glob("/sys/block/dm-*/dm")
	var found []mapping
	for _, dir := range dirs {
		m := mapping{name: readAttribute(dir, "name"), uuid: readAttribute(dir, "uuid")}
		rest, ours := strings.CutPrefix(m.name, prefix)
		if !ours || strings.HasPrefix(rest, "-") || !strings.HasPrefix(m.uuid, "LVM-") {
			continue
		}
		if !strings.Contains(strings.ReplaceAll(rest, "--", ""), "-") {
			m.volume = strings.ReplaceAll(rest, "--", "-")
		}
		found = append(found, m)
	}
	return found
}

func (g group) isActive(volume string) bool {
	return slices.ContainsFunc(g.mappings(), func(m mapping) bool { return m.volume == volume })
}

// deactivate believes only the kernel.
func (g group) deactivate(ctx context.Context, chosen func(mapping) bool, command, name string) error {
	if !slices.ContainsFunc(g.mappings(), chosen) {
		return nil
	}
	_, complaint := g.lvm(ctx, "", command, "--activate", "n", name)
	if err := g.removeMappings(ctx, chosen); err != nil {
		return errors.Join(err, complaint)
	}
	return nil
}

// removeMappings works where LVM cannot read the disks any more. The kernel refuses it for one in use.
func (g group) removeMappings(ctx context.Context, chosen func(mapping) bool) error {
	left := func() []mapping { return slices.DeleteFunc(g.mappings(), func(m mapping) bool { return !chosen(m) }) }
	return whileBusy(ctx, func() error {
		for _, m := range left() {
			_, _ = tool.Output(ctx, "dmsetup", "remove", m.name) // the next listing decides
		}
		if rest := left(); len(rest) > 0 {
			return fmt.Errorf("/dev/mapper/%s %w", rest[0].name, errInUse)
		}
		return nil
	})
}

// marker says that an activation is the resource's. It is written first, and lasts one boot.
type marker struct {
	// Volumes are those that were active once the start was complete.
	Volumes  []string `json:"volumes"`
	Complete bool     `json:"complete"`
	lost     bool
}

func markerFile(r sdk.Resource) string {
	return filepath.Join(r.Places.RunDir, r.Type+"@"+r.String("vg")+"@"+r.String("name")+".json")
}

// readMarker returns nil if there is none.
func readMarker(r sdk.Resource) (*marker, error) {
	text, err := os.ReadFile(markerFile(r))
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case missing && r.Started: // it was lost with the run directory
		return &marker{Complete: true, lost: true}, nil
	case missing:
		return nil, nil
	case err != nil:
		return nil, err
	}
	m := new(marker)
	return m, json.Unmarshal(text, m)
}

func (m marker) write(r sdk.Resource) error {
	if err := os.MkdirAll(r.Places.RunDir, 0o700); err != nil {
		return err
	}
	text, _ := json.Marshal(m) // plain strings
	return renameio.WriteFile(markerFile(r), text, 0o600, renameio.WithTempDir(r.Places.RunDir))
}

func foreign(what string) sdk.Status {
	return sdk.Status{State: sdk.Up, Foreign: true, Detail: what + " is active, but this resource did not activate it"}
}

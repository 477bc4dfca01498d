package container

import (
	"context"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

var (
	nameForm  = regexp.MustCompile(`^[A-Za-z0-9][\w.-]+$`)
	imageForm = regexp.MustCompile(`^[\w\[][^\s\x00]*$`)
	// idForm is what an engine could take for the start of another container's id.
	idForm = regexp.MustCompile(`^[0-9a-f]+$`)
)

var needs = map[engine]program.Need{
	podman: {Argv: []string{"podman", "--version"}, Before: "podman version", Least: "4.0", Why: "lacks rm --time, which a stop may need"},
	docker: {Argv: []string{"docker", "--version"}, Before: "Docker version", Least: "19.03", Why: "lacks pull --quiet"},
}

func (driver) Validate(ctx context.Context, r sdk.Resource, onNode bool) (v sdk.Validation) {
	variables := r
	variables.Keywords = map[string]string{"log_size": r.String("log_size")}
	for _, name := range variableKeywords {
		variables.Keywords[name] = r.String(name)
	}
	program.Validate(&v, variables, onNode)
	validateName(&v, r)
	validateSource(&v, r)
	validateNamespaces(&v, r)
	validateWords(&v, r)
	validateLodgers(&v, r)
	v.Devices, v.DataPaths = writableDevices(r), writableVolumes(r)
	if r.Has("reload") && delegate.SignalNamed(r.String("reload")) == 0 {
		v.Errorf("reload", "%q is not the name of a signal, such as HUP", r.String("reload"))
	}
	if r.Has("cwd") && !filepath.IsAbs(r.String("cwd")) {
		v.Errorf("cwd", "%q is not an absolute path", r.String("cwd"))
	}
	if dir := r.String("registry_creds"); dir != "" && !filepath.IsAbs(dir) && !filepath.IsLocal(dir) {
		v.Errorf("registry_creds", "must name a secret or an absolute path")
	}
	if onNode {
		if e := engineFor(r); !e.installed() {
			v.Errorf("type", "%s is not installed on this node", e)
		} else {
			needs[e].Validate(ctx, &v)
		}
		// This ends a start that is under way. The container itself is beyond it.
		v.Cuts = []sdk.Cut{{ProcessGroup: r.Places.ProcessGroup}}
	}
	return v
}

// writableDevices may include character devices, which the agent does not claim.
func writableDevices(r sdk.Resource) (devices []string) {
	given, words := r.Words("devices"), r.Words("run_args")
	for i, word := range words {
		if device, joined := strings.CutPrefix(word, "--device="); joined {
			given = append(given, device)
		} else if word == "--device" && i+1 < len(words) {
			given = append(given, words[i+1])
		}
	}
	for _, mount := range r.Words("volume_mounts") {
		if strings.HasPrefix(mount, "/dev/") && !strings.HasPrefix(mount, "/dev/shm/") {
			given = append(given, mount)
		}
	}
	for _, device := range given {
		parts := strings.Split(device, ":")
		if filepath.IsAbs(parts[0]) && !slices.Contains([]string{"r", "rm", "mr", "ro"}, parts[len(parts)-1]) {
			devices = append(devices, parts[0])
		}
	}
	return devices
}

// writableVolumes are the paths of the node that the container can keep data in.
func writableVolumes(r sdk.Resource) (paths []string) {
	given, words := r.Words("volume_mounts"), r.Words("run_args")
	for i, word := range words {
		if volume, joined := strings.CutPrefix(word, "--volume="); joined {
			given = append(given, volume)
		} else if (word == "--volume" || word == "-v") && i+1 < len(words) {
			given = append(given, words[i+1])
		}
	}
	for _, volume := range given {
		parts := strings.Split(volume, ":")
		if len(parts) > 1 && filepath.IsAbs(parts[0]) && !slices.Contains(strings.Split(parts[len(parts)-1], ","), "ro") {
			paths = append(paths, parts[0])
		}
	}
	return paths
}

func validateName(v *sdk.Validation, r sdk.Resource) {
	switch name := containerName(r); {
	case !nameForm.MatchString(name):
		v.Errorf("name", "%.80q is not two or more letters, digits and _ . -", name)
	case idForm.MatchString(name):
		v.Errorf("name", "an engine can mistake %.80s for the start of another container's id; add a dot, or a letter after f", name)
	case slices.ContainsFunc(r.Siblings, func(s sdk.Resource) bool { return s.Group() == "container" && containerName(s) == name }):
		v.Errorf("name", "another container of this service is also named %s", name)
	}
}

func validateSource(v *sdk.Validation, r sdk.Resource) {
	switch {
	case !r.Has("rootfs"):
		if !imageForm.MatchString(imageOf(r)) {
			v.Errorf("image", "%.80q is not the name of an image", imageOf(r))
		}
	case r.Type == string(docker):
		v.Errorf("rootfs", "docker runs only images; make one with docker import, or use podman")
	case !filepath.IsAbs(r.String("rootfs")):
		v.Errorf("rootfs", "%q is not an absolute path", r.String("rootfs"))
	case imageOf(r) != defaultImage:
		v.Errorf("rootfs", "cannot be set together with image")
	case !r.Has("command") && !r.Has("entrypoint"):
		v.Errorf("command", "is required with rootfs")
	}
}

func validateNamespaces(v *sdk.Validation, r sdk.Resource) {
	for _, o := range namespaceOptions {
		id := r.String(o.keyword)
		switch other, exists := sibling(r, id); {
		case !strings.Contains(id, "#"):
		case !exists:
			v.Errorf(o.keyword, "the service has no other container %s that is enabled", id)
		case other.Type != r.Type && other.Type != typeOCI && r.Type != typeOCI:
			v.Errorf(o.keyword, "%s belongs to another engine", id)
		case id > r.ID:
			v.Warnf(o.keyword, "%s starts after this container, unless subsets order them otherwise", id)
		}
	}
}

func validateWords(v *sdk.Validation, r sdk.Resource) {
	for _, mount := range r.Words("volume_mounts") {
		if parts := strings.Split(mount, ":"); len(parts) < 2 || len(parts) > 3 || !filepath.IsAbs(parts[0]) || !filepath.IsAbs(parts[1]) {
			v.Errorf("volume_mounts", "%.80q is not HOST_PATH:PATH[:OPTIONS] with absolute paths", mount)
		}
	}
	for _, device := range r.Words("devices") {
		if !filepath.IsAbs(device) || strings.Count(device, ":") > 2 {
			v.Errorf("devices", "%.80q is not HOST_DEVICE[:DEVICE[:PERMISSIONS]]", device)
		}
	}
	for _, setting := range r.Words("sysctl") {
		if name, _, assigned := strings.Cut(setting, "="); !assigned || name == "" {
			v.Errorf("sysctl", "%.80q is not NAME=value", setting)
		}
	}
	words := r.Words("run_args")
	for i, word := range words {
		flag, value, joined := strings.Cut(word, "=")
		if !joined && i+1 < len(words) {
			value = words[i+1]
		}
		switch {
		case flag == "--restart" && value != "no":
			v.Errorf("run_args", "with --restart the engine would start the container on a node that does not own it; use the restart keyword")
		case flag == "--name":
			v.Errorf("run_args", "use the name keyword in place of --name")
		}
	}
}

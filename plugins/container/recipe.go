package container

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

// identityVariables are what package program gives every command.
var identityVariables = []string{
	"HOLDFAST_SERVICE", "HOLDFAST_RID", "HOLDFAST_NODE", "HOLDFAST_FENCING_TOKEN",
	"OPENSVC_NAME", "OPENSVC_NAMESPACE", "OPENSVC_KIND", "OPENSVC_ID", "OPENSVC_RID",
}

// option pairs a keyword with the engine's flag.
type option struct{ keyword, flag string }

var (
	namespaceOptions = []option{{"netns", "--network"}, {"pidns", "--pid"}, {"ipcns", "--ipc"}, {"utsns", "--uts"}, {"userns", "--userns"}}
	textOptions      = []option{{"hostname", "--hostname"}, {"user", "--user"}, {"cwd", "--workdir"}}
	listOptions      = []option{{"volume_mounts", "--volume"}, {"devices", "--device"}, {"sysctl", "--sysctl"}, {"environment", "--env"}}
	switchOptions    = []option{
		{"init", "--init"}, {"privileged", "--privileged"}, {"interactive", "--interactive"}, {"tty", "--tty"}, {"read_only", "--read-only"},
	}
	// runOnlyFlags are common in run_args, and the driver's to carry out.
	runOnlyFlags = []string{"--rm", "-d", "--detach"}
)

func splitService(path string) (namespace, name string) {
	if parts := strings.Split(path, "/"); len(parts) == 3 && parts[0] != "root" {
		return parts[0], parts[2]
	}
	return "", filepath.Base(path)
}

// containerName is OpenSVC's, so that its containers can be adopted.
func containerName(r sdk.Resource) string {
	namespace, name := splitService(r.Service)
	if namespace != "" {
		name = namespace + ".." + name
	}
	return cmp.Or(r.String("name"), name+"."+strings.Replace(r.ID, "#", ".", 1))
}

func sibling(r sdk.Resource, id string) (found sdk.Resource, exists bool) {
	i := slices.IndexFunc(r.Siblings, func(s sdk.Resource) bool { return s.ID == id && s.Group() == "container" })
	if i < 0 {
		return found, false
	}
	return r.Siblings[i], true
}

// joins reports whether r shares a namespace of the resource with this id.
func joins(r sdk.Resource, id string) bool {
	return slices.ContainsFunc(namespaceOptions, func(o option) bool { return r.String(o.keyword) == id })
}

func fileVariables(r sdk.Resource) (names []string) {
	for _, word := range slices.Concat(r.Words("configs_environment"), r.Words("secrets_environment")) {
		name, _, _ := strings.Cut(word, "=")
		names = append(names, name)
	}
	return names
}

// disposable containers are removed at a stop. The engine would keep the
// values of file variables on its disk, and start with them again.
func disposable(r sdk.Resource) bool {
	return r.Bool("rm") || slices.Contains(r.Words("run_args"), "--rm") || len(fileVariables(r)) > 0
}

// recipe lists the arguments of the create command. Variables that it gives only
// by name are taken from the command's environment, and so stay out of argv.
func (c container) recipe() []string {
	r := c.Resource
	args := []string{"--name=" + containerName(r), "--label=" + ownerLabel + "=" + ownerOf(r)}
	for _, o := range slices.Concat(namespaceOptions, textOptions) {
		value := r.String(o.keyword)
		if other, joined := sibling(r, value); joined {
			value = "container:" + containerName(other)
		}
		if value != "" {
			args = append(args, o.flag+"="+value)
		}
	}
	if !r.Has("ipcns") && slices.ContainsFunc(r.Siblings, func(s sdk.Resource) bool { return s.String("ipcns") == r.ID }) {
		args = append(args, "--ipc=shareable")
	}
	for _, o := range listOptions {
		for _, word := range r.Words(o.keyword) {
			if located, isValue := locateVolume(r, word); isValue && o.keyword == "volume_mounts" {
				word = located
			}
			args = append(args, o.flag+"="+word)
		}
	}
	for _, name := range slices.Concat(fileVariables(r), identityVariables) {
		args = append(args, "--env="+name)
	}
	for _, o := range switchOptions {
		if r.Bool(o.keyword) {
			args = append(args, o.flag)
		}
	}
	command := r.Words("command")
	if entrypoint := r.Words("entrypoint"); len(entrypoint) > 0 {
		args, command = append(args, "--entrypoint="+entrypoint[0]), append(entrypoint[1:], command...)
	}
	args = append(args, slices.DeleteFunc(r.Words("run_args"), func(word string) bool { return slices.Contains(runOnlyFlags, word) })...)
	if r.Has("rootfs") {
		return slices.Concat(args, []string{"--rootfs", r.String("rootfs")}, command)
	}
	return slices.Concat(args, []string{imageOf(r)}, command)
}

func imageOf(r sdk.Resource) string { return cmp.Or(r.String("image"), defaultImage) }

// credentialsFile is the key config.json of the object that registry_creds names.
func credentialsFile(r sdk.Resource) (string, error) {
	return r.SecretFile(filepath.Join(r.String("registry_creds"), "config.json"))
}

// locateVolume returns a word of volume_mounts whose source is where this node has it. Only the
// source of a secret or a config value can be elsewhere, and it is never made.
func locateVolume(r sdk.Resource, mount string) (located string, isValue bool) {
	source, rest, _ := strings.Cut(mount, ":")
	_, isValue = valuefile.NameOf(source)
	return valuefile.Locate(r.Places.SharedRunDir, source) + ":" + rest, isValue
}

// Package container runs containers with podman or docker.
package container

import (
	"slices"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

// Serve is the body of holdfast-driver-container.
func Serve() { sdk.Serve(driver{}) }

const (
	typeOCI      = "oci"
	defaultImage = "ghcr.io/opensvc/pause"
)

type driver struct{}

func (driver) Describe() sdk.Description {
	kind := func(name, help string) sdk.Type {
		return sdk.Type{
			Group: "container", Name: name, Default: name == typeOCI, Stage: sdk.StageContainer,
			Encapsulates: true, Help: help, Keywords: keywords(),
		}
	}
	return sdk.Description{
		Name: "container", Version: "0.2.0", Help: "Runs containers with podman or docker.",
		Types: []sdk.Type{
			kind(typeOCI, "A container of podman's where that is installed, and else of docker's."),
			kind(string(podman), "A podman container."), kind(string(docker), "A docker container."),
		},
	}
}

// variableKeywords are those of package program that a container takes.
var variableKeywords = []string{"environment", "configs_environment", "secrets_environment"}

func keywords() []keyword.Keyword {
	const joined = " `container#N` joins that of another container of the service."
	shared := slices.DeleteFunc(program.Keywords(), func(k keyword.Keyword) bool {
		return k.Name != "log_size" && k.Name != "hide_output" && !slices.Contains(variableKeywords, k.Name)
	})
	return append([]keyword.Keyword{
		{
			Name: "image", Aliases: []string{"run_image"}, Default: defaultImage, Example: "docker.io/library/nginx:1.27",
			Help: "The image. The default only holds namespaces for other containers.",
		},
		{
			Name: "rootfs", Example: "/srv/web/root",
			Help: "A directory to use as the root file system, in place of an image. It needs podman and a `command`.",
		},
		{
			Name: "command", Aliases: []string{"run_command"}, Kind: keyword.Words,
			Example: "httpd -f -p 8080", Help: "The command, in place of the image's.",
		},
		{Name: "entrypoint", Kind: keyword.Words, Example: "/bin/sh -c", Help: "The entry point, in place of the image's."},
		{
			Name: "run_args", Kind: keyword.Words, Example: "-p 10.0.0.100:80:80 --cap-add NET_RAW",
			Help: "More options for the engine's `create` command.",
		},
		{Name: "name", Example: "web", Help: "The container's name. By default [NAMESPACE..]SERVICE.container.N."},
		{Name: "hostname", Example: "web", Help: "The host name inside the container."},
		{Name: "user", Example: "1000:1000", Help: "The user, and perhaps the group, inside the container."},
		{Name: "cwd", Example: "/srv", Help: "The directory that the command starts in."},
		{Name: "netns", Aliases: []string{"net"}, Example: "host", Help: "The network: `host`, `none` or one of the engine's." + joined},
		{Name: "pidns", Example: "container#0", Help: "The pid namespace, such as `host`." + joined},
		{Name: "ipcns", Example: "container#0", Help: "The IPC namespace, such as `host`." + joined},
		{Name: "utsns", Example: "host", Help: "The UTS namespace, such as `host`." + joined},
		{Name: "userns", Example: "host", Help: "The user namespace, such as `host`." + joined},
		{
			Name: "volume_mounts", Kind: keyword.Words, Example: "/srv/web:/www:ro",
			Help: "Words of the form HOST_PATH:PATH[:OPTIONS]. A missing host path is made as a directory.",
		},
		{Name: "devices", Kind: keyword.Words, Example: "/dev/fuse", Help: "Words of the form HOST_DEVICE[:DEVICE[:PERMISSIONS]]."},
		{
			Name: "sysctl", Kind: keyword.Words, Example: "net.core.somaxconn=1024",
			Help: "Kernel settings for the container's namespaces, as NAME=value words.",
		},
		{
			Name: "detach", Kind: keyword.Bool, Default: "true",
			Help: "With false, a start waits for the container to exit with status 0, as for a step that prepares something.",
		},
		{Name: "init", Kind: keyword.Bool, Default: "true", Help: "Run the engine's init as pid 1, which passes signals on and reaps orphans."},
		{Name: "rm", Kind: keyword.Bool, Default: "false", Live: true, Help: "Remove the container when it is stopped."},
		{Name: "privileged", Kind: keyword.Bool, Default: "false", Help: "Give the container all capabilities and devices."},
		{Name: "interactive", Kind: keyword.Bool, Default: "false", Help: "Keep the container's standard input open."},
		{Name: "tty", Kind: keyword.Bool, Default: "false", Help: "Give the container a terminal."},
		{Name: "read_only", Kind: keyword.Bool, Default: "false", Help: "Mount the root file system read-only."},
		{
			Name: "image_pull_policy", Default: "once", Candidates: []string{"once", "always"}, Live: true,
			Help: "Pull the image only if the node lacks it, or at every start.",
		},
		{
			Name: "registry_creds", Live: true, Example: "registry",
			Help: "The secret whose key config.json holds the registry's credentials, or the absolute path of a directory with that file.",
		},
		{Name: "reload", Live: true, Example: "HUP", Help: "The signal that `holdfast reload` sends to the container."},
		{Name: "pull_timeout", Kind: keyword.Duration, Default: "2m", Live: true, Help: "The limit for a pull."},
		{
			Name: "start_timeout", Kind: keyword.Duration, Live: true,
			Help: "The limit for a start, less the pull. By default only the service's timeouts apply.",
		},
		{Name: "stop_timeout", Kind: keyword.Duration, Live: true, Help: "The time between the stop signal and SIGKILL. By default 90s."},
	}, shared...)
}
